"""What the schedule gives a driver, and what it asks of one."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from scalebench.records import WINDOW_KINDS, Sync, Window

if TYPE_CHECKING:
    from scalebench.rank.clock import Clock


class Spec(NamedTuple):
    """Consecutive steps of one window."""

    name: Window
    batches: str
    sync: Sync
    steps: int | None
    """None: until the epochs end."""
    round: int = 0
    keep: bool = False
    """Whether its batches are offered to the cache. The warm-up's are set aside."""
    first: int | None = 0
    """The cached step that it starts from; None for the batches that were set aside."""


def spec(name: Window, steps: int | None, **more: Any) -> Spec:
    kind = WINDOW_KINDS[name]
    return Spec(name, kind.batches, kind.sync, steps, **more)


class Driver(Protocol):
    owns_loop: bool
    """False for a script, which cannot read without training and shows nothing before a step."""
    workers: int
    steps_to_empty_queue: int
    taken: Counter[Window]

    @property
    def clock(self) -> "Clock": ...

    def watching_waits(self) -> AbstractContextManager[None]:
        """Records the lines that wait for the device meanwhile."""

    def empty_queue(self) -> float:
        """Empties the prefetch queue. Returns the reader's seconds per step, or 0 if not timed."""

    def size_cache(self, steps: int) -> None:
        """Makes room for this many steps' batches, or for as many as fit."""

    def has_reached_target(self, is_last: bool) -> bool:
        """All ranks ask together. `is_last` says that training ends here in any case."""

    def end_reading(self) -> None:
        """No more batches will be taken from the reader."""

    def prepare_local_gradients(self) -> bool:
        """Returns whether gradients can be kept local."""
