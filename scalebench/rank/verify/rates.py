"""The learning rate's course: as it was used, and as its scheduler would go on."""

import gc
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from scalebench.rank.patching import patch
from scalebench.records import Rates

_MOST_FORESEEN = 50_000
_FORESEEING_S = 2.0


def rate_of(optimizer: Any) -> float | None:
    """The mean over its groups. Some optimizers, such as Adafactor, may have none."""
    rates = [group["lr"] for group in optimizer.param_groups if group.get("lr") is not None]
    return sum(map(float, rates)) / len(rates) if rates else None


def foreseen(optimizer: Any, scheduler: Any, calls: int) -> tuple[float, ...]:
    """The rate after each further turn of so many calls. The scheduler is of no use afterwards."""

    def rates() -> Iterator[float]:
        until_s = time.monotonic() + _FORESEEING_S
        # A schedule of fixed length raises at its end.
        with (
            warnings.catch_warnings(),
            suppress(ArithmeticError, LookupError, TypeError, ValueError),
        ):
            warnings.simplefilter("ignore")
            for _ in range(_MOST_FORESEEN):
                for _ in range(calls):
                    scheduler.step()
                if time.monotonic() > until_s or (rate := rate_of(optimizer)) is None:
                    return
                yield rate

    return tuple(rates())


def _scheduler_of(optimizer: Any) -> Any:
    """None unless exactly one drives it, with any others inside that one."""
    found: list[Any] = [each for each in gc.get_objects() if issubclass(type(each), LRScheduler)]
    groups = optimizer.param_groups
    own = [s for s in found if getattr(getattr(s, "optimizer", 0), "param_groups", 0) is groups]
    held = [
        value for each in own for value in vars(each).values() if isinstance(value, list | tuple)
    ]
    outer = [each for each in own if not any(each is item for items in held for item in items)]
    is_counted = len(outer) == 1 and hasattr(outer[0], "last_epoch")
    return outer[0] if is_counted and not isinstance(outer[0], ReduceLROnPlateau) else None


class RateWatch:
    """A script's rate in each update, until it begins to depend on a score."""

    def __init__(self) -> None:
        self._used: list[float] = []
        self._counts: list[float] = []
        self._optimizer: Any = None
        self._scheduler: Any = None
        self._is_over = False

        @patch("step", ReduceLROnPlateau)
        def _(call: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
            before = rate_of(scheduler.optimizer)
            call(scheduler, *args, **kwargs)
            self._is_over |= rate_of(scheduler.optimizer) != before

    def update_ended(self, optimizer: Any) -> None:
        if self._optimizer is None:
            self._optimizer, self._scheduler = optimizer, _scheduler_of(optimizer)
        rate = rate_of(optimizer)
        if rate is None or optimizer is not self._optimizer or self._is_over:
            self._is_over = True
            return
        self._used.append(rate)
        if self._scheduler:
            self._counts.append(self._scheduler.last_epoch)

    def record(
        self, global_batch: int, batches: int | None, where: str | None, would_go_on: bool
    ) -> Rates:
        turns = [b - a for a, b in zip(self._counts, self._counts[1:], strict=False) if b != a]
        later: tuple[float, ...] = ()
        is_regular = len(set(turns)) == 1 and isinstance(turns[0], int) and turns[0] > 0
        if would_go_on and is_regular and not self._is_over:
            later = foreseen(self._optimizer, self._scheduler, int(turns[0]))
        calls = int(turns[0]) if is_regular else None
        return Rates(tuple(self._used), later, where, global_batch, batches, len(turns), calls)
