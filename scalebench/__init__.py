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
        verify,
    )
    from scalebench.api.exports import to_csv, to_html, to_markdown, to_tensorboard, to_trace
    from scalebench.api.live_tensorboard import LiveBoard
    from scalebench.launch.agent import Agent

# Imported on use, so that `scalebench --help` and a rank's start do not pay for them.
_HOMES = {
    **dict.fromkeys(("comm", "doctor", "models", "reader", "run", "verify"), "api"),
    **dict.fromkeys(("compare", "import_files", "load", "predict"), "api"),
    **dict.fromkeys(
        ("to_csv", "to_html", "to_markdown", "to_tensorboard", "to_trace"), "api.exports"
    ),
    "Agent": "launch.agent",
    "LiveBoard": "api.live_tensorboard",
}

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
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'scalebench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"scalebench.{_HOMES[name]}"), name)
