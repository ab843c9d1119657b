"""The order and the length of a training launch's windows, for workloads and scripts alike.

A driver takes each spec's steps and then asks for the next spec. All ranks do so together, so
the schedule may have them agree between two specs. This module imports no torch.
"""

from collections.abc import Generator, Iterator
from statistics import fmean
from typing import TYPE_CHECKING

from scalebench.errors import UsageError
from scalebench.rank import pacing, places
from scalebench.rank.rounds import Rounds
from scalebench.rank.run_queue import RunQueue
from scalebench.rank.specs import Driver, Spec, spec
from scalebench.rank.target.stopping import until_target
from scalebench.records import CONTROLLED, WINDOW_KINDS, Expect, Measured, Window
from scalebench.settings.goal import goal_of

if TYPE_CHECKING:
    from scalebench.rank.runtime import Rank

# Kept back for what no step count covers: settling steps, the reader alone and teardown.
_USABLE_SHARE = 0.85
# An agreement between ranks can take 10 ms, so quicker steps than this warm up three at a time.
_QUICK_STEP_S = 0.05
# A reader is saturated if the ranks wait for it this share of the time.
_WAITING_SHARE = 0.03
# Batches read ahead are used up slowly where the reader is only a little too slow.
_STEPS_PER_QUEUED_BATCH = 3


def _steps_for(windows: int, steps: int) -> float:
    """With the steps that changes of window leave out."""
    return windows * steps * (1.5 if windows > 2 else 1)


def _drift_check(name: Window, steps: int, step_s: float) -> Iterator[Spec]:
    window = spec(name, steps, first=None)
    if step_s < pacing.LONG_STEP_S:
        yield window._replace(name="between", steps=1)
    yield window


