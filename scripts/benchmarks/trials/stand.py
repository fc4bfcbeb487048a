"""A Pegel under a memory cap, with callers who behave."""

import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks import servers
from benchmarks.callers import Caller, Connection, Step
from benchmarks.load import request
from benchmarks.report import Target
from benchmarks.rig import Bench, Server, need_open_files
from benchmarks.scenarios import models

KEY = servers.KEYS["k0"]
TIMEOUT_SECONDS = 4
POLICY = f"""
    trusted_proxies = ["127.0.0.1"]
    identity.keys.file = "keys.csv"
    attributes.account.body = "user.email"
    [server]
    header_timeout = "{TIMEOUT_SECONDS}s"
    body_timeout = "{TIMEOUT_SECONDS}s"
    send_timeout = "{TIMEOUT_SECONDS}s"
    idle_timeout = "{TIMEOUT_SECONDS}s"
    [pricing]
    currency = "USD"
    models.small = {{ input = "0.50", output = "1.50" }}
    [limits]
    flood = {{ per = "ip", requests = 1_000_000, window = "366d", count_refused = true }}
    closed = {{ routes = ["/closed"], requests = 0, window = "day" }}
    budget = {{ routes = ["/v1/*"], spend = "1000000 USD", window = "month" }}
    context = {{ routes = ["/v1/*", "/texts"], characters = 800_000 }}
    logins = {{ routes = ["/login"], per = "account", requests = 1_000_000, window = "day" }}
"""
PLAIN = request("/items", {"X-API-Key": KEY})
CHAT = models.chat(KEY)


def on_kept_connection(connection: Connection, _: int) -> None:
    connection.ask(PLAIN, 200)


def on_new_connection(connection: Connection, _: int) -> None:
    connection.ask(PLAIN, 200)
    connection.close()


def metered(connection: Connection, _: int) -> None:
    connection.ask(CHAT, 200)


EVERYONE = (on_kept_connection, on_new_connection, metered)


@dataclass
class Stand:
    bench: Bench
    cap_mb: int
    launcher: Sequence[str] = ()
    steps: Sequence[Step] = EVERYONE
    pegel: Server = field(init=False)

    def __post_init__(self) -> None:
        need_open_files(12_000)
        upstream = servers.upstream(self.bench, models.ANSWER)
        self.pegel = servers.pegel(self.bench, upstream, POLICY, launcher=self.launcher)
        self.callers = [Caller(self.bench, self.pegel, step, 50) for step in self.steps]
        self._peak, ended = 0, threading.Event()
        watch = threading.Thread(target=self._enforce_cap, args=(ended,))
        watch.start()
        self.bench.callback(watch.join)
        self.bench.callback(ended.set)

    def _enforce_cap(self, ended: threading.Event) -> None:
        """A limit on address space would count what the allocator only reserves, and a cgroup needs root."""
        while self._peak <= self.cap_mb * 1e6:
            if ended.wait(0.02):
                return
            self._peak = self.pegel.memory_bytes("VmHWM")
        print(f"  Pegel has passed {self.cap_mb} MB, and is killed", flush=True)
        os.kill(self.pegel.pid, signal.SIGKILL)

    def verdict(self, *own: Target, slowest_ms: float = 500) -> list[Target]:
        """The trial's `own` targets, and those of every trial."""
        targets = [*own, Target("Peak memory", self._peak / 1e6, " MB", at_most=self.cap_mb)]
        failed = 0
        for step, caller in zip(self.steps, self.callers, strict=True):
            tally, name = caller.take(), step.__name__.replace("_", " ")
            targets.append(
                Target(f"Slowest answer, {name}", tally.percentile_ms(100), " ms", at_most=slowest_ms)
            )
            failed += tally.failures.total()
            for failure, count in tally.failures.most_common(2):
                print(f"  {name}, {count} times: {failure}")
        return [*targets, Target("Failed requests of other callers", failed, "", at_most=0)]
