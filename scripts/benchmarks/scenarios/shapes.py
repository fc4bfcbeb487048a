"""The standard work in other shapes and sizes."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks import servers, sink
from benchmarks.load import Load, request
from benchmarks.report import Target
from benchmarks.rig import LOAD_CORE, Bench, Contender, Server, free_port, need_open_files
from benchmarks.scenarios import scenario

BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "Accept": "application/json, text/plain, */*",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "de-DE,de;q=0.9,en-US;q=0.8,en;q=0.7",
    "Connection": "keep-alive",
    "Cookie": "; ".join(f"cookie_{number}={'c' * 110}" for number in range(8)),
    "Origin": "https://app.example.org",
    "Referer": "https://app.example.org/projects/4711/items?sort=name",
    "Priority": "u=1, i",
    "Sec-Ch-Ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "Sec-Ch-Ua-Mobile": "?0",
    "Sec-Ch-Ua-Platform": '"Linux"',
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-site",
}
SIZES = {"1 kB": (1_000, 64), "100 kB": (100_000, 16), "1 MB": (1_000_000, 4), "100 MB": (100_000_000, 1)}
"""With the number of connections."""
ONE_KEY = {"X-API-Key": servers.KEYS["k0"]}


def with_each_key(path: str, headers: Mapping[str, str]) -> Load:
    return Load([request(path, {"X-API-Key": key, **headers}) for key in servers.KEYS.values()])


def against_haproxy(
    bench: Bench, upstream: Server, loads: Mapping[str, Load], workers: int = 1
) -> list[Target]:
    most = max(load.connections for load in loads.values())
    both = [
        servers.pegel(bench, upstream, workers=workers),
        servers.haproxy(bench, upstream, threads=workers, connections=max(2_000, most)),
    ]
    targets = []
    for name, load in loads.items():
        print(f"  {name}")
        results = bench.compare(*(Contender(server, load) for server in both))
        targets.append(
            Target(f"Cost against HAProxy: {name}", results["Pegel"].cpu_us / results["HAProxy"].cpu_us)
        )
    return targets


@scenario
def limit_count(bench: Bench) -> list[Target]:
    """One limit, 500 on as many routes, and 500 that all apply"""
    upstream = servers.upstream(bench)
    load = with_each_key("/api/v1/things250/7", {})

    def contender(name: str, routes: list[str]) -> Contender:
        policy = 'identity.keys.file = "keys.csv"\nresponse.style = "plans"\n' + "".join(
            f'limits.l{number} = {{ requests = {servers.PLENTY}, window = "1h", {own} }}\n'
            for number, own in enumerate(routes)
        )
        return Contender(servers.pegel(bench, upstream, policy, name=name), load)

    results = bench.compare(
        contender("one", [""]),
        contender("500 by route", [f'routes = ["/api/v1/things{number}/{{id}}"]' for number in range(500)]),
        contender("500 that apply", [""] * 500),
    )
    one = results.pop("one")
    return [
        Target(f"Cost against one limit: {name}", own.cpu_us / one.cpu_us) for name, own in results.items()
    ]


@scenario
def callers(bench: Bench) -> list[Target]:
    """A browser's headers, one hot key, and a new connection for each request"""
    loads = {
        "a browser's headers": with_each_key("/api/v1/items?page=2", BROWSER),
        "one hot key": Load(servers.KEY_REQUESTS[:1]),
        "new connections": with_each_key("/api/v1/items", {"Connection": "close"}),
    }
    return against_haproxy(bench, servers.upstream(bench), loads)


@scenario
def downloads(bench: Bench) -> list[Target]:
    """Answers of 1 kB to 100 MB"""
    loads = {
        f"{name} down": Load([request(servers.download(bench, size), ONE_KEY)], connections=connections)
        for name, (size, connections) in SIZES.items()
    }
    return against_haproxy(bench, servers.upstream(bench), loads)


@scenario
def uploads(bench: Bench) -> list[Target]:
    """Request bodies of 1 kB to 100 MB"""
    port = free_port()
    upstream = bench.start(
        "upstream", [sys.executable, "-P", Path(sink.__file__), str(port)], port, core=LOAD_CORE
    )
    loads = {
        f"{name} up": Load([request("/uploads", ONE_KEY, bytes(size))], connections=connections)
        for name, (size, connections) in SIZES.items()
    }
    return against_haproxy(bench, upstream, loads)


@scenario
def connections(bench: Bench) -> list[Target]:
    """10,000 busy connections, or as many as the limit on open files allows"""
    # Each takes a descriptor towards the upstream too.
    count = min(10_000, need_open_files(4_096) // 2 - 200)
    bench.seconds *= 3
    loads = {f"{count:,} connections": replace(servers.ADMITTED, connections=count)}
    return against_haproxy(bench, servers.upstream(bench, connections=2 * count), loads)


@scenario
def workers(bench: Bench) -> list[Target]:
    """Two workers, which share both cores with the load"""
    loads = {"two workers": servers.ADMITTED, "two workers, one hot key": Load(servers.KEY_REQUESTS[:1])}
    return against_haproxy(bench, servers.upstream(bench), loads, workers=2)
