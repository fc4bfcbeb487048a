"""Starts processes on their cores, and measures them under load."""

import itertools
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import h2load
from benchmarks.load import WRK_SCRIPT, Answers, BenchError, Load
from benchmarks.report import Result, lower_quartile, print_results

REPOSITORY = Path(__file__).resolve().parents[2]
_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = _CORES[0], _CORES[-1]
START_SECONDS = 30
PEERS = ("nginx", "HAProxy")
"""A timed round in which one of these fails a request is run again. One of Pegel's ends the run."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def need_open_files(count: int) -> int:
    """Raises the limit of this process, and of those that it starts from now on. Gives the new limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count:
        raise BenchError(f"this needs {count} open files, and `ulimit -Hn` allows {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def pinned(core: int | None, command: Sequence[str | Path]) -> list[str]:
    """Without a `core`, it may use both."""
    if shutil.which(command[0]) is None:
        raise BenchError(f"{command[0]} is not installed; scripts/test installs what benchmarks need")
    cores = f"{SERVER_CORE},{LOAD_CORE}" if core is None else str(core)
    return ["taskset", "--cpu-list", cores, *map(str, command)]


@dataclass(frozen=True)
class Server:
    """One process that listens on loopback."""

    name: str
    pid: int
    port: int
    scheme: str = "http"

    @property
    def url(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}"

    @property
    def folder(self) -> Path:
        """Where it runs. Its output is in the file `log`."""
        return Path(f"/proc/{self.pid}/cwd")

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def cpu_ns(self) -> int:
        """User and system time of all threads. The number is what clock_getcpuclockid(3) gives on Linux."""
        return time.clock_gettime_ns((~self.pid << 3) | 2)

    def memory_bytes(self, field: str = "VmRSS") -> int:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        for line in lines:
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024
        raise BenchError(f"{self.name} has ended")


@dataclass(frozen=True)
class Contender:
    """A server under a load."""

    server: Server
    load: Load
    helpers: Sequence[Server] = ()
    """Processes whose cost counts too, such as a store."""


class Bench(ExitStack):
    """One scenario's scratch folder and processes, which end with it."""

    def __init__(self, binary: Path, rounds: int = 1, seconds: int = 1) -> None:
        super().__init__()
        if SERVER_CORE == LOAD_CORE:
            raise BenchError("benchmarks need two cores")
        self.binary, self.rounds, self.seconds = binary, rounds, seconds
        # Not the system's temporary folder: that may be in memory, where a commit costs nothing.
        (REPOSITORY / "target").mkdir(exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="bench-", dir=REPOSITORY / "target")
        self.folder = Path(self.enter_context(scratch))

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        port: int,
        *,
        files: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        core: int | None = SERVER_CORE,
    ) -> Server:
        """Runs `command` in a folder of its own that has `files`, and waits until it listens on `port`."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for file, text in (files or {}).items():
            (folder / file).write_text(text)
        environment = {"PATH": os.environ["PATH"], **(env or {})}
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                pinned(core, command), cwd=folder, env=environment, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.kill)
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                return Server(name, process.pid, port)
            except ConnectionRefusedError:
                time.sleep(0.02)
        raise BenchError(f"{name} did not start:\n{(folder / 'log').read_text()}")

    def compare(self, *contenders: Contender) -> dict[str, Result]:
        """Measures the contenders in alternating rounds and prints them. The keys are the servers' names."""
        for contender in contenders:
            self._round(contender, tally=True)  # warms up, and looks at the status of every answer
        rounds = [[self._round(contender) for contender in contenders] for _ in range(self.rounds)]
        results = {
            contender.server.name: _summarise(contender, own)
            for contender, own in zip(contenders, zip(*rounds, strict=True), strict=True)
        }
        print_results(results)
        return results

    def send(self, contender: Contender, count: int) -> None:
        """Sends at least `count` requests."""
        while count > 0:
            count -= self._round(contender)[0].answers

    def send_each(self, server: Server, load: Load) -> None:
        """Sends every request at least once."""
        sent = 0
        while sent < len(load.requests):
            part = load.requests[sent : sent + 100_000]
            answers, _ = self._round(Contender(server, replace(load, requests=part)))
            sent += min(answers.answers, len(part))

    def _round(self, contender: Contender, *, tally: bool = False) -> tuple[Answers, list[float]]:
        """Gives the answers, and each process's CPU time for one of them in microseconds."""
        server, load, requests = contender.server, contender.load, self.folder / "requests"
        load.write(requests)
        options = ["-t1", f"-c{load.connections}", f"-d{self.seconds}s", "--timeout=30s", f"-s{WRK_SCRIPT}"]
        wrk: list[str | Path] = ["wrk", *options, server.url, "--", requests, "tally" if tally else "-"]
        log = self.folder / "h2load.log"
        processes = [server, *contender.helpers]
        for attempt in itertools.count(1):
            command = pinned(
                LOAD_CORE, h2load.command(server.url, load, self.seconds, log) if load.http2 else wrk
            )
            before = [process.cpu_ns() for process in processes]
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            spent = [process.cpu_ns() - start for process, start in zip(processes, before, strict=True)]
            if load.http2:
                answers = h2load.answers(log, self.seconds)
            else:
                answers = Answers(**json.loads(output.splitlines()[-1]))
            if answers.are_all(load.status):
                break
            if not (load.may_refill or (server.name in PEERS and not tally)) or attempt == 5:
                raise BenchError(f"{server.name} did not answer every request with {load.status}: {answers}")
        return answers, [ns / 1000 / answers.answers for ns in spent]


def _summarise(contender: Contender, rounds: Sequence[tuple[Answers, list[float]]]) -> Result:
    processes = [contender.server, *contender.helpers]
    return Result(
        cpu_us=lower_quartile(sum(cpu) for _, cpu in rounds),
        cpu_us_by_process={
            process.name: lower_quartile(cpu[index] for _, cpu in rounds)
            for index, process in enumerate(processes)
        },
        p50_us=lower_quartile(run.p50_us for run, _ in rounds),
        p99_us=lower_quartile(run.p99_us for run, _ in rounds),
        per_second=statistics.median(run.answers * 1e6 / run.duration_us for run, _ in rounds),
        peak_bytes=sum(process.memory_bytes("VmHWM") for process in processes),
    )
