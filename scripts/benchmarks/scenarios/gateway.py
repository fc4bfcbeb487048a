"""The gateway on the standard work, beside nginx and HAProxy."""

from ipaddress import IPv4Address

from benchmarks import servers
from benchmarks.load import Load, request
from benchmarks.report import Result, Target
from benchmarks.rig import Bench, Contender
from benchmarks.scenarios import scenario

SUBJECTS = 1_000_000


def compare_with_peers(bench: Bench, load: Load, per_minute: int) -> dict[str, Result]:
    upstream = servers.upstream(bench)
    return bench.compare(
        Contender(servers.pegel(bench, upstream, servers.standard_policy(per_minute)), load),
        Contender(servers.nginx(bench, upstream, per_minute=per_minute), load),
        Contender(servers.haproxy(bench, upstream, per_minute=per_minute), load),
    )


@scenario
def proxy(bench: Bench) -> list[Target]:
    """An admitted request: 10,000 keys, three limits, three headers"""
    results = compare_with_peers(bench, servers.ADMITTED, servers.PLENTY)
    pegel = results.pop("Pegel")
    name, peer = min(results.items(), key=lambda item: item[1].cpu_us)
    return [
        Target(f"Proxied requests a CPU second, against {name}", peer.cpu_us / pegel.cpu_us, at_least=1.15),
        Target(f"Their p99, against {name}", pegel.p99_us / peer.p99_us, at_most=1),
    ]


@scenario
def refusal(bench: Bench) -> list[Target]:
    """The same when every key is over its limit"""
    results = compare_with_peers(bench, servers.REFUSED, 1)
    ratio = results["Pegel"].cpu_us / results["nginx"].cpu_us
    return [Target("Cost of a refusal, against nginx", ratio, at_most=1)]


@scenario
def memory(bench: Bench) -> list[Target]:
    """Resident memory when idle, and for a million addresses with three windows each"""
    policy = 'trusted_proxies = ["127.0.0.1"]\n' + servers.three_limits(per="ip")
    pegel = servers.pegel(bench, servers.upstream(bench), policy)
    idle = pegel.memory_bytes()
    first = IPv4Address("10.0.0.0")
    requests = [request("/", {"X-Forwarded-For": str(first + number)}) for number in range(SUBJECTS)]
    bench.send_each(pegel, Load(requests[:64]))  # so that connections and buffers are not counted
    before = pegel.memory_bytes()
    bench.send_each(pegel, Load(requests))
    return [
        Target("Memory when idle", idle / 1e6, " MB", at_most=20),
        Target("Memory for each subject", (pegel.memory_bytes() - before) / SUBJECTS, " B", at_most=120),
    ]
