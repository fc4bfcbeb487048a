"""The admin API on a large store, and what an export and the access log cost the traffic."""

import hashlib
import http.client
import json
import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks import servers
from benchmarks.load import BenchError
from benchmarks.report import Target
from benchmarks.rig import Bench, Contender, Server, free_port
from benchmarks.scenarios import scenario

KEYS, ROWS, DAYS = 100_000, 1_000_000, 100
TOKEN = "an-admin-token-for-benchmarks"
BUDGET = '[limits.budget]\nroutes = ["/paid"]\nspend = "50 EUR"\nwindow = "month"\n'
PRICES = '[pricing]\ncurrency = "EUR"\nroutes = { "/paid" = "0.01" }\n'
LOOKUPS = [
    "/v1/keys",
    "/v1/keys?prefix=stored-9",
    "/v1/keys?cursor=stored-5&page_size=1000",
    "/v1/usage?key=stored-99999",
    "/v1/overview",
    "/v1/budgets",
    "/v1/refusals?search=nothing",
    "/v1/export?from=2000-01-01&caller=key:stored-7",
    "/metrics",
]


def start(bench: Bench, upstream: Server, store: Path) -> tuple[Server, int]:
    port = free_port()
    policy = servers.standard_policy() + BUDGET + PRICES
    arguments = ["--store", str(store), "--admin-listen", f"127.0.0.1:{port}"]
    return servers.pegel(bench, upstream, policy, arguments=arguments, files={"pegel.token": TOKEN}), port


def fill(store: Path) -> None:
    """Writes keys and ledger rows straight into the file, which is quicker than a million requests."""

    def key(name: str) -> tuple[str, bytes]:
        secret = {"sha256": hashlib.sha256(name.encode()).hexdigest()}
        return name, json.dumps({"identity": {"key": name}, "secrets": [secret]}).encode()

    span = DAYS * 86_400_000_000
    first = time.time_ns() // 1000 - span
    rows = ((first + span * row // ROWS, row, f"key:stored-{row * 7 % KEYS}") for row in range(ROWS))
    with closing(sqlite3.connect(store, timeout=30)) as database, database:
        keys = (key(f"stored-{number}") for number in range(KEYS))
        database.executemany(f"INSERT INTO records VALUES ('keys', ?, 1, {2**63 - 1}, ?)", keys)
        values = "?, ?, ?, '', 'small', 'EUR', 1000, 1, 100, 0, 0, 0, 0, 10, 0, 0, 0, 0"
        database.executemany(f"INSERT INTO ledger VALUES ({values})", rows)


def timed(port: int, path: str, key: str = TOKEN) -> tuple[float, bytes]:
    """Milliseconds for a whole answer, and its end."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        began, end = time.perf_counter(), b""
        connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
        answer = connection.getresponse()
        while chunk := answer.read(1 << 20):
            end = (end + chunk[-500:])[-500:]
        if answer.status != 200:
            raise BenchError(f"{path} answered {answer.status}: {end!r}")
        return (time.perf_counter() - began) * 1000, end


@scenario
def admin(bench: Bench) -> list[Target]:
    """Lookups and an export, with 100,000 stored keys and a million ledger rows"""
    upstream, store = servers.upstream(bench), bench.folder / "large.db"
    empty, _ = start(bench, upstream, store)
    os.kill(empty.pid, signal.SIGTERM)
    os.waitid(os.P_PID, empty.pid, os.WEXITED | os.WNOWAIT)
    fill(store)
    pegel, port = start(bench, upstream, store)
    for number in range(200):
        timed(pegel.port, "/paid", f"stored-{number}")
    time.sleep(2)  # budgets are noted once a second
    targets = [
        Target(path, max(timed(port, path)[0] for _ in range(3)), " ms", at_most=200) for path in LOOKUPS
    ]

    before, growth = pegel.memory_bytes("RssAnon"), 0
    waits: list[float] = []
    with ThreadPoolExecutor() as pool:
        export = pool.submit(timed, port, "/v1/export?from=2000-01-01")
        while not export.done():
            waits.append(timed(pegel.port, "/paid", f"stored-{len(waits)}")[0])
            growth = max(growth, pegel.memory_bytes("RssAnon") - before)
            time.sleep(0.02)
    milliseconds, end = export.result()
    if json.loads(end.rpartition(b'"totals":')[2][:-2])["EUR"]["requests"] < ROWS:
        raise BenchError(f"the export is not complete: {end!r}")
    return [
        *targets,
        Target("The whole export", milliseconds / 1000, " s", at_most=30),
        Target("Memory that it adds", growth / 1e6, " MB", at_most=30),
        Target("The slowest metered request beside it", max(waits), " ms", at_most=50),
    ]


@scenario
def access_log(bench: Bench) -> list[Target]:
    """The standard work with and without the access log"""
    upstream = servers.upstream(bench)
    logged = servers.standard_policy() + '[admin]\naccess_log = "access.log"\n'
    results = bench.compare(
        Contender(servers.pegel(bench, upstream), servers.ADMITTED),
        Contender(servers.pegel(bench, upstream, logged, name="Pegel, logging"), servers.ADMITTED),
    )
    ratio = results["Pegel, logging"].cpu_us / results["Pegel"].cpu_us
    return [Target("Cost of a request with the access log", ratio, at_most=1.1)]
