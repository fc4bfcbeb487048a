"""`pegel simulate` on an access log, beside awk."""

import json
import os
import random
import subprocess
import time
from collections.abc import Sequence
from ipaddress import IPv4Address
from pathlib import Path

from benchmarks import servers
from benchmarks.load import BenchError
from benchmarks.report import Target, lower_quartile
from benchmarks.rig import SERVER_CORE, Bench, pinned
from benchmarks.scenarios import scenario

LINES = 1_000_000
LINES_A_SECOND = 200
AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36"
)


def write_log(path: Path, start: int) -> None:
    """The combined format: 10,000 addresses, a few of them busy, and lines up to two seconds out of order."""
    chance = random.Random(start)
    addresses = [str(IPv4Address("10.0.0.0") + number) for number in range(10_000)]
    seconds = range(start, start + LINES // LINES_A_SECOND + 3)
    times = [time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second)) for second in seconds]
    with path.open("w") as log:
        for number in range(LINES):
            address = addresses[int(chance.random() ** 3 * len(addresses))]
            at = times[number // LINES_A_SECOND + int(chance.random() ** 20 * 3)]
            log.write(f'{address} - - [{at}] "GET /api/v1/orders/{number} HTTP/1.1" 200 512 "-" "{AGENT}"\n')


def run(command: Sequence[str | Path]) -> tuple[float, int, bytes]:
    """On one core. Gives the seconds that it took, its peak memory and its output."""
    start = time.perf_counter()
    with subprocess.Popen(pinned(SERVER_CORE, command), stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise BenchError(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024, output


@scenario
def simulate(bench: Bench) -> list[Target]:
    """A million log lines against three limits, beside awk counting addresses; then ten million"""
    policy = bench.folder / "pegel.toml"
    policy.write_text(servers.three_limits(per="ip", per_minute=60))
    logs = [bench.folder / f"access.log.{number}" for number in range(10)]
    for number, log in enumerate(reversed(logs)):
        write_log(log, 1_800_000_000 + number * LINES // LINES_A_SECOND)
    pegel: list[str | Path] = [bench.binary, "simulate", "--json", "--config", policy]
    rounds = [(run(["awk", "{n[$1]++}", logs[0]]), run([*pegel, logs[0]])) for _ in range(bench.rounds)]
    awk, one = (lower_quartile(pair[side][0] for pair in rounds) for side in (0, 1))
    ten, peak, output = min(run([*pegel, *logs]) for _ in range(2))
    report = json.loads(output)
    if report["requests"] != 10 * LINES or not 0 < report["refused"] < report["requests"]:
        raise BenchError(f"{report['requests']} requests were simulated, and {report['refused']} refused")
    print(f"awk {awk:.2f} s, Pegel {one:.2f} s; ten million lines {ten:.2f} s")
    return [
        Target("Time for a million lines, against awk", one / awk, at_most=3),
        Target("Time for ten million, against ten times awk's", ten / (10 * awk), at_most=3),
        Target("Memory for ten million", peak / 1e6, " MB", at_most=200),
    ]
