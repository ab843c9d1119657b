"""Adds to an emulated launch's steps, as it is read, the time that only other ranks would cause.

That is the wait for the slowest of them, and on accelerators the allowance.
"""

import math
from typing import NamedTuple

import numpy as np

from scalebench.link_model import allowance
from scalebench.records import WINDOWS

_WAITS = ("data_s", "transfer_s", "sync_s", "validation_s", "gc_s", "compile_s")
# A step stalled if it lies this many interquartile ranges above the upper quartile.
_FAR = 3.0
# Fewer stalls than this are the machine's hiccups or one rank's chores, as far as can be told.
_FEWEST_STALLS = 3
# Neighbouring steps this alike, by von Neumann's ratio, follow a trend that all ranks share.
_TREND = 0.5


class Added(NamedTuple):
    """Seconds per step."""

    lag_s: float = 0.0
    """The wait for the slowest rank. It is a part of `sync_s`."""
    most_lag_s: float = 0.0
    allowance_s: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """As fitted, at the least and at the most. It is a part of `backward_s`."""


def expected_longest(lengths: np.ndarray, draws: int) -> float:
    """The mean of the longest of so many, over all ways to choose them from those given."""
    count, draws = len(lengths), min(draws, len(lengths))
    places = np.arange(count, 1, -1)
    # From the longest down, the chance that it is chosen and no longer one is.
    chances = draws / count * np.cumprod([1.0, *np.maximum(0, (places - draws) / (places - 1))])
    return float(chances @ np.sort(lengths)[::-1])


def _ranks_own(work_s: np.ndarray) -> np.ndarray:
    """Without the stalls that ranks would have in the same step, such as logging every tenth."""
    low, high = np.quantile(work_s, (0.25, 0.75))
    is_stall = work_s > high + _FAR * (high - low)
    # The small ones among them are noise, which would hide the rhythm of the large.
    large = np.flatnonzero(is_stall & (work_s > (high + work_s.max()) / 2))
    is_shared = len(large) < _FEWEST_STALLS or len(set(np.diff(large))) == 1
    return work_s[~is_stall] if is_shared else work_s


def lag_and_most(work_s: np.ndarray, ranks: int) -> tuple[float, float]:
    """How much longer the slowest of these ranks' steps is than the mean one."""
    own = _ranks_own(work_s)
    lag_s = expected_longest(own, ranks) - own.mean()
    if own.var() and (ratio := np.mean(np.diff(own) ** 2) / (2 * own.var())) < _TREND:
        lag_s *= math.sqrt(ratio)
    # More ranks than steps may meet a longer one than was seen: each doubling adds as the last did.
    count = len(work_s)
    doubling_s = work_s.max() - expected_longest(work_s, max(1, count // 2))
    beyond_s = doubling_s * math.log2(max(1, ranks / count))
    most_s = expected_longest(work_s, ranks) - work_s.mean() + beyond_s
    return max(0.0, float(lag_s)), max(0.0, float(lag_s), float(most_s))


def add_other_ranks(
    steps: np.ndarray, ranks: int, on_accelerator: bool, has_workers: bool
) -> Added:
    """Changes the steps. Their `end_s` stays, as it ties them to the telemetry."""
    is_real = steps["window"] == WINDOWS.index("real")
    real = steps[is_real]
    if not len(real):
        return Added()
    work_s = real["wall_s"] - sum(real[name] for name in _WAITS)
    lag_s, most_lag_s = lag_and_most(work_s, ranks)
    shares = allowance(ranks)[:3] if on_accelerator else (0.0, 0.0, 0.0)
    fitted_s, least_s, most_s = (float(share * work_s.mean()) for share in shares)

    lags_s = np.full(len(steps), lag_s)
    # The quicker a step, the longer it waits.
    if (shortfall_s := np.maximum(0, work_s.mean() + lag_s - work_s)).any():
        lags_s[is_real] = lag_s * shortfall_s / shortfall_s.mean()
    steps["sync_s"] += lags_s
    steps["backward_s"] += fitted_s
    steps["wall_s"] += lags_s + fitted_s
    # Workers read on meanwhile, which shortens every wait for them but that at an epoch's start.
    waits_s = np.where(np.diff(real["epoch"], prepend=real["epoch"][0]), 0, real["data_s"])
    if has_workers and waits_s.any():
        spared_s = waits_s * min(1.0, (lag_s + fitted_s) / waits_s.mean())
        steps["data_s"][is_real] -= spared_s
        steps["wall_s"][is_real] -= spared_s
    return Added(lag_s, most_lag_s, (fitted_s, least_s, most_s))
