"""Runs Pegel as a decision service."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
PEGEL = REPOSITORY / "target/debug/pegel"
PATIENCE = 40


@contextmanager
def deciding(folder: Path, policy: str) -> Iterator[str]:
    """Gives the decide listener's address. There is no upstream, and the clock stands at a full minute."""
    (folder / "pegel.toml").write_text(policy)
    (folder / "clock").write_text("2027-03-02T10:10:00Z")
    command = [PEGEL, "serve", "--log-format", "json", "--clock-file", "clock"]
    env = {"PEGEL_DECIDE_LISTEN": "127.0.0.1:0", "PEGEL_ADMIN_LISTEN": "127.0.0.1:0"}
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE) as process:
        try:
            listeners = (event for event in map(json.loads, process.stderr) if "listener" in event)
            addresses = {event["listener"]: event["address"] for event in islice(listeners, 2)}
            (folder / "admin").write_text(addresses["admin"])
            yield addresses["decide"]
        finally:
            process.kill()


def operate(folder: Path, *arguments: str) -> bytes:
    """The JSON of a command against the service that runs in `folder`."""
    env = {"PEGEL_ADMIN_LISTEN": (folder / "admin").read_text()}
    return subprocess.check_output([PEGEL, *arguments, "--json"], cwd=folder, env=env)
