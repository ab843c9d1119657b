"""Finds how one launch's steps change over time. Arrays are indexed by rank, then by step."""

from dataclasses import dataclass

import numpy as np

from scalebench.records import PHASES

SLOWDOWN_RATIO = 1.2
STALL_SHARE = 0.04
# Anything briefer is the scheduler's doing as often as the job's.
_NOTICEABLE_S = 0.004


@dataclass(frozen=True)
class Slowdown:
    step: int
    epoch: int | None
    """Set if it began with an epoch."""
    before_s: float
    after_s: float
    phase: str
    phase_before_s: float
    phase_after_s: float
    rank: int | None
    cost: float


@dataclass(frozen=True)
class Stall:
    count: int
    each_s: float
    cost: float
    period: int = 0
    phase: str = "data"
    rank: int | None = None
    is_gc: bool = False


def epoch_starts(real: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(real["epoch"][0])) + 1


def _blame(excess: dict[str, np.ndarray], total_s: float) -> tuple[str, int | None]:
    """The phase and rank behind a delay, from each phase's extra seconds by rank.

    Ranks that only wait do so in sync or, for buffers, in forward; so those are tried last.
    """
    order = [p for p in PHASES if p not in ("forward", "sync")] + ["forward", "sync"]
    enough = (phase for phase in order if excess[phase].max() >= total_s / 2)
    phase = next(enough, max(PHASES, key=lambda name: excess[name].max()))
    culprits = np.flatnonzero(excess[phase] >= excess[phase].max() / 2)
    alone = len(culprits) == 1 < len(excess[phase]) and phase != "sync"
    return phase, int(culprits[0]) if alone else None


