"""Finds how one launch's speed changes over time, in measured steps and in logs alike."""

from dataclasses import dataclass

import numpy as np

from scalebench.analysis.own_costs import local_s
from scalebench.analysis.timing import Timing
from scalebench.records import PHASES

_SLOWDOWN_RATIO = 1.2
_STALL_SHARE = 0.04
# Lower, since a line's mean is far steadier than one step.
_STALL_SHARE_IN_LOGS = 0.02
# Anything briefer is the scheduler's doing as often as the job's.
_NOTICEABLE_S = 0.004


@dataclass(frozen=True)
class Slowdown:
    start: int
    """The index of the first slower stretch."""
    with_epoch: bool
    before_s: float
    after_s: float
    phase: str
    phase_before_s: float
    phase_after_s: float
    rank: int | None
    cost: float


@dataclass(frozen=True)
class Stall:
    each_s: float
    cost: float
    period: int = 0
    phase: str = "data"
    rank: int | None = None


def _is_costly(launch: Timing, lost_s: float) -> bool:
    return lost_s >= (_STALL_SHARE_IN_LOGS if launch.log else _STALL_SHARE) * launch.total_s


def _spike_level(means: np.ndarray) -> float:
    """For means over several steps, which show a stall diluted but have little noise."""
    usual = np.median(means)
    return float(max(1.1 * usual, usual + 6 * np.median(np.abs(means - usual))))


def only_rank(seconds: np.ndarray) -> int | None:
    """The rank that has most of these seconds, if no other comes near."""
    high = np.flatnonzero(seconds >= seconds.max() / 2)
    return int(high[0]) if len(high) == 1 and len(seconds) > 1 else None


def _phase_and_rank(excess: dict[str, np.ndarray], total_s: float) -> tuple[str, int | None]:
    """The phase and rank behind a delay, from each phase's extra seconds by rank.

    Ranks that only wait do so in sync or, for buffers, in forward; so those are tried last.
    """
    order = [p for p in PHASES if p not in ("forward", "sync")] + ["forward", "sync"]
    enough = (phase for phase in order if excess[phase].max() >= total_s / 2)
    phase = next(enough, max(PHASES, key=lambda name: excess[name].max()))
    return phase, None if phase == "sync" else only_rank(excess[phase])


