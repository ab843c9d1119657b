"""Times the pauses of this process, and tallies the user's lines that set off its own costs.

It only records, in bounded memory, and costs a step nothing until something happens.
"""

import gc
import sys
import time
from dataclasses import dataclass

from scalebench.records import OwnCost, Place
from scalebench.text.stack_frames import line_at, users_frames

_MOST_PLACES = 256
# Collections of the young generations are over sooner, and come from every line alike.
_LONG_COLLECTION_S = 0.001


@dataclass
class _Tally:
    calls: int = 0
    host_s: float = 0.0
    reason: str | None = None


_tallies: dict[tuple[OwnCost, str, str | None, int], _Tally] = {}


def note(cause: OwnCost, what: str, host_s: float = 0.0, reason: str | None = None) -> None:
    """Charges one call to the innermost line of the user's that is running."""
    frame = next(users_frames(sys._getframe(1)), None)
    path, line = (frame.f_code.co_filename, frame.f_lineno) if frame else (None, 0)
    tally = _tallies.get(key := (cause, what, path, line))
    if tally is None:
        if len(_tallies) >= _MOST_PLACES:
            return
        tally = _tallies[key] = _Tally()
    tally.calls += 1
    tally.host_s += host_s
    tally.reason = reason or tally.reason


def take() -> list[Place]:
    """What was noted since the last call."""
    global _tallies
    # Swapped first, as a collection may add to it at any moment.
    taken, _tallies = _tallies, {}
    return [
        Place(cause, path and line_at(path, line), what, tally.calls, tally.host_s, tally.reason)
        for (cause, what, path, line), tally in taken.items()
    ]


class Pauses:
    """Running totals of the host's time. A collection during compiling counts as compiling."""

    def __init__(self) -> None:
        self.gc_s = self.compile_s = 0.0
        self._gc_began_s = self._compile_began_s = 0.0
        self._compile_depth = 0

    def take(self) -> tuple[float, float]:
        taken = self.gc_s, self.compile_s
        self.gc_s = self.compile_s = 0.0
        return taken

    def on_gc(self, phase: str, _: object) -> None:
        if phase == "start":
            self._gc_began_s = time.monotonic()
        elif not self._compile_depth:
            pause_s = time.monotonic() - self._gc_began_s
            self.gc_s += pause_s
            if pause_s >= _LONG_COLLECTION_S:
                note("gc", "", pause_s)

    def compile_begins(self, *_: object) -> None:
        if not self._compile_depth:
            self._compile_began_s = time.monotonic()
        self._compile_depth += 1

    def compile_ends(self, *_: object) -> None:
        self._compile_depth -= 1
        if not self._compile_depth:
            self.compile_s += time.monotonic() - self._compile_began_s


PAUSES = Pauses()
gc.callbacks.append(PAUSES.on_gc)
