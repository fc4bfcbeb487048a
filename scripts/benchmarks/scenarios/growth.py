"""Latency while the store grows and shrinks."""

import time
from datetime import timedelta

from benchmarks import servers
from benchmarks.callers import Caller, Connection
from benchmarks.clock import Clock
from benchmarks.load import SERIAL, Load, request
from benchmarks.report import Target, print_table
from benchmarks.rig import Bench, Contender
from benchmarks.scenarios import scenario

SUBJECTS = 1_000_000
SWEEP_SECONDS = 15
"""Enough to sweep every shard and rewrite the log."""
POLICY = 'attributes.agent.header = "X-Agent-Id"\n' + servers.three_limits(per="agent")


def from_agent(name: str) -> bytes:
    return request("/", {"X-Agent-Id": name})


def probe(connection: Connection, number: int) -> None:
    """Its subjects lie in all shards."""
    connection.ask(from_agent(f"probe {number % 2_000}"), 200)


@scenario
def growth(bench: Bench) -> list[Target]:
    """What another caller waits while a million subjects are added, written out and expire"""
    clock = Clock(bench.folder)
    pegel = servers.pegel(bench, servers.upstream(bench), POLICY, arguments=clock.arguments)
    caller = Caller(bench, pegel, probe, 500)
    rows, targets = [["", "p50", "p99", "p99.9", "slowest", "memory after"]], []

    def end_phase(name: str) -> None:
        tally = caller.take()
        latencies = [f"{tally.percentile_ms(percent):.2f} ms" for percent in [50, 99, 99.9, 100]]
        rows.append([name, *latencies, f"{pegel.memory_bytes() / 1e6:.0f} MB"])
        slowest = float("inf") if tally.failures else tally.percentile_ms(100)
        targets.append(Target(f"Slowest answer: {name}", slowest, " ms", at_most=50))

    bench.seconds = 3
    bench.send(Contender(pegel, Load([from_agent("one")], connections=8)), 100_000)
    end_phase("the same load on one subject")
    bench.send(Contender(pegel, Load([from_agent(SERIAL)], connections=8)), SUBJECTS)
    end_phase("adding and writing a million")
    clock.set(timedelta(days=2))
    time.sleep(SWEEP_SECONDS)
    end_phase("a million expire")
    print_table(rows)
    return targets