def slowdown(real: np.ndarray, workers: int) -> Slowdown | None:
    """The split of the steps into a faster part and a later one that stays slower."""
    wall = real["wall_s"].mean(axis=0)
    starts = epoch_starts(real)
    burst = max(1, workers)
    # An epoch's first step holds the restart, or lazy set-up, which is no lasting change.
    index = np.setdiff1d(np.arange(len(wall)), [0, *starts])
    shortest = max(3, burst, len(index) // 20)
    if len(index) < 2 * shortest:
        return None
    sums = np.cumsum(wall[index])
    cuts = np.arange(shortest, len(index) - shortest + 1)
    rise = (sums[-1] - sums[cuts - 1]) / (len(index) - cuts) - sums[cuts - 1] / cuts
    step = int(index[cuts[np.argmax(rise * np.sqrt(cuts * (len(index) - cuts)))]])
    # The prefetch queue hides the first slow batches of an epoch.
    near = [s for s in starts if -burst <= step - s <= 2 * burst + 1 and s > index[0]]
    if near:
        step = int(min(near, key=lambda start: abs(start - step)))
    before, after = index[index < step], index[index >= step]
    if not len(after) or not _stays_slower(wall[before], wall[after], burst):
        return None
    if near:
        # A burst of batches is paid for in its first step, so whole epochs are the fair measure.
        after = np.arange(step, len(wall)) if workers > 1 else after
    before_s, after_s = float(wall[before].mean()), float(wall[after].mean())
    was = {p: real[f"{p}_s"][:, before].mean(axis=1) for p in PHASES}
    now = {p: real[f"{p}_s"][:, after].mean(axis=1) for p in PHASES}
    phase, rank = _blame({p: now[p] - was[p] for p in PHASES}, after_s - before_s)
    ranks = slice(None) if rank is None else rank
    return Slowdown(
        step=step + 1,
        epoch=int(real["epoch"][0, step]) if near else None,
        before_s=before_s,
        after_s=after_s,
        phase=phase,
        phase_before_s=float(was[phase][ranks].mean()),
        phase_after_s=float(now[phase][ranks].mean()),
        rank=rank,
        cost=float((after_s - before_s) * len(after) / wall.sum()),
    )


def _stays_slower(before: np.ndarray, after: np.ndarray, burst: int) -> bool:
    """Every part of the later steps is slower than every part of the earlier ones, and by much."""
    early, late = (
        np.array([part.mean() for part in np.array_split(steps, parts)])
        for steps in (before, after)
        for parts in [max(1, min(4, len(steps) // burst))]
    )
    rise = after.mean() - before.mean()
    noise = np.sqrt(early.var() / len(early) + late.var() / len(late))
    return bool(
        after.mean() >= SLOWDOWN_RATIO * before.mean()
        and rise >= max(_NOTICEABLE_S, 5 * noise)
        and late.min() > early.max()
    )


def epoch_restart(real: np.ndarray, workers: int) -> Stall | None:
    """The wait for data at the start of an epoch, beyond what the rest of that epoch waits."""
    wait = real["data_s"].max(axis=0)
    # A slow reader pays for a whole burst in its first step, so compare whole bursts.
    burst = max(1, workers)
    excess = []
    for epoch in np.split(wait, epoch_starts(real)):
        rest = epoch[burst : len(epoch) // burst * burst]
        excess.append(epoch[:burst].sum() - burst * rest.mean() if len(rest) else np.nan)
    first_s, *restarts = excess
    if np.isnan(restarts).all():
        return None
    each_s, count = float(np.nanmedian(restarts)), len(restarts)
    # The window may have begun with an epoch too; any wait beyond the usual is lazy set-up.
    lost_s = each_s * count + min(max(np.nan_to_num(first_s), 0), each_s)
    cost = lost_s / real["wall_s"].mean(axis=0).sum()
    notable = cost >= STALL_SHARE and each_s >= 5 * _NOTICEABLE_S
    return Stall(count, each_s, float(cost)) if notable else None


def periodic_stall(real: np.ndarray, workers: int) -> Stall | None:
    total_s = real["wall_s"].mean(axis=0).sum()
    return _gc_stall(real, total_s) or _regular_stall(real, workers, total_s)


def _gc_stall(real: np.ndarray, total_s: float) -> Stall | None:
    """The collector is timed directly, so its pauses need not be regular."""
    pause = real["gc_s"].max(axis=0)
    steps = np.flatnonzero(pause >= _NOTICEABLE_S)
    cost = float(pause[steps].sum() / total_s)
    if len(steps) < 2 or cost < STALL_SHARE:
        return None
    by_rank = real["gc_s"][:, steps].mean(axis=1)
    culprits = np.flatnonzero(by_rank >= by_rank.max() / 2)
    late = real["gc_s"][:, steps].argmax(axis=0)
    extra = {p: (real[f"{p}_s"][late, steps] - real[f"{p}_s"].min(axis=1)[late]) for p in PHASES}
    return Stall(
        count=len(steps),
        each_s=float(pause[steps].mean()),
        cost=cost,
        period=round(float(np.median(np.diff(steps)))),
        phase=max((p for p in PHASES if p != "sync"), key=lambda p: extra[p].sum()),
        rank=int(culprits[0]) if len(culprits) == 1 < len(real) else None,
        is_gc=True,
    )


def _regular_stall(real: np.ndarray, workers: int, total_s: float) -> Stall | None:
    # Without sync, a stall shows on the rank and in the step where it happened.
    own = (real["wall_s"] - real["sync_s"]).max(axis=0)
    usual = float(np.quantile(own, 0.4))
    excess = own - usual
    slow = excess > max(0.3 * usual, _NOTICEABLE_S)
    excused = np.zeros(len(own), bool)
    excused[epoch_starts(real)] = True
    spikes = np.flatnonzero(slow & ~excused)
    if len(spikes) < 3:
        return None
    # Noise adds small spikes of its own, so the period is read from the large ones.
    large = spikes[excess[spikes] >= np.median(np.sort(excess[spikes])[-3:]) / 2]
    period = int(np.bincount(np.diff(large)).argmax()) if len(large) > 1 else 0
    if period < 2:
        return None
    due = np.arange(np.bincount(large % period).argmax(), len(own), period)
    due = due[~excused[due]]
    hits = due[slow[due]]
    lost_s = excess[hits].sum()
    if len(hits) < max(3, 0.8 * len(due)) or lost_s < 0.7 * excess[spikes].sum():
        return None
    calm = np.flatnonzero(~slow)
    by_phase = {
        p: real[f"{p}_s"][:, hits].mean(axis=1) - real[f"{p}_s"][:, calm].mean(axis=1)
        for p in PHASES
    }
    phase, rank = _blame(by_phase, lost_s / len(hits))
    # That is a slow reader, whose workers deliver in bursts.
    if (phase == "data" and period <= workers) or lost_s < STALL_SHARE * total_s:
        return None
    return Stall(len(hits), float(lost_s / len(hits)), float(lost_s / total_s), period, phase, rank)