class Schedule:
    def __init__(self, rank: "Rank", driver: Driver) -> None:
        self._rank, self._driver = rank, driver
        self._request, self._group = rank.request, rank.group
        self.goal = goal_of(rank.request) if rank.trial.task == "train" else None
        self.controlled: list[Window] = []
        if rank.request.explain or rank.trial.task == "reference":
            # One device has nothing to synchronise, so the other windows would repeat these.
            parallel = rank.trial.devices > 1
            self.controlled = [
                name for name in CONTROLLED if parallel or WINDOW_KINDS[name].sync == "gradients"
            ]
        if rank.launch.is_emulated:
            # Its one rank waits for no other in lockstep either.
            self.controlled = [name for name in self.controlled if name != "free"]
        self._rounds = Rounds(rank, driver, self.controlled)
        self._run_queue = RunQueue(rank.out.write)
        # A script is not replayed before its real window, whose figure a failure would cost.
        self._checks_drift = (
            bool(self.controlled) and driver.owns_loop and rank.trial.task != "reference"
        )

    @property
    def free_is_void(self) -> bool:
        return self._rounds.free_is_void

    def __iter__(self) -> Iterator[Spec]:
        return (each for each in self._specs() if each.steps != 0)

    def _specs(self) -> Iterator[Spec]:
        if self._rank.trial.task == "reference" and self._driver.owns_loop:
            steps = yield from self._fill_cache()
        elif self._request.epochs or self.goal:
            steps = yield from self._epochs()
        else:
            steps = yield from self._timed_window()
        self._driver.clock.restart()
        step_s = self._step_s() if self.controlled else 0.0
        self._driver.end_reading()
        if self.controlled:
            yield from self._rounds.specs(steps, step_s)

    def _fill_cache(self) -> Generator[Spec, None, int]:
        """A reference needs only its cached window, so its batches are read with no training."""
        yield from self._warm_up()
        steps = self._choose_steps(self._step_s(), windows=1, workers=0)
        self._driver.size_cache(steps)
        yield spec("reader", steps, keep=True)
        return steps

    def _timed_window(self) -> Generator[Spec, None, int]:
        driver = self._driver
        yield from self._warm_up()
        step_s, settling = self._step_s(), self._settling_steps()
        # The loader rests during cached steps, so they need settling steps after them.
        drift_steps = 0
        if self._checks_drift and settling:
            drift_steps = pacing.drift_steps(step_s, self._request.steps)
            yield from _drift_check("before", drift_steps, step_s)
        reader_s = 0.0
        if driver.workers and settling > driver.steps_to_empty_queue:
            # Set-up has let the prefetch queue fill, which would flatter a slow reader.
            reader_s = driver.empty_queue()
        windows = 1 + len(self.controlled)
        steps = self._choose_steps(max(step_s, reader_s), windows, driver.workers)
        if reader_s > step_s / 2 and self._request.warmup is None:
            queued = driver.workers * self._request.prefetch
            settling = max(settling, min(steps, _STEPS_PER_QUEUED_BATCH * queued))
        self._rank.out.write(Expect(settling + steps * windows))
        yield from self._real_window(settling, steps)
        if driver.workers and not self._request.steps:
            yield from self._longer_if_saturated(steps)
        self._end_real_window()
        if drift_steps:
            yield from _drift_check("after", drift_steps, step_s)
        return steps

    def _longer_if_saturated(self, steps: int) -> Iterator[Spec]:
        """Batches that were read ahead flatter a window by a fixed time, which length dilutes."""
        self._driver.clock.restart()
        real = [step for step in self._driver.clock.recent if step.window == "real"]
        own = fmean(step.wall_s for step in real), fmean(step.data_s for step in real)
        walls_s, waits_s, lefts_s = self._gather(*own, self._rank.left_s)
        step_s = max(walls_s)
        if max(waits_s) >= _WAITING_SHARE * step_s:
            spare_s = (
                min(lefts_s) * _USABLE_SHARE - _steps_for(len(self.controlled), steps) * step_s
            )
            more = pacing.saturated_steps(steps, step_s, self._driver.workers, spare_s)
            self._rank.out.write(Expect(more + steps * len(self.controlled)))
            yield spec("real", more, keep=bool(self.controlled))

    def _end_real_window(self) -> None:
        self._driver.clock.restart()
        self._run_queue.record("real")
        for place in places.take():
            self._rank.out.write(place)
        self._rank.out.write(Measured(self._driver.taken["real"]))
        self._driver.clock.restart()

    def _epochs(self) -> Generator[Spec, None, int]:
        """Whole passes, from the first batch of the first. No batch is replayed before the end."""
        taken = self._driver.taken
        yield from self._real_window(self._request.warmup or 0, None)
        if not taken["real"]:
            message = f"The epochs held {taken['warmup']} steps, and none was left to measure."
            raise UsageError(message, "Use more data, a smaller batch or less --warmup.")
        self._end_real_window()
        if not self.controlled:
            return 0
        step_s = self._step_s(last=taken["real"])
        return min(taken["real"], self._choose_steps(step_s, len(self.controlled), workers=0))

    def _real_window(self, settling: int, steps: int | None) -> Iterator[Spec]:
        keep = bool(self.controlled)
        if keep and not self._driver.taken:
            # The cache cannot be sized until one step has shown how large its batches are.
            if settling:
                yield spec("warmup", 1)
                settling -= 1
            else:
                yield spec("real", 1, keep=True)
                steps = None if steps is None else steps - 1
        if keep:
            self._driver.size_cache(
                pacing.MAX_STEPS if steps is None else steps + self._driver.taken["real"]
            )
        self._run_queue.restart()
        self._driver.clock.restart()
        yield spec("warmup", settling)
        # Those of the warm-up are dropped.
        places.take()
        real = spec("real", steps, keep=keep)
        if self.goal:
            yield from until_target(self._rank, self._driver, real)
        else:
            yield real

    def _warm_up(self) -> Iterator[Spec]:
        """All of the warm-up but the settling steps."""
        given = self._request.warmup
        if given == 0 and self._driver.owns_loop:
            return
        # By itself, as a script's loader is not known until it has ended.
        yield spec("warmup", 1, keep=self._checks_drift)
        with self._driver.watching_waits():
            yield from self._until_steady(given)

    def _until_steady(self, given: int | None) -> Iterator[Spec]:
        if given is not None:
            yield spec("warmup", max(0, given - 1 - self._settling_steps()))
            return
        steps = 1
        while True:
            yield spec("warmup", steps)
            *by_step, lefts = self._gather(*self._walls_s(), self._rank.left_s)
            step_s = [max(by_rank) for by_rank in by_step]
            if pacing.warmup_is_over(step_s, min(lefts)):
                break
            steps = 3 if step_s[-1] < _QUICK_STEP_S else 1
        if not pacing.is_steady(step_s):
            self._rank.note("The time budget cut the warm-up short.")

    def _settling_steps(self) -> int:
        """The warm-up's last steps let the workers and the device's queue reach a steady state."""
        one_round, given = max(1, self._driver.workers), self._request.warmup
        to_empty = self._driver.steps_to_empty_queue
        if given is None:
            return to_empty + one_round
        # Two steps go before them where they can, since the first says nothing of the pace.
        room = given - 2 if given > 2 else max(0, given - 1)
        return min(room, to_empty + one_round)

    def _walls_s(self) -> list[float]:
        self._driver.clock.restart()
        return [step.wall_s for step in self._driver.clock.recent]

    def _gather(self, *values: float) -> list[list[float]]:
        """The wait for the other ranks is charged to no step."""
        gathered = self._group.gather(*values)
        self._driver.clock.restart()
        return gathered

    def _step_s(self, last: int = 3) -> float:
        """On the slowest rank, over at least one round of the workers; 0 before any step."""
        walls_s = self._walls_s()
        typical = walls_s[1:][-max(last, self._driver.workers) :] or walls_s or [0.0]
        return max(self._gather(fmean(typical))[0])

    def _choose_steps(self, step_s: float, windows: int, workers: int) -> int:
        """The length of each of the windows to come."""
        left_s = min(self._gather(self._rank.left_s)[0])
        if self._request.steps:
            return self._request.steps
        each_s = left_s * _USABLE_SHARE / _steps_for(windows, 1) - step_s
        # With --warmup 0 no step has been timed, and the fewest that make a window must do.
        steps = pacing.window_steps(step_s or pacing.WINDOW_S, workers, each_s)
        if steps < pacing.enough_steps(step_s):
            self._rank.note("The time budget cut the measured windows short.")
        return steps
