"""The limiter as a library."""

import subprocess

from benchmarks.report import Target
from benchmarks.rig import REPOSITORY, Bench
from benchmarks.scenarios import scenario


@scenario
def library(_: Bench) -> list[Target]:
    """Three limits in process, beside governor; it prints its own ratios"""
    command = ["cargo", "bench", "--quiet", "--locked", "-p", "pegel-limiter", "--bench", "library"]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return []
