"""Finds the function that builds a workload, in the catalog or in the user's file."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from scalebench.errors import UsageError, did_you_mean
from scalebench.settings.job import file_and_function
from scalebench.settings.request import Request
from scalebench.workload import Context, Workload
from scalebench.workloads import catalog


def find_factory(request: Request) -> Callable[[Context], Workload]:
    if request.job.kind == "file":
        path, function = file_and_function(request.job.target)
        return _from_file(Path(path), function)
    return catalog.lookup(request.job.target).build


def _from_file(path: Path, function: str) -> Callable[[Context], Workload]:
    sys.path.insert(0, str(path.parent))
    # Under its own name where that is free, so that neighbours and pickle can import it.
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_workload"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise UsageError(
            f"{path} has no function named {function}.",
            f"{did_you_mean(function, vars(module))}Define `def {function}(ctx)` that returns a "
            f"scalebench.Workload, or name another as {path.name}:function.",
        )
    return getattr(module, function)
