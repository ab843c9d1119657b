"""How long this rank was ready to run and had no core, from the kernel's scheduler statistics."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scalebench.records import Queued, Window


def _queued_s() -> dict[int, float]:
    """Running totals by thread. A kernel that keeps no such statistics gives none."""
    totals = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        # A thread may end meanwhile.
        with suppress(OSError):
            _, queued_ns, turns = map(int, path.read_text().split())
            if turns:
                totals[int(path.parent.name)] = queued_ns / 1e9
    return totals


class RunQueue:
    def __init__(self, sink: Callable[[Queued], None]) -> None:
        self._sink = sink
        self.restart()

    def restart(self) -> None:
        self._before_s, self._began_s = _queued_s(), time.monotonic()

    def record(self, window: Window) -> None:
        """The time since the restart."""
        wall_s = time.monotonic() - self._began_s
        by_thread = {tid: s - self._before_s.get(tid, 0) for tid, s in _queued_s().items()}
        if (main_s := by_thread.get(os.getpid())) is not None:
            self._sink(Queued(window, wall_s, main_s, sum(by_thread.values())))
