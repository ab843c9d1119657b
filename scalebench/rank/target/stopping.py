"""The real window of a run that trains to a target. This module imports no torch."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from scalebench.rank.specs import Driver, Spec
from scalebench.records import GaveUp, StopReason

if TYPE_CHECKING:
    from scalebench.rank.runtime import Rank

# Ranks must stop at the same step, so they agree about this often.
_AGREE_EVERY_S = 1.0
# One bad batch, or an overflow under loss scaling, is not yet the end.
_STEPS_TO_DIVERGE = 10


def until_target(rank: "Rank", driver: Driver, real: Spec) -> Iterator[Spec]:
    steps = 1
    while True:
        began_s, wanted = time.monotonic(), driver.taken["real"] + steps
        yield real._replace(steps=steps)
        driver.clock.restart()
        latest = list(driver.clock.recent)[-_STEPS_TO_DIVERGE:]
        took_s = time.monotonic() - began_s
        tooks_s, late, ended, diverged = rank.group.gather(
            took_s,
            rank.left_s < took_s,
            driver.taken["real"] < wanted,
            sum(step.nonfinite for step in latest) == _STEPS_TO_DIVERGE,
        )
        reason: StopReason | None = None
        if all(diverged):
            reason = "diverged"
        elif any(late) and not any(ended):
            reason = "time-budget"
        is_last = any(ended) or reason is not None
        if driver.has_reached_target(is_last):
            return
        if reason and rank.index == 0:
            rank.out.write(GaveUp(reason))
        if is_last:
            return
        steps = 2 * steps if max(tooks_s) < _AGREE_EVERY_S else max(1, steps // 2)
        driver.clock.restart()
