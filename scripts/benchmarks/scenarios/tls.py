"""The standard work over TLS, beside HAProxy."""

import subprocess
from dataclasses import replace

from benchmarks import servers
from benchmarks.load import Load
from benchmarks.report import Target
from benchmarks.rig import Bench, Contender
from benchmarks.scenarios import scenario


def compare_with_haproxy(bench: Bench, load: Load, what: str) -> list[Target]:
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout -"
    pem = subprocess.run(make.split(), check=True, capture_output=True, text=True).stdout
    upstream = servers.upstream(bench)
    policy = 'server.tls = { certificate = "tls.pem", key = "tls.pem" }\n' + servers.standard_policy()
    both = [
        servers.pegel(bench, upstream, policy, files={"tls.pem": pem}),
        servers.haproxy(bench, upstream, pem=pem),
    ]
    results = bench.compare(*(Contender(replace(server, scheme="https"), load) for server in both))
    ratio = results["HAProxy"].cpu_us / results["Pegel"].cpu_us
    return [Target(f"{what} a CPU second, against HAProxy", ratio)]


@scenario
def tls(bench: Bench) -> list[Target]:
    """An admitted request over HTTP/1.1 and TLS"""
    return compare_with_haproxy(bench, servers.ADMITTED, "Requests over TLS")


@scenario
def http2(bench: Bench) -> list[Target]:
    """An admitted request over HTTP/2 and TLS, with one key in each round"""
    return compare_with_haproxy(bench, replace(servers.ADMITTED, http2=True), "Requests over HTTP/2")
