"""The requests of a scenario, and what wrk reports about their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

WRK_SCRIPT = Path(__file__).with_name("load.lua")
SERIAL = "<serial>........"
"""In every request of a load, this becomes a number that no other request has."""


class BenchError(Exception):
    """The run cannot give a figure that means anything."""


def request(path: str = "/", headers: Mapping[str, str] | None = None, body: bytes | None = None) -> bytes:
    """A GET as it goes on the wire, or with a body a POST."""
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", "Host: localhost"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


@dataclass(frozen=True)
class Load:
    """Requests that are sent in turn, again and again."""

    requests: Sequence[bytes]
    status: int = 200
    """What every answer must be."""
    connections: int = 64
    may_refill: bool = False
    """A used-up limit admits again now and then. A round that sees it is thrown away and run again."""
    http2: bool = False

    def write(self, path: Path) -> None:
        path.write_bytes(b"".join(b"%d\n%b" % (len(each), each) for each in self.requests))


@dataclass(frozen=True)
class Answers:
    """One run of wrk."""

    answers: int
    above_399: int
    broken: int
    duration_us: int
    p50_us: int
    p99_us: int
    statuses: dict[str, int]
    """Empty unless they were tallied."""

    def are_all(self, status: int) -> bool:
        return (
            self.answers > 0
            and self.broken == 0
            and self.above_399 == (self.answers if status > 399 else 0)
            and set(self.statuses) <= {str(status)}
        )
