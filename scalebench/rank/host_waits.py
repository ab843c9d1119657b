"""Finds the lines that make the host wait for the device, through torch's sync debug mode."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from scalebench.rank.clock import Clock
from scalebench.rank.runtime import Rank
from scalebench.records import HostWaits
from scalebench.text.stack_frames import is_users, line_at, users_line

_WARNING = "called a synchronizing"
_OURS = str(Path(__file__).parent)


@contextmanager
def watching(rank: Rank, clock: Clock) -> Iterator[None]:
    """The warnings slow a step, so this is for unmeasured ones. Only CUDA has such a mode."""
    if rank.plan.device != "cuda":
        yield
        return
    module: Any = torch.cuda
    steps_by_line: dict[str, set[int]] = defaultdict(set)
    show, mode, synchronize = warnings.showwarning, module.get_sync_debug_mode(), module.synchronize
    first = clock.recorded + clock.unrecorded

    def note(path: str, number: int) -> None:
        if not path.startswith(_OURS):
            line = users_line() or line_at(path, number)
            steps_by_line[line].add(clock.recorded + clock.unrecorded)

    def on_warning(message: Any, category: Any, path: str, number: int, *more: Any) -> None:
        if str(message).startswith(_WARNING):
            note(path, number)
        else:
            show(message, category, path, number, *more)

    def noting_synchronize(*args: Any, **kwargs: Any) -> None:
        """torch does not warn of a wait that was asked for."""
        caller = sys._getframe(1)
        if is_users(caller.f_code.co_filename):
            note(caller.f_code.co_filename, caller.f_lineno)
        synchronize(*args, **kwargs)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _WARNING)
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        warnings.showwarning = on_warning  # type: ignore[assignment]
        module.synchronize = noting_synchronize
        module.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            module.set_sync_debug_mode(mode)
            module.synchronize = synchronize
    if steps_by_line:
        lines = tuple((line, len(steps)) for line, steps in steps_by_line.items())
        rank.out.write(HostWaits(clock.recorded + clock.unrecorded - first, lines))
