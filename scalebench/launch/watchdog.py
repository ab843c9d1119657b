"""Follows a launch's records, and knows when a rank or a command has been silent for too long."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scalebench.records import (
    WINDOWS,
    Alive,
    Exchanged,
    Expect,
    Finished,
    LogRecord,
    Printed,
    Raised,
    RankRecord,
)
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import Follower
from scalebench.store.steps import StepReader

MIN_STALL_S = 60.0
# A script may save a large checkpoint between two steps.
MIN_SCRIPT_STALL_S = 300.0
STALL_STEPS = 10


@dataclass(frozen=True)
class Pace:
    """How a launch is going, as rank 0 sees it."""

    window: str
    fps: float
    left_s: float | None


class _Step(NamedTuple):
    window: str
    samples: float
    wall_s: float


class Watchdog:
    def __init__(
        self, folder: Path, devices: int, request: Request, now_s: float, copies: int = 1
    ) -> None:
        """Each of the `devices` ranks stands for so many `copies`, if the launch is emulated."""
        self._request, self._copies = request, copies
        self._followers = [
            Follower(layout.rank_records(folder, rank), RankRecord) for rank in range(devices)
        ]
        self._steps = [StepReader(layout.rank_steps(folder, rank)) for rank in range(devices)]
        if request.job.kind == "command":
            self._followers = [Follower(folder / layout.LOGGED, LogRecord)]
        # Per rank, since in the free window the others run on while one hangs.
        self.progress_s = [now_s] * devices
        self.finished: set[int] = set()
        self.raised: set[int] = set()
        self.under_way = False
        """Whether the launch has finished its first step."""
        self._began_s = now_s
        self._longest_s = 0.0
        self._first_line_s = 0.0
        self._recent: deque[_Step] = deque(maxlen=32)
        self._steps_left: int | None = None

    def look(self, now_s: float) -> None:
        for rank, reader in enumerate(self._steps):
            if len(steps := reader.new_steps()):
                self._note_steps(rank, steps, now_s)
        for rank, follower in enumerate(self._followers):
            for record in follower.new_records():
                if isinstance(record, Printed):
                    self._note_line(record, now_s)
                elif isinstance(record, Expect) and rank == 0:
                    self._steps_left = record.steps
                elif isinstance(record, Finished):
                    self.finished.add(rank)
                    self.progress_s[rank] = now_s
                elif isinstance(record, Alive):
                    # Often one rank validates while the others wait for it.
                    self.progress_s = [now_s] * len(self.progress_s)
                elif isinstance(record, Exchanged):
                    self.under_way, self.progress_s = True, [now_s] * len(self.progress_s)
                    # The next size is four times as large, and has as many calls.
                    calls = 1 + (self._request.warmup or 1) + (self._request.steps or 0)
                    calls = calls if self._request.job.kind == "collectives" else 2
                    self._longest_s = max(self._longest_s, calls * record.time_s)
                elif isinstance(record, Raised):
                    self.raised.add(rank)

    def _note_line(self, line: Printed, now_s: float) -> None:
        if self.under_way:
            self._longest_s = max(self._longest_s, now_s - self.progress_s[0])
        # A line stands for many steps. Until a second one comes, their time is estimated.
        self._first_line_s = (line.step_s or 0) * min(line.step or 1, 100)
        self.under_way, self.progress_s = True, [now_s]

    def _note_steps(self, rank: int, steps: np.ndarray, now_s: float) -> None:
        if not self.under_way:
            self.under_way = True
            self.progress_s = [now_s] * len(self.progress_s)
        self.progress_s[rank] = now_s
        # `now_s` leaves pauses out, and a step's own time does not.
        longest_s = min(float(steps["wall_s"].max()), now_s - self._began_s)
        self._longest_s = max(self._longest_s, longest_s)
        if rank > 0:
            return
        for number, samples, wall_s in steps[["window", "samples", "wall_s"]].tolist():
            step = _Step(WINDOWS[number], samples, wall_s)
            if step.window == "between":
                continue
            if self._recent and self._recent[-1].window != step.window:
                self._recent.clear()
            self._recent.append(step)
            if self._steps_left and step.window != "reader":
                self._steps_left -= 1

    @property
    def limit_s(self) -> float:
        if not self.under_way:
            return self._request.start_timeout
        is_users_loop = self._request.job.kind in ("script", "command")
        least_s = MIN_SCRIPT_STALL_S if is_users_loop else MIN_STALL_S
        # The longest step includes the first, so a model that recompiles is given time to.
        longest_s = self._longest_s or self._first_line_s
        return self._request.stall_timeout or max(least_s, STALL_STEPS * longest_s)

    def overdue(self, now_s: float, alive: set[int]) -> bool:
        return any(now_s - self.progress_s[rank] > self.limit_s for rank in alive)

    def pace(self) -> Pace | None:
        wall_s = sum(step.wall_s for step in self._recent)
        if not wall_s:
            return None
        window = self._recent[-1].window
        fps = sum(step.samples for step in self._recent) * len(self._followers) / wall_s
        fps *= self._copies
        if self._steps_left is None or window == "reader":
            return Pace(window, fps, None)
        return Pace(window, fps, self._steps_left * wall_s / len(self._recent))
