"""What `scripts/bench`, `scripts/bounds` and `scripts/soak` share as commands."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.load import BenchError
from benchmarks.rig import REPOSITORY


def new_parser(description: str | None, parts: Mapping[str, object] | None = None) -> argparse.ArgumentParser:
    """It takes `--binary`, and the names of some `parts`, which the help lists with their docstrings."""
    listing = "\n".join(f"  {name:<18}{part.__doc__}" for name, part in (parts or {}).items())
    parser = argparse.ArgumentParser(
        description=description,
        epilog=f"names:\n{listing}" if parts else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--binary", type=Path, help="the pegel to run (default: a fresh release build)")
    if parts:

        def known(name: str) -> str:
            if name not in parts:
                raise argparse.ArgumentTypeError(f"there is no {name!r}; choose from {', '.join(parts)}")
            return name

        parser.add_argument("names", nargs="*", metavar="NAME", type=known, help="default: all")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def binary(named: Path | None) -> Path:
    if named is not None:
        return named.resolve()
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", "pegel"], cwd=REPOSITORY, check=True)
    return REPOSITORY / "target/release/pegel"


def run(main: Callable[[], None]) -> None:
    # Debian installs servers here, which is not on every user's PATH.
    os.environ["PATH"] += ":/usr/sbin"
    # An exception stops the servers on its way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (BenchError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
