"""Load over HTTP/2, which wrk does not speak."""

import random
import statistics
from collections import Counter
from pathlib import Path

from benchmarks.load import Answers, BenchError, Load

STREAMS_PER_CONNECTION = 8


def command(url: str, load: Load, seconds: int, log: Path) -> list[str | Path]:
    """h2load repeats one request, so each round takes another. It has as many in flight as wrk would."""
    head, _, body = random.choice(load.requests).partition(b"\r\n\r\n")
    line, *fields = head.decode().split("\r\n")
    headers = [f"--header={field}" for field in fields if not field.startswith(("Host:", "Content-Length:"))]
    if body:
        log.with_suffix(".body").write_bytes(body)
        headers.append(f"--data={log.with_suffix('.body')}")
    shape = [f"-c{load.connections // STREAMS_PER_CONNECTION}", f"-m{STREAMS_PER_CONNECTION}", f"-D{seconds}"]
    log.unlink(missing_ok=True)
    return ["h2load", *shape, *headers, f"--log-file={log}", url + line.split()[1]]


def answers(log: Path, seconds: int) -> Answers:
    """Each line of the log has a request's start, its status or -1, and its duration in microseconds."""
    rows = [line.split() for line in log.read_text().splitlines()]
    if len(rows) < 2:
        raise BenchError("h2load got no answers")
    statuses = Counter(status for _, status, _ in rows)
    percentiles = statistics.quantiles((int(duration) for _, _, duration in rows), n=100)
    return Answers(
        answers=len(rows),
        above_399=sum(count for status, count in statuses.items() if int(status) > 399),
        broken=statuses["-1"],
        duration_us=seconds * 1_000_000,
        p50_us=round(percentiles[49]),
        p99_us=round(percentiles[98]),
        statuses=statuses,
    )
