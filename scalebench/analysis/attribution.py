"""Splits lost linearity into its causes.

A cost is device-seconds per sample: linearity is the baseline's cost over this size's. Each
controlled window lowers the cost by one more level. A cause is the gap between two levels, less the
same gap at the baseline. Working per sample makes one formula serve both batch modes and any
baseline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scalebench.analysis import stats
from scalebench.records import CONTROLLED, WINDOW_KINDS, Finished, Window
from scalebench.results import CAUSES, UNSEPARATED, Interval
from scalebench.store.reading import TrialData

LEVELS = ("real", *CONTROLLED, "solo", "nothing")
"""`solo` is one device alone at this size's batch. Cause i lies between levels i and i + 1."""
# One device shares nothing, so it runs only these; the last stands for the rest.
_ON_ONE_DEVICE = [name for name in CONTROLLED if WINDOW_KINDS[name].sync == "gradients"]


def cost(data: TrialData, window: Window) -> float | None:
    if data.trial.devices == 1 and WINDOW_KINDS[window].sync != "gradients":
        window = _ON_ONE_DEVICE[-1]
    sync = WINDOW_KINDS[window].sync
    steps = data.window(window)
    if not steps.size:
        return None
    if sync == "nothing":
        if any(done.free_is_void for rank in data.ranks for done in rank.all(Finished)):
            return None
        by_rank = np.sort(steps["wall_s"].sum(axis=1))
        median_s = by_rank[(len(by_rank) - 1) // 2]
        return float(median_s * len(by_rank) / steps["samples"].sum())
    wall_s = steps["wall_s"]
    if sync == "steps":
        # The collective that holds the ranks has a latency, which is communication and no
        # straggler's fault. The last rank to arrive waits for nothing else, so it measures that.
        wall_s = wall_s - steps["sync_s"].min(axis=0)
    return float(wall_s.sum() / steps["samples"].sum())


def costs(launches: Sequence[TrialData], window: Window) -> np.ndarray | None:
    """One per launch, or None unless every launch has the window."""
    found = [cost(launch, window) for launch in launches]
    return None if not found or None in found else np.array(found)


@dataclass(frozen=True)
class WindowCosts:
    """Each level's cost per launch. `solo` has launches of its own, unless `solo_shared`."""

    levels: dict[str, np.ndarray]
    solo_shared: bool

    @classmethod
    def of(cls, launches: Sequence[TrialData], references: Sequence[TrialData]) -> "WindowCosts":
        found = {name: costs(launches, name) for name in ("real", *CONTROLLED)}
        alone = launches[0].trial.devices == 1
        found["solo"] = costs(launches if alone else references, _ON_ONE_DEVICE[-1])
        found["nothing"] = np.zeros(len(launches))
        return cls({name: level for name, level in found.items() if level is not None}, alone)

    def gap(self, upper: str, lower: str) -> list[np.ndarray]:
        """upper - lower, as independent groups whose means add up; the first is the launches'."""
        own, other = self.levels["nothing"], []
        for name, sign in ((upper, 1), (lower, -1)):
            if name == "solo" and not self.solo_shared:
                other.append(sign * self.levels[name])
            else:
                own = own + sign * self.levels[name]
        return [own, *other]


@dataclass(frozen=True)
class Split:
    lost: dict[str, float]
    intervals: dict[str, Interval | None]
    cost_without: dict[str, float]


def split(size: WindowCosts, baseline: WindowCosts, fixed_global_batch: bool) -> Split | None:
    shared = [name for name in LEVELS if name in size.levels and name in baseline.levels]
    if not fixed_global_batch:
        # The batch is the baseline's, so `solo` is the same at both sizes and cancels.
        shared = [name for name in shared if name != "solo"]
    if "cached" not in shared:
        return None
    if size is baseline:
        return Split(dict.fromkeys(CAUSES, 0.0), dict.fromkeys(CAUSES), {})
    real = size.levels["real"]
    lost = dict.fromkeys(CAUSES, 0.0)
    intervals: dict[str, Interval | None] = dict.fromkeys(CAUSES)
    cost_without = {}
    for upper, lower in pairwise(shared):
        causes = CAUSES[LEVELS.index(upper) : LEVELS.index(lower)]
        causes = tuple(c for c in causes if fixed_global_batch or c != "small_batch")
        name = causes[0] if len(causes) == 1 else UNSEPARATED
        groups = size.gap(upper, lower) + [-group for group in baseline.gap(upper, lower)]
        share = float(sum(group.mean() for group in groups) / real.mean())
        # The divisor is measured in the same launches, so its error goes with theirs.
        groups[0] = groups[0] - share * real
        lost[name] = lost.get(name, 0.0) + share
        intervals[name] = stats.interval(share, [group / real.mean() for group in groups])
        # The last level that can be reached is the baseline's own, on cached batches.
        reached = baseline.levels[upper] if lower == "nothing" else size.levels[lower]
        cost_without[name] = float(reached.mean())
    return Split(lost, intervals, cost_without)
