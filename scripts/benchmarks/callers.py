"""Callers that send at a steady pace in the background, and note what they get."""

import itertools
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPResponse

from benchmarks.rig import Bench, Server

PATIENCE_SECONDS = 30


class WrongAnswerError(Exception):
    """An answer that is not the expected one."""


class Connection:
    """Connects when it is needed. Nothing is ever sent twice."""

    def __init__(self, server: Server) -> None:
        self._address = ("127.0.0.1", server.port)
        self._socket: socket.socket | None = None

    def open(self, request: bytes) -> HTTPResponse:
        """The answer, of which only the head has been read."""
        self._socket = self._socket or socket.create_connection(self._address, PATIENCE_SECONDS)
        self._socket.sendall(request)
        answer = HTTPResponse(self._socket)
        answer.begin()
        return answer

    def ask(self, request: bytes, *statuses: int) -> HTTPResponse:
        """Reads the whole answer, which must have one of `statuses`."""
        answer = self.open(request)
        body = answer.read()
        if answer.will_close:
            self.close()
        if answer.status not in statuses:
            raise WrongAnswerError(f"{answer.status} {body[:120]!r}")
        return answer

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket = None


Step = Callable[[Connection, int], object]
"""What a caller does at each turn. It gets a number that no other turn has."""


@dataclass
class Tally:
    """Turns over some time."""

    milliseconds: list[float] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def joined(tallies: Iterable["Tally"]) -> "Tally":
        total = Tally()
        for tally in tallies:
            total.milliseconds += tally.milliseconds
            total.failures += tally.failures
        return total

    def percentile_ms(self, percent: float) -> float:
        """Infinite if no turn has ended."""
        ordered = sorted(self.milliseconds) or [float("inf")]
        return ordered[round((len(ordered) - 1) * percent / 100)]


class Caller:
    """Takes `per_second` turns a second, or as many as fit, until the bench ends."""

    _numbers = itertools.count()

    def __init__(self, bench: Bench, server: Server, step: Step, per_second: float) -> None:
        self._tally, self._lock, self._stop = Tally(), threading.Lock(), threading.Event()
        thread = threading.Thread(target=self._run, args=(Connection(server), step, 1 / per_second))
        thread.start()
        bench.callback(thread.join)
        bench.callback(self._stop.set)

    def take(self) -> Tally:
        """What has happened since the last call."""
        with self._lock:
            tally, self._tally = self._tally, Tally()
        return tally

    def _run(self, connection: Connection, step: Step, pause: float) -> None:
        while not self._stop.is_set():
            start, failures = time.monotonic(), []
            try:
                step(connection, next(self._numbers))
            except (OSError, HTTPException, WrongAnswerError) as error:
                failures.append(f"{type(error).__name__}: {error}")
                connection.close()
            took = time.monotonic() - start
            with self._lock:
                self._tally.milliseconds.append(took * 1000)
                self._tally.failures.update(failures)
            self._stop.wait(pause - took)
        connection.close()
