"""Decisions on a shared store: what they cost Redis, and what it adds to a request."""

import subprocess
from ipaddress import IPv4Address

from benchmarks import servers
from benchmarks.load import Load, request
from benchmarks.report import Target, lower_quartile
from benchmarks.rig import LOAD_CORE, Bench, Contender, Server, free_port, pinned
from benchmarks.scenarios import scenario

SUBJECTS = 1_000_000
CALLS = 102_400
"""A multiple of every pipeline's depth: redis-benchmark may abort when its last pipeline overshoots."""
# The usual way to decide three windows atomically, at its cheapest.
ONE_SCRIPT = """
local used = redis.call('MGET', KEYS[1], KEYS[2], KEYS[3])
for index = 1, 3 do
    if (tonumber(used[index]) or 0) >= tonumber(ARGV[index]) then return used end
end
for index = 1, 3 do
    used[index] = redis.call('INCR', KEYS[index])
    if used[index] == 1 then redis.call('EXPIRE', KEYS[index], ARGV[3 + index]) end
end
return used
"""


def redis(bench: Bench) -> Server:
    """On the load's core, without persistence."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return bench.start("Redis", command, port, core=LOAD_CORE)


def on_redis(bench: Bench, name: str, upstream: Server, policy: str, load: Load) -> Contender:
    store = redis(bench)
    arguments = ["--store", f"redis://127.0.0.1:{store.port}"]
    return Contender(servers.pegel(bench, upstream, policy, name=name, arguments=arguments), load, [store])


def script_cpu_us(bench: Bench, subjects: int, depth: int) -> float:
    """Redis's CPU time for one call of ONE_SCRIPT, with `depth` calls to a pipeline."""
    store = redis(bench)
    port = ["-p", str(store.port)]
    loading = ["redis-cli", *port, "SCRIPT", "LOAD", ONE_SCRIPT]
    digest = subprocess.run(loading, capture_output=True, text=True, check=True).stdout.strip()
    keys = [f"{window}:__rand_int__" for window in ["minute", "hour", "day"]]
    call = ["EVALSHA", digest, "3", *keys, *["1000000000"] * 3, "60", "3600", "86400"]
    options = ["-c", "1", "-P", str(depth), "-n", str(CALLS), "-r", str(subjects)]
    rounds = []
    for _ in range(bench.rounds + 1):
        before = store.cpu_ns()
        command = pinned(LOAD_CORE, ["redis-benchmark", *port, *options, *call])
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        rounds.append((store.cpu_ns() - before) / 1000 / CALLS)
    return lower_quartile(rounds[1:])


def against_one_script(bench: Bench, contender: Contender, subjects: int) -> list[Target]:
    name = contender.server.name
    own = bench.compare(contender)[name].cpu_us_by_process["Redis"]
    usual = script_cpu_us(bench, subjects, contender.load.connections)
    return [
        Target(f"Redis's CPU for a decision, {name}", own, " µs"),
        Target("With one pipelined script a decision", usual, " µs"),
        Target("The first against the second", own / usual, at_most=0.5),
    ]


@scenario
def store(bench: Bench) -> list[Target]:
    """What a decision on three windows costs Redis: for 10,000 keys, and for one hot key"""
    upstream = servers.upstream(bench)
    policy = servers.standard_policy().replace(str(servers.PLENTY), "1000000000")
    spread = on_redis(bench, "10,000 keys", upstream, policy, servers.ADMITTED)
    hot = on_redis(bench, "one key", upstream, policy, Load(servers.KEY_REQUESTS[:1]))
    return against_one_script(bench, spread, len(servers.KEYS)) + against_one_script(bench, hot, 1)


@scenario
def store_busy(bench: Bench) -> list[Target]:
    """The same with 512 requests in flight, which fills the batches as a busy store does"""
    load = Load(servers.KEY_REQUESTS, connections=512)
    contender = on_redis(bench, "512 connections", servers.upstream(bench), servers.standard_policy(), load)
    return against_one_script(bench, contender, len(servers.KEYS))


@scenario
def store_million(bench: Bench) -> list[Target]:
    """The same for a million addresses, and the memory that they take in Redis"""
    policy = 'trusted_proxies = ["127.0.0.1"]\n' + servers.three_limits(per="ip")
    first = IPv4Address("10.0.0.0")
    load = Load([request("/", {"X-Forwarded-For": str(first + number)}) for number in range(SUBJECTS)])
    contender = on_redis(bench, "a million keys", servers.upstream(bench), policy, load)
    idle = contender.helpers[0].memory_bytes()
    bench.send_each(contender.server, load)
    each = (contender.helpers[0].memory_bytes() - idle) / SUBJECTS
    return [*against_one_script(bench, contender, SUBJECTS), Target("Redis's memory for each", each, " B")]


@scenario
def store_latency(bench: Bench) -> list[Target]:
    """What Redis on loopback adds to a lone request"""
    upstream, lone = servers.upstream(bench), Load(servers.KEY_REQUESTS, connections=1)
    results = bench.compare(
        Contender(servers.pegel(bench, upstream, name="embedded"), lone),
        on_redis(bench, "on Redis", upstream, servers.standard_policy(), lone),
    )
    return [Target("Latency that Redis adds", results["on Redis"].p50_us - results["embedded"].p50_us, " µs")]
