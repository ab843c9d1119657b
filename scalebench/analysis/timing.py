"""One launch's measured time as stretches of steps, whoever timed them.

A step that our ranks timed is a stretch of one step, and a log's line is a stretch of several.
Figures and detectors are written once, against this.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalebench.analysis.logs.stretches import Stretches
from scalebench.analysis.pauses import unpaused_log
from scalebench.records import PHASES
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData
from scalebench.store.steps import STEP_DTYPE


@dataclass(frozen=True)
class Timing:
    data: TrialData
    by_rank: np.ndarray
    """Means per step, indexed by rank and then by stretch. A log has one row for all its ranks."""
    steps: np.ndarray
    """How many steps each stretch covers."""
    ends: np.ndarray
    """How many steps had passed when each ended, with those that no stretch covers."""
    phases: tuple[str, ...]
    """Those that were timed. A log's `other` is all but the wait for data."""
    global_batch: int | None
    warmup_steps: int
    workers: int = 0
    has_seconds: bool = True
    """False for a log of rates alone, whose times are right only in proportion to each other."""
    log: Stretches | None = None

    @cached_property
    def step_s(self) -> np.ndarray:
        return self.by_rank["wall_s"].mean(axis=0)

    @cached_property
    def samples(self) -> np.ndarray:
        """Per step, on all devices. Unknown is NaN."""
        return self.by_rank["samples"].sum(axis=0) * self.data.copies

    @property
    def total_s(self) -> float:
        return float(self.step_s @ self.steps)

    @property
    def is_stretched(self) -> bool:
        """Whether it holds means over several steps, as a log or a long watched run does."""
        return self.log is not None or bool(self.steps.max() > 1)

    @property
    def burst(self) -> int:
        """How many stretches it takes for each of the loader's workers to deliver a batch."""
        return max(1, math.ceil(self.workers / np.median(self.steps)))

    @property
    def epoch_starts(self) -> np.ndarray:
        """Where our ranks have more epochs than they can keep, a stretch may hold several."""
        starts = np.flatnonzero(np.diff(self.by_rank["epoch"][0])) + 1
        return starts if self.log else starts[self.steps[starts] == 1]

    def fps(self, part: np.ndarray | slice = slice(None)) -> float | None:
        """Samples over time: a mean of the rates would be too high."""
        steps = np.where(np.isnan(self.samples[part]), 0, self.steps[part])
        seconds = self.step_s[part] @ steps
        return float(np.nansum(self.samples[part] * steps) / seconds) if seconds else None

    def mean_s(self, name: str, part: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each rank's seconds per step in a phase, or in `wall`."""
        return np.average(self.by_rank[f"{name}_s"][:, part], axis=1, weights=self.steps[part])


def timing_of(data: TrialData, request: Request) -> Timing:
    """The launch must have succeeded, so that it has at least one stretch."""
    if request.job.is_logged:
        return _of_log(data, unpaused_log(data, request))
    real, built = data.window("real"), data.built
    # The commonest batch, and of equally common ones the largest: an epoch's last may be short.
    samples = real["samples"].sum(axis=0).round() * data.copies
    batches, counts = np.unique(samples, return_counts=True)
    return Timing(
        data=data,
        by_rank=real,
        steps=real["steps"][0],
        ends=np.cumsum(real["steps"][0]).astype(int),
        phases=PHASES,
        global_batch=None if np.isnan(samples).any() else int(batches[counts == counts.max()][-1]),
        warmup_steps=int(data.ranks[0].window("warmup")["steps"].sum()),
        workers=built.loader.workers if built else 0,
    )


def _of_log(data: TrialData, log: Stretches) -> Timing:
    rows = log.measured
    has_seconds = not np.isnan(rows["step_s"]).all()
    own = np.zeros(len(rows), STEP_DTYPE)
    own["epoch"] = np.nan_to_num(rows["epoch"])
    # With no times, the usual step counts as a second, far above the detectors' noise floors.
    own["wall_s"] = rows["pace"] if has_seconds else rows["pace"] / np.median(rows["pace"])
    own["samples"] = rows["fps"] * own["wall_s"]
    told = rows[~np.isnan(rows["data_s"] + rows["step_s"])]
    if len(told):
        # A line that omits the wait gets the other lines' share, which leaves that share as it is.
        share = (told["data_s"] @ told["steps"]) / (told["step_s"] @ told["steps"])
        own["data_s"] = np.where(np.isnan(rows["data_s"]), share * own["wall_s"], rows["data_s"])
    own["other_s"] = own["wall_s"] - own["data_s"]
    return Timing(
        data=data,
        by_rank=own[np.newaxis],
        steps=rows["steps"],
        ends=np.cumsum(rows["passed"]),
        phases=("data", "other") if len(told) else (),
        global_batch=round(log.global_batch) if log.global_batch else None,
        warmup_steps=int(log.warmup["passed"].sum()),
        has_seconds=has_seconds,
        log=log,
    )
