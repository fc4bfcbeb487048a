"""The decide listener beside an nginx refusal, and the tower layer beside a bare axum route."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from urllib.request import urlopen

from benchmarks import servers
from benchmarks.load import BenchError, Load, request
from benchmarks.report import Target
from benchmarks.rig import REPOSITORY, Bench, Contender, Server, free_port
from benchmarks.scenarios import scenario

ARRAY_LENGTH = 100
CHECKS = [{"attributes": {"key": name}} for name in servers.KEYS]
SHOULD_RATE_LIMIT = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"


def decider(bench: Bench, arguments: Sequence[str] = ()) -> Server:
    """The decide listener of a Pegel with the standard work."""
    port = free_port()
    arguments = ["--decide-listen", f"127.0.0.1:{port}", *arguments]
    return replace(servers.pegel(bench, servers.upstream(bench), arguments=arguments), port=port)


def nginx_refusal(bench: Bench) -> Contender:
    return Contender(servers.nginx(bench, servers.upstream(bench), per_minute=1), servers.REFUSED)


def checks(bodies: Sequence[object]) -> Load:
    headers = {"Content-Type": "application/json"}
    return Load([request("/v1/check", headers, json.dumps(body).encode()) for body in bodies])


def expect_charges(pegel: Server) -> None:
    """A refusal and a failed gRPC call are a 200 too, so only the counters show real work."""
    dry_runs = [check | {"dry_run": True} for check in CHECKS[:ARRAY_LENGTH]]
    with urlopen(f"{pegel.url}/v1/check", json.dumps(dry_runs).encode()) as response:
        left = min(int(answer["headers"]["x-ratelimit-remaining"]) for answer in json.load(response))
    if not 0 < left < servers.PLENTY:
        raise BenchError(f"{pegel.name} charged nothing, or refused checks")


def field(tag: int, value: bytes) -> bytes:
    """A short field of a protocol buffer."""
    return bytes([tag << 3 | 2, len(value)]) + value


def should_rate_limit(key: str) -> bytes:
    message = field(1, b"api") + field(2, field(1, field(1, b"key") + field(2, key.encode())))
    return request(
        SHOULD_RATE_LIMIT, {"Content-Type": "application/grpc"}, len(message).to_bytes(5) + message
    )


@scenario
def check(bench: Bench) -> list[Target]:
    """POST /v1/check, singly and in arrays of 100, beside an nginx refusal"""
    pegel = decider(bench)
    arrays = [CHECKS[start : start + ARRAY_LENGTH] for start in range(0, len(CHECKS), ARRAY_LENGTH)]
    single, array, nginx = bench.compare(
        Contender(pegel, checks(CHECKS)),
        Contender(replace(pegel, name="Pegel, 100 checks"), checks(arrays)),
        nginx_refusal(bench),
    ).values()
    expect_charges(pegel)
    return [
        Target("Cost of a check, against an nginx refusal", single.cpu_us / nginx.cpu_us, at_most=1.2),
        Target("The same in arrays of 100", array.cpu_us / ARRAY_LENGTH / nginx.cpu_us, at_most=0.12),
    ]


@scenario
def check_redis(bench: Bench) -> list[Target]:
    """The same singly on Redis, node and store together"""
    port = free_port()
    redis = bench.start(
        "Redis", ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port
    )
    pegel = decider(bench, ["--store", f"redis://127.0.0.1:{port}"])
    both, nginx = bench.compare(Contender(pegel, checks(CHECKS), [redis]), nginx_refusal(bench)).values()
    expect_charges(pegel)
    return [
        Target("Cost of a check on Redis, against an nginx refusal", both.cpu_us / nginx.cpu_us, at_most=2.4),
        Target("The store's part of it", both.cpu_us_by_process["Redis"], " µs"),
    ]


@scenario
def doors(bench: Bench) -> list[Target]:
    """Forward auth and Envoy's gRPC call, beside an nginx refusal"""
    forwarded = {
        "X-Forwarded-Method": "GET",
        "X-Forwarded-Uri": "/api/v1/items",
        "X-Forwarded-For": "192.0.2.1",
    }
    subrequests = [
        request("/v1/forward-auth", forwarded | {"X-API-Key": key}) for key in servers.KEYS.values()
    ]
    calls = [should_rate_limit(name) for name in list(servers.KEYS)[:ARRAY_LENGTH]]
    behind_envoy = replace(decider(bench), name="gRPC")
    forward_auth, grpc, nginx = bench.compare(
        Contender(replace(decider(bench), name="Forward auth"), Load(subrequests)),
        Contender(behind_envoy, Load(calls, http2=True)),
        nginx_refusal(bench),
    ).values()
    expect_charges(behind_envoy)
    return [
        Target("Cost of forward auth, against an nginx refusal", forward_auth.cpu_us / nginx.cpu_us),
        Target("Cost of a gRPC call, against an nginx refusal", grpc.cpu_us / nginx.cpu_us),
    ]


@scenario
def layer(bench: Bench) -> list[Target]:
    """The tower layer on the standard work, beside the same axum route without it"""
    build = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--quiet",
        "-p",
        "pegel-tower",
        "--example",
        "policy_file",
    ]
    subprocess.run(build, cwd=REPOSITORY, check=True)

    def application(name: str, *policy: str) -> Contender:
        port = free_port()
        command = [str(REPOSITORY / "target/release/examples/policy_file"), f"127.0.0.1:{port}", *policy]
        files = {"pegel.toml": servers.standard_policy(), "keys.csv": servers.KEYS_FILE}
        return Contender(bench.start(name, command, port, files=files), servers.ADMITTED)

    bare, limited = bench.compare(application("axum"), application("With the layer", "pegel.toml")).values()
    return [Target("What the layer adds to a request", limited.cpu_us - bare.cpu_us, " µs")]
