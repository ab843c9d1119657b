"""Measure how training scales over devices, and why it does not."""

import importlib
from typing import TYPE_CHECKING, Any

from scalebench.errors import ScalebenchError, UsageError
from scalebench.version import VERSION as __version__
from scalebench.workload import Context, Workload

if TYPE_CHECKING:
    from scalebench.api import (
        comm,
        compare,
        doctor,
        import_files,
        load,
        models,
        predict,
        reader,
        run,
        tune,
        verify,
        watch,
    )
    from scalebench.api.exports import to_csv, to_html, to_markdown, to_tensorboard, to_trace
    from scalebench.api.live_tensorboard import LiveBoard
    from scalebench.launch.agent import Agent

__all__ = [
    "Agent",
    "Context",
    "LiveBoard",
    "ScalebenchError",
    "UsageError",
    "Workload",
    "__version__",
    "comm",
    "compare",
    "doctor",
    "import_files",
    "load",
    "models",
    "predict",
    "reader",
    "run",
    "to_csv",
    "to_html",
    "to_markdown",
    "to_tensorboard",
    "to_trace",
    "tune",
    "verify",
    "watch",
]


def __getattr__(name: str) -> Any:
    """Imports on use, so that `scalebench --help` and a rank's start do not pay for the API."""
    if name not in __all__:
        raise AttributeError(f"module 'scalebench' has no attribute {name!r}")
    if name.startswith("to_"):
        home = "api.exports"
    else:
        home = {"Agent": "launch.agent", "LiveBoard": "api.live_tensorboard"}.get(name, "api")
    return getattr(importlib.import_module(f"scalebench.{home}"), name)
