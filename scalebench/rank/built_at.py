"""The user's lines that advice points at: where a loader or DDP is built, and a dataset read."""

import re
import sys
import traceback
import weakref
from typing import Any

from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from scalebench.rank.patching import patch
from scalebench.text.stack_frames import definition_line, is_users, line_at

_OUR_HOOKS = re.compile(r"/scalebench/rank/(patching|script/)")
# A wrapper may be saved whole, so it gets no attribute. A loader does, which its copies keep.
_wrappers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def hook_building() -> None:
    for kind in (DataLoader, DistributedDataParallel):
        patch("__init__", kind)(_build)


def _build(call: Any, built: Any, /, *args: Any, **kwargs: Any) -> None:
    call(built, *args, **kwargs)
    for frame, number in traceback.walk_stack(sys._getframe(1)):
        path, name = frame.f_code.co_filename, frame.f_code.co_name
        if is_users(path) and isinstance(built, DistributedDataParallel):
            _wrappers[built] = line_at(path, number)
        elif is_users(path):
            built.scalebench_built_at = line_at(path, number)
        # Past our hooks and a subclass, it is a framework that chooses the arguments.
        if is_users(path) or not (_OUR_HOOKS.search(path) or name == "__init__"):
            return


def built_at(built: object) -> str | None:
    if isinstance(built, DistributedDataParallel):
        return _wrappers.get(built)
    return getattr(built, "scalebench_built_at", None)


def reading_line(dataset: object) -> str | None:
    """Where a dataset of the user's is read, through any Subset around it."""
    for name in ("__getitems__", "__getitem__", "__iter__"):
        if line := definition_line(getattr(type(dataset), name, None)):
            return line
    inner = getattr(dataset, "dataset", None) if type(dataset).__name__ == "Subset" else None
    return None if inner is None else reading_line(inner)
