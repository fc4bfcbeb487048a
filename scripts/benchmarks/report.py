"""Figures, and how they are printed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One contender over all rounds. Times are lower quartiles."""

    cpu_us: float
    """CPU time for each request, of all its processes."""
    cpu_us_by_process: Mapping[str, float]
    p50_us: float
    p99_us: float
    per_second: float
    """The median."""
    peak_bytes: int


@dataclass(frozen=True)
class Target:
    """A figure and its bound. One without a bound is only reported."""

    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    def row(self) -> list[str]:
        bound, is_met = "", None
        if self.at_least is not None:
            bound, is_met = f"at least {self.at_least:g}{self.unit}", self.value >= self.at_least
        elif self.at_most is not None:
            bound, is_met = f"at most {self.at_most:g}{self.unit}", self.value <= self.at_most
        verdict = {True: "met", False: "MISSED", None: ""}[is_met]
        return [self.name, f"{self.value:.2f}{self.unit}", bound, verdict]


def lower_quartile(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 4]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        print("  " + "   ".join(cells).rstrip(), flush=True)


def print_results(results: Mapping[str, Result]) -> None:
    rows = [["", "CPU a request", "p50", "p99", "requests a second", "peak memory"]]
    for name, result in results.items():
        latencies = [f"{result.p50_us / 1000:.2f} ms", f"{result.p99_us / 1000:.2f} ms"]
        memory = f"{result.peak_bytes / 1e6:.1f} MB"
        rows.append([name, f"{result.cpu_us:.2f} µs", *latencies, f"{result.per_second:,.0f}", memory])
    print_table(rows)


def print_targets(targets: Sequence[Target]) -> None:
    if targets:
        print("\nTargets")
        print_table([target.row() for target in targets])
