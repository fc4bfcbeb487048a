"""Runs the soak, and judges it."""

import os
import re
import signal
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from benchmarks import servers
from benchmarks.callers import Caller, Tally
from benchmarks.clock import Clock
from benchmarks.endurance import traffic
from benchmarks.report import Target, print_table
from benchmarks.rig import Bench, Server

DAYS = 20
"""On Pegel's calendar, whatever the run's length."""
RELOADS_A_DAY = 3
TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Day:
    """The traffic of one day, and the sizes at its end."""

    tallies: Mapping[str, Tally]
    memory_mb: float
    descriptors: int
    database_mb: float

    def describe(self) -> str:
        total = Tally.joined(self.tallies.values())
        return (
            f"{self.memory_mb:6.1f} MB resident {self.descriptors:4} descriptors "
            f"{self.database_mb:6.1f} MB stored {len(total.milliseconds):7,} turns "
            f"{total.failures.total():3} failed"
        )


def reload(pegel: Server, edition: int) -> None:
    draft = pegel.folder / "draft.toml"
    draft.write_text(traffic.policy(edition))
    draft.replace(pegel.folder / "pegel.toml")
    os.kill(pegel.pid, signal.SIGHUP)


def soak(bench: Bench, seconds: float, pace: float) -> list[Target]:
    clock = Clock(bench.folder)
    upstream = traffic.upstream(bench)
    pegel = servers.pegel(bench, upstream, traffic.policy(0), arguments=clock.arguments, workers=2)
    callers = {
        kind.name: [
            Caller(bench, pegel, kind.step, kind.per_second * pace / kind.callers)
            for _ in range(kind.callers)
        ]
        for kind in traffic.KINDS
    }
    days: list[Day] = []
    start, edition = time.monotonic(), 0
    while len(days) < DAYS:
        time.sleep(TICK_SECONDS)
        elapsed_days = (time.monotonic() - start) / seconds * DAYS
        clock.set(timedelta(days=elapsed_days))
        if elapsed_days >= len(days) + 1:
            tallies = {name: Tally.joined(each.take() for each in own) for name, own in callers.items()}
            stored = sum(file.stat().st_size for file in pegel.folder.glob("pegel.db*"))
            days.append(Day(tallies, pegel.memory_bytes() / 1e6, pegel.descriptors(), stored / 1e6))
            print(f"day {len(days):2}: {days[-1].describe()}", flush=True)
        elif elapsed_days * RELOADS_A_DAY >= edition + 0.5:
            edition += 1
            reload(pegel, edition)
    log = (pegel.folder / "log").read_text()
    complaints = re.findall(r".*\b(?:WARN|ERROR|panicked)\b.*", log)
    print(*complaints[:10], sep="\n")
    return [
        *judge_traffic(days),
        *judge_sizes(days),
        Target("Reloads", log.count("policy reloaded"), "", at_least=edition),
        Target("Warnings and errors in the log", len(complaints), "", at_most=0),
    ]


def judge_traffic(days: Sequence[Day]) -> list[Target]:
    totals = {kind.name: Tally.joined(day.tallies[kind.name] for day in days) for kind in traffic.KINDS}
    rows = [["", "turns", "p50", "p99", "p99.9", "slowest"]]
    for name, total in totals.items():
        latencies = [f"{total.percentile_ms(percent):.2f} ms" for percent in [50, 99, 99.9, 100]]
        rows.append([name, f"{len(total.milliseconds):,}", *latencies])
        for failure, count in total.failures.most_common(3):
            print(f"{name}, {count} times: {failure}")
    print_table(rows)
    return [
        Target("Failed requests", sum(total.failures.total() for total in totals.values()), "", at_most=0),
        *(
            Target(
                f"Slowest of {kind.name}",
                totals[kind.name].percentile_ms(100),
                " ms",
                at_most=kind.slowest_ms,
            )
            for kind in traffic.KINDS
        ),
    ]


def judge_sizes(days: Sequence[Day]) -> list[Target]:
    """The last quarter of the run against the second, by which retention applies."""
    quarter = len(days) // 4

    def growth(sizes: Sequence[float]) -> float:
        return statistics.median(sizes[-quarter:]) / statistics.median(sizes[quarter : 2 * quarter])

    return [
        Target("Growth of memory", growth([day.memory_mb for day in days]), at_most=1.1),
        Target("Growth of descriptors", growth([day.descriptors for day in days]), at_most=1.2),
        Target("Growth of the database", growth([day.database_mb for day in days]), at_most=1.1),
    ]
