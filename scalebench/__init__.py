"""Measure how training scales over devices, and why it does not."""

import importlib
from typing import TYPE_CHECKING, Any

from scalebench.errors import ScalebenchError, UsageError
from scalebench.version import VERSION as __version__
from scalebench.workload import Context, Workload

if TYPE_CHECKING:
    from scalebench.api import doctor, load, models, reader, run, verify
    from scalebench.launch.agent import Agent

# Imported on use, so that `scalebench --help` and a rank's start do not pay for them.
_HOMES = dict.fromkeys(("doctor", "load", "models", "reader", "run", "verify"), "api") | {
    "Agent": "launch.agent"
}

__all__ = [
    "Agent",
    "Context",
    "ScalebenchError",
    "UsageError",
    "Workload",
    "__version__",
    "doctor",
    "load",
    "models",
    "reader",
    "run",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scalebench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"scalebench.{_HOMES[name]}"), name)