def slowdown(launch: Timing) -> Slowdown | None:
    """The split of the steps into a faster part and a later one that stays slower."""
    starts, workers = launch.epoch_starts, launch.workers
    # Pauses whose cause is known have findings of their own.
    real = launch.by_rank
    wall = launch.step_s - local_s(real).max(axis=0)
    # Nor are checkpoints and single stalls a lasting change.
    wall -= np.maximum(real["checkpoint_s"].max(axis=0), real["stall_s"].min(axis=0))
    if (launch.samples > 0).all() and (launch.log or (np.diff(launch.samples) >= 0).all()):
        # Per sample, as a batch may grow. An epoch's short last batch would look slow that way.
        wall = wall * np.median(launch.samples) / launch.samples
    burst = launch.burst
    # An epoch's first step holds the restart, or lazy set-up, which is no lasting change.
    index = np.setdiff1d(np.arange(len(wall)), [0, *starts])
    shortest = max(3, burst, len(index) // 20)
    if len(index) < 2 * shortest:
        return None
    # One freak step must neither hide a lasting change nor pass for one.
    capped = np.minimum(wall, np.sort(wall[index])[-2 - len(index) // 100])
    sums = np.cumsum(capped[index])
    cuts = np.arange(shortest, len(index) - shortest + 1)
    rise = (sums[-1] - sums[cuts - 1]) / (len(index) - cuts) - sums[cuts - 1] / cuts
    step = int(index[cuts[np.argmax(rise * np.sqrt(cuts * (len(index) - cuts)))]])
    # The prefetch queue hides the first slow batches of an epoch.
    # And among hundreds of single steps, noise moves the split by a few.
    early = burst if launch.is_stretched else max(burst, min(5, len(index) // 100))
    near = [s for s in starts if -early <= step - s <= 2 * burst + 1 and s > index[0]]
    if near:
        step = int(min(near, key=lambda start: abs(start - step)))
    before, after = index[index < step], index[index >= step]
    least_s = _NOTICEABLE_S / np.median(launch.steps)
    if not len(after) or not _stays_slower(capped[before], capped[after], burst, least_s):
        return None
    if near:
        # A burst of batches is paid for in its first step, so whole epochs are the fair measure.
        after = np.arange(step, len(wall)) if workers > 1 else after
    # In the figures, only a step that is far off is left at the cap.
    wall[index] = np.where(wall > 2 * capped, capped, wall)[index]
    before_s, after_s = (np.average(wall[i], weights=launch.steps[i]) for i in (before, after))
    was = {phase: launch.mean_s(phase, before) for phase in PHASES}
    now = {phase: launch.mean_s(phase, after) for phase in PHASES}
    phase, rank = _phase_and_rank({p: now[p] - was[p] for p in PHASES}, after_s - before_s)
    ranks = slice(None) if rank is None else rank
    return Slowdown(
        start=step,
        with_epoch=bool(near),
        before_s=float(before_s),
        after_s=float(after_s),
        phase=phase,
        phase_before_s=float(was[phase][ranks].mean()),
        phase_after_s=float(now[phase][ranks].mean()),
        rank=rank,
        cost=float((after_s - before_s) * launch.steps[after].sum() / (wall @ launch.steps)),
    )


def _stays_slower(before: np.ndarray, after: np.ndarray, burst: int, least_s: float) -> bool:
    """Every part of the later steps is slower than every part of the earlier ones, and by much."""

    def part_means(steps: np.ndarray) -> np.ndarray:
        parts = np.array_split(steps, max(1, min(4, len(steps) // burst)))
        return np.array([part.mean() for part in parts])

    early, late = part_means(before), part_means(after)
    rise = after.mean() - before.mean()
    noise = np.sqrt(early.var() / len(early) + late.var() / len(late))
    return bool(
        after.mean() >= _SLOWDOWN_RATIO * before.mean()
        and rise >= max(least_s, 5 * noise)
        and late.min() > early.max()
    )


def epoch_restart(launch: Timing) -> Stall | None:
    """The wait at the start of an epoch, beyond what the rest of that epoch waits."""
    in_data = _at_epoch_starts(launch, launch.by_rank["data_s"].max(axis=0))
    if launch.log is None:
        each_s, lost_s = in_data
    else:
        # A log may not time the wait for data, or may book a restart elsewhere.
        each_s, lost_s = _at_epoch_starts(launch, launch.step_s)
    if not _is_costly(launch, lost_s) or each_s < 5 * _NOTICEABLE_S:
        return None
    phase = "data" if in_data[1] >= lost_s / 3 else "other"
    return Stall(each_s, lost_s / launch.total_s, phase=phase)


def _at_epoch_starts(launch: Timing, seconds: np.ndarray) -> tuple[float, float]:
    """The extra seconds at the usual start of an epoch, and at all of them."""
    # A slow reader pays for a whole burst in its first step, so compare whole bursts.
    burst, starts = launch.burst, launch.epoch_starts
    excess = []
    for start, epoch in zip([0, *starts], np.split(seconds, starts), strict=True):
        rest = epoch[burst : len(epoch) // burst * burst]
        if len(rest) < (2 if launch.log else 1):
            excess.append(np.nan)
        elif launch.log and epoch[0] <= _spike_level(rest):
            excess.append(0.0)
        else:
            excess.append((epoch[:burst].sum() - burst * rest.mean()) * launch.steps[start])
    first_s, *restarts = excess
    if np.isnan(restarts).all():
        return 0.0, 0.0
    each_s = float(np.nanmedian(restarts))
    # The window may have begun with an epoch too; any wait beyond the usual is lazy set-up.
    return each_s, each_s * len(restarts) + float(min(max(np.nan_to_num(first_s), 0), each_s))


def periodic_stall(launch: Timing) -> Stall | None:
    """Of those whose cause is not known."""
    known_s = local_s(launch.by_rank).max(axis=0)
    # Without sync, a stall shows on the rank and in the step where it happened.
    own = (launch.by_rank["wall_s"] - launch.by_rank["sync_s"]).max(axis=0) - known_s
    usual, length = float(np.quantile(own, 0.4)), int(np.median(launch.steps))
    excess = (own - usual) * launch.steps
    slow = (own > (_spike_level(own) if launch.is_stretched else 1.3 * usual)) & (
        excess > _NOTICEABLE_S
    )
    # Other ranks may wait for a known pause in their next forward pass.
    slow[1:] &= excess[1:] > 1.5 * known_s[:-1]
    spikes = np.setdiff1d(np.flatnonzero(slow), launch.epoch_starts)
    if len(spikes) < 3:
        return None
    # Noise adds small spikes of its own, so the period is read from the large ones.
    large = spikes[excess[spikes] >= np.median(np.sort(excess[spikes])[-3:]) / 2]
    gaps = np.diff(launch.ends[large])
    # A stretch of several steps tells where a stall fell only to within its length.
    slack = length if length > 1 else 0
    lengths, counts = np.unique(gaps, return_counts=True)
    period = float(gaps[np.abs(gaps - lengths[counts.argmax()]) <= slack].mean())
    if period < 2 * length:
        return None
    series = _evenly_spaced(launch, np.flatnonzero(slow), large, period, slack)
    hits = np.intersect1d(series, spikes)
    lost_s = float(excess[hits].sum())
    if len(hits) < 3 or lost_s < 0.7 * excess[spikes].sum() or not _is_costly(launch, lost_s):
        return None
    by_phase = {p: launch.mean_s(p, hits) - launch.mean_s(p, ~slow) for p in PHASES}
    phase, rank = _phase_and_rank(by_phase, lost_s / launch.steps[hits].sum())
    # That is a slow reader, whose workers deliver in bursts.
    if phase == "data" and period <= launch.workers:
        return None
    return Stall(lost_s / len(hits), lost_s / launch.total_s, round(period), phase, rank)


def _evenly_spaced(
    launch: Timing, slow: np.ndarray, large: np.ndarray, period: float, slack: int
) -> np.ndarray:
    """The slow stretches that lie a period from a large one; none, unless most periods have one."""
    # A stall at an epoch's start is not counted, but it does not break the series either.
    marks = launch.ends[np.union1d(large, np.intersect1d(slow, launch.epoch_starts))]

    def is_marked(at: np.ndarray) -> np.ndarray:
        return np.searchsorted(marks, at + slack, "right") > np.searchsorted(marks, at - slack)

    has_next, has_previous = (is_marked(launch.ends[slow] + way * period) for way in (1, -1))
    series, due = slow[has_next | has_previous], launch.ends[-1] // period
    has_three_in_a_row = (has_next & has_previous).any()
    return series if has_three_in_a_row and len(series) >= 0.8 * due else series[:0]
