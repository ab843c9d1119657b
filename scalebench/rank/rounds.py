"""The controlled windows, as short rounds in rotating order on the same batches.

Whatever changes the machine's speed slowly then cancels within a round, and the spread between
rounds shows what is left.
"""

import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from statistics import fmean
from typing import TYPE_CHECKING

from scalebench.rank import pacing
from scalebench.rank.run_queue import RunQueue
from scalebench.rank.specs import Driver, Spec, spec
from scalebench.records import WINDOW_KINDS, Expect, Sync, Window

if TYPE_CHECKING:
    from scalebench.rank.runtime import Rank


class Rounds:
    def __init__(self, rank: "Rank", driver: Driver, windows: list[Window]) -> None:
        self._rank, self._group, self._driver = rank, rank.group, driver
        self._windows = list(windows)
        self._run_queue = RunQueue(rank.out.write)
        self._means_s: dict[Window, list[float]] = defaultdict(list)
        self._last_sync: Sync = "gradients"
        self._steps_are_long = self._has_local_gradients = False
        self.free_is_void = False

    def specs(self, steps: int, step_s: float) -> Iterator[Spec]:
        """`steps` is the length of the real window, and `step_s` about that of its steps."""
        self._steps_are_long = step_s >= pacing.LONG_STEP_S
        if self._rank.request.steps:
            yield from self._rounds(pacing.given_rounds(steps))
            return
        lengths, began_s = pacing.first_rounds(steps, step_s, len(self._windows)), time.monotonic()
        yield from self._rounds(lengths)
        more = self._second_stage(len(lengths), time.monotonic() - began_s)
        yield from self._rounds(lengths + lengths[:1] * more, done=len(lengths))

    def _second_stage(self, done: int, spent_s: float) -> int:
        own = [mean_s for name in self._windows for mean_s in self._means_s[name]]
        *by_round, spents_s, lefts_s = self._group.gather(*own, spent_s, self._rank.left_s)
        self._driver.clock.restart()
        means_s = [fmean(by_rank) for by_rank in by_round]
        by_window = [means_s[start : start + done] for start in range(0, len(means_s), done)]
        return pacing.more_rounds(by_window, max(spents_s), min(lefts_s) / 2)

    def _rounds(self, lengths: list[int], done: int = 0) -> Iterator[Spec]:
        self._rank.out.write(Expect(sum(lengths[done:]) * len(self._windows)))
        for round in range(done, len(lengths)):
            turn = round % len(self._windows)
            for name in self._windows[turn:] + self._windows[:turn]:
                window = spec(name, lengths[round], round=round, first=sum(lengths[:round]))
                if self._can_run(window):
                    issued = yield from self._window(window)
                    self._judge_collectives(window, issued)

    def _can_run(self, window: Spec) -> bool:
        is_local = window.sync != "gradients"
        if is_local and window.name in self._windows and not self._has_local_gradients:
            self._has_local_gradients = self._driver.prepare_local_gradients()
            if not self._has_local_gradients:
                self._drop("steps", "nothing")
        return window.name in self._windows

    def _drop(self, *syncs: Sync) -> None:
        self._windows = [name for name in self._windows if WINDOW_KINDS[name].sync not in syncs]

    def _needs_settling(self, window: Spec) -> bool:
        # DDP broadcasts buffers in the forward after an exchange, so a switch lags by one step.
        switches = (window.sync == "gradients") != (self._last_sync == "gradients")
        return switches or not self._steps_are_long

    def _window(self, window: Spec) -> Generator[Spec, None, int | None]:
        """Returns how many collectives its steps issued, if the backend counts them."""
        clock, between = self._driver.clock, window._replace(name="between", steps=1)
        self._group.gather(0)
        self._run_queue.restart()
        clock.restart()
        if self._needs_settling(window):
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
        self._run_queue.record(window.name)
        own = [s for s in clock.recent if (s.window, s.round) == (window.name, window.round)]
        # A rank far quicker than the slowest may have pushed its own steps out of `recent`.
        self._means_s[window.name].append(fmean(s.wall_s for s in own or clock.recent))
        self._last_sync = window.sync
        return None if before is None or after is None else after - before

    def _judge_collectives(self, window: Spec, issued: int | None) -> None:
        """Ranks can run free only if the job has no collectives of its own."""
        steps, note = window.steps or 0, self._rank.note
        if window.sync == "steps" and window.round == 0 and "free" in self._windows:
            # Each of these steps issued one collective of ours. A rare one may miss `free`.
            if issued is None:
                note("Collectives cannot be counted here, so the ranks were not run free.")
                self._drop("nothing")
            elif self._group.most(issued - steps) >= steps:
                note("The job runs collectives of its own, so its ranks cannot run free.")
                self._drop("nothing")
        elif window.sync == "nothing" and self._group.most(issued != 0):
            note("The job ran collectives of its own, so its ranks were not free.")
            self.free_is_void = True
            self._drop("nothing")
