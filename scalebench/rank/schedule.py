"""The order and the length of a training launch's windows, for workloads and scripts alike.

A driver takes each spec's steps and then asks for the next spec. All ranks do so together, so
the schedule may have them agree between two specs. This module imports no torch.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, Protocol

from scalebench.errors import UsageError
from scalebench.rank import pacing
from scalebench.records import CONTROLLED, WINDOW_KINDS, Expect, Sync, Window

if TYPE_CHECKING:
    from scalebench.rank.clock import Clock
    from scalebench.rank.runtime import Rank

# Kept back for what no step count covers: settling steps, the reader alone and teardown.
_USABLE_SHARE = 0.85
# An agreement between ranks can take 10 ms, so quicker steps than this warm up three at a time.
_QUICK_STEP_S = 0.05


class Spec(NamedTuple):
    """Consecutive steps of one window. Cached batches start from the first in each spec."""

    name: Window
    batches: str
    sync: Sync
    steps: int | None
    """None: until the epochs end."""
    round: int = 0
    keep: bool = False
    """Whether its batches are offered to the cache."""


def spec(name: Window, steps: int | None, round: int = 0, keep: bool = False) -> Spec:
    kind = WINDOW_KINDS[name]
    return Spec(name, kind.batches, kind.sync, steps, round, keep)


class Driver(Protocol):
    owns_loop: bool
    """False for a script, which cannot read without training and shows nothing before a step."""
    workers: int
    steps_to_empty_queue: int
    taken: Counter[Window]

    @property
    def clock(self) -> "Clock": ...

    def empty_queue(self) -> float:
        """Empties the prefetch queue. Returns the reader's seconds per step, or 0 if not timed."""

    def size_cache(self, steps: int) -> None:
        """Makes room for this many steps' batches, or for as many as fit."""

    def end_reading(self) -> None:
        """No more batches will be taken from the reader."""

    def prepare_local_gradients(self) -> bool:
        """Returns whether gradients can be kept local."""


class Schedule:
    def __init__(self, rank: "Rank", driver: Driver) -> None:
        self._rank, self._driver = rank, driver
        self._request, self._group = rank.request, rank.group
        self.controlled: list[Window] = []
        if rank.request.explain or rank.trial.task == "reference":
            # One device has nothing to synchronise, so the other windows would repeat these.
            parallel = rank.trial.devices > 1
            self.controlled = [
                name for name in CONTROLLED if parallel or WINDOW_KINDS[name].sync == "gradients"
            ]
        self.free_is_void = False

    def __iter__(self) -> Iterator[Spec]:
        return (each for each in self._specs() if each.steps != 0)

    def _specs(self) -> Iterator[Spec]:
        if self._rank.trial.task == "reference" and self._driver.owns_loop:
            steps = yield from self._fill_cache()
        elif self._request.epochs:
            steps = yield from self._epochs()
        else:
            steps = yield from self._timed_window()
        self._driver.clock.restart()
        self._driver.end_reading()
        if self.controlled:
            yield from self._controlled_windows(steps)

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
        if driver.workers and settling > driver.steps_to_empty_queue:
            # Set-up has let the prefetch queue fill, which would flatter a slow reader.
            step_s = max(step_s, driver.empty_queue())
        windows = 1 + len(self.controlled)
        steps = self._choose_steps(step_s, windows, driver.workers)
        self._rank.out.write(Expect(settling + steps * windows))
        yield from self._real_window(settling, steps)
        return steps

    def _epochs(self) -> Generator[Spec, None, int]:
        """Whole passes, from the first batch of the first."""
        taken = self._driver.taken
        yield from self._real_window(self._request.warmup or 0, None)
        if not taken["real"]:
            message = f"The epochs held {taken['warmup']} steps, and none was left to measure."
            raise UsageError(message, "Use more data, a smaller batch or less --warmup.")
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
            self._driver.clock.restart()
        yield spec("warmup", settling)
        yield spec("real", steps, keep=keep)

    def _warm_up(self) -> Iterator[Spec]:
        """All of the warm-up but the settling steps."""
        given = self._request.warmup
        if given == 0 and self._driver.owns_loop:
            return
        # By itself, as a script's loader is not known until it has ended.
        yield spec("warmup", 1)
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

    def _controlled_windows(self, steps: int) -> Iterator[Spec]:
        self._rank.out.write(Expect(steps * len(self.controlled)))
        has_local_gradients, can_run_free = False, True
        for name in self.controlled:
            window = spec(name, steps)
            if window.sync != "gradients" and not has_local_gradients:
                has_local_gradients = self._driver.prepare_local_gradients()
                if not has_local_gradients:
                    return
            if window.sync == "nothing" and not can_run_free:
                continue
            issued = yield from self._controlled_window(window)
            if window.sync == "steps":
                can_run_free = self._can_run_free(issued, steps)
            elif window.sync == "nothing" and issued != 0:
                self.free_is_void = True
                self._rank.note("The job ran collectives of its own, so its ranks were not free.")

    def _controlled_window(self, window: Spec) -> Generator[Spec, None, int | None]:
        """Returns how many collectives its steps issued, if the backend counts them."""
        clock, between = self._driver.clock, window._replace(name="between", steps=1)
        self._gather(0)
        # One step settles the change: the first unsynchronised forward still broadcasts buffers.
        yield between
        before = self._group.collectives()
        yield window
        after = self._group.collectives()
        if window.sync == "nothing":
            # A rank that rested would give the slower ones its cores, memory bus and power.
            ended = clock.recorded + clock.unrecorded
            for _ in self._group.equal_turns_until_all_done(lambda: clock.recorded >= ended):
                yield between
        clock.restart()
        return None if before is None or after is None else after - before

    def _can_run_free(self, issued: int | None, steps: int) -> bool:
        """Judged from steps that each issued one collective of ours. A rare one may miss `free`."""
        if issued is None:
            self._rank.note("Collectives cannot be counted here, so the ranks were not run free.")
            return False
        if self._group.most(issued - steps) >= steps:
            self._rank.note("The job runs collectives of its own, so its ranks cannot run free.")
            return False
        return True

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
        each_s = left_s * _USABLE_SHARE / windows - step_s
        # With --warmup 0 no step has been timed, and the fewest that make a window must do.
        steps = pacing.window_steps(step_s or pacing.WINDOW_S, workers, each_s)
        if steps < pacing.MIN_STEPS:
            self._rank.note(
                f"The time budget left fewer than {pacing.MIN_STEPS} steps to a window."
            )
        return steps
