"""One module for each group of scenarios. A function marked `@scenario` is found by itself."""

import importlib
import pkgutil
from collections.abc import Callable

from benchmarks.report import Target
from benchmarks.rig import Bench

Scenario = Callable[[Bench], list[Target]]

_known: dict[str, Scenario] = {}


def scenario(run: Scenario) -> Scenario:
    """Offers `run` under its name, described by its one-line docstring."""
    _known[run.__name__.replace("_", "-")] = run
    return run


def discover() -> dict[str, Scenario]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _known
