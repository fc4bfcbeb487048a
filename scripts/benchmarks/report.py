"""Figures, and how they are printed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.load import BenchError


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

    @property
    def is_missed(self) -> bool:
        is_below = self.at_least is not None and self.value < self.at_least
        return is_below or (self.at_most is not None and self.value > self.at_most)

    def row(self) -> list[str]:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        bound = ", ".join(
            f"{words} {edge:g}{self.unit}" for words, edge in bounds.items() if edge is not None
        )
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.2f}"
        return [self.name, value + self.unit, bound, bound and ("MISSED" if self.is_missed else "met")]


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


def require(targets: Sequence[Target]) -> None:
    print_targets(targets)
    if missed := [target.name for target in targets if target.is_missed]:
        raise BenchError(f"missed: {'; '.join(missed)}")
