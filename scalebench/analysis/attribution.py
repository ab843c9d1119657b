"""Splits lost linearity into its causes, and says which of them can be told from zero.

A cost is device-seconds per sample: linearity is the baseline's cost over this size's. Each
controlled window lowers the cost by one more level. A cause is the gap between two levels, less the
same gap at the baseline. Working per sample makes one formula serve both batch modes and any
baseline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scalebench.analysis import stats
from scalebench.analysis.levels import ON_ONE_DEVICE, Levels, steps_of
from scalebench.records import CONTROLLED, Window
from scalebench.results.base import Interval
from scalebench.results.sweep import CAUSES, OTHER_WORK, UNSEPARATED
from scalebench.store.reading import TrialData

LEVELS = ("real", "fed", *CONTROLLED, "solo", "nothing")
"""`solo` is one device alone at this size's batch."""
_GAPS = (CAUSES[0], OTHER_WORK, *CAUSES[1:])
"""Cause i lies between levels i and i + 1."""
SMALLEST_SHARE = 0.01
SMALLEST_WITHOUT_INTERVAL = 0.10
# The spread of two launches says next to nothing, so their rounds give the interval.
_ENOUGH_LAUNCHES = 3


def cost(data: TrialData, window: Window) -> float | None:
    steps = steps_of(data, window)
    return steps.per_sample(steps.seconds) if steps else None


def costs(launches: Sequence[TrialData], window: Window) -> np.ndarray | None:
    """One per launch, or None unless every launch has the window."""
    found = [cost(launch, window) for launch in launches]
    return None if not found or None in found else np.array(found)


@dataclass(frozen=True)
class Term:
    """The gap between two levels in some launches, added to a share or taken from it."""

    launches: Sequence[Levels]
    upper: str
    lower: str = "nothing"
    sign: int = 1

    def __neg__(self) -> "Term":
        return Term(self.launches, self.upper, self.lower, -self.sign)

    @property
    def values(self) -> np.ndarray:
        gaps = [each.costs[self.upper] - each.costs[self.lower] for each in self.launches]
        return self.sign * np.array(gaps)

    def noise(self) -> float | None:
        """From the launches' own rounds. It reaches as far as any launch's interval does."""
        margins = [each.noise(self.upper, self.lower) for each in self.launches]
        if None in margins:
            return None
        return float(np.max(np.abs(self.values - self.values.mean()) + np.array(margins)))

    def bias(self) -> np.ndarray:
        """How much too high it may be, and how much too low, in ways that no spread shows."""
        high, low = np.mean([self._bias_in(each) for each in self.launches], axis=0)
        return np.array((high, low) if self.sign > 0 else (low, high))

    def _bias_in(self, launch: Levels) -> tuple[float, float]:
        if self.upper == self.lower:
            return 0.0, 0.0
        high, low = launch.inflation(self.upper), launch.inflation(self.lower)
        # Workers can slow a step in ways that no timer shows, which only repetition bears out.
        is_repeated = launch.workers > 0 and len(self.launches) >= _ENOUGH_LAUNCHES
        if self.lower == "fed" and not is_repeated:
            unwitnessed = launch.unwitnessed()
            return max(high, unwitnessed), max(low, -unwitnessed)
        return high, low


@dataclass(frozen=True)
class WindowCosts:
    """A size's launches, and those of one device alone at its batch."""

    launches: Sequence[Levels]
    solos: Sequence[Levels]

    @classmethod
    def of(
        cls, launches: Sequence[TrialData], references: Sequence[TrialData], cores: float
    ) -> "WindowCosts":
        own = [Levels(launch, cores) for launch in launches]
        alone = launches[0].trial.devices == 1
        return cls(own, own if alone else [Levels(launch, cores) for launch in references])

    def has(self, level: str) -> bool:
        launches = self.launches
        if level == "solo":
            launches, level = self.solos, ON_ONE_DEVICE[-1]
        return bool(launches) and all(level in launch.costs for launch in launches)

    def mean(self, level: str) -> float:
        return float(sum(term.values.mean() for term in self.gap(level, "nothing")))

    def gap(self, upper: str, lower: str) -> list[Term]:
        """upper - lower, as independent terms; the first is from the size's own launches."""
        solo = Term(self.solos, ON_ONE_DEVICE[-1])
        if "solo" not in (upper, lower):
            return [Term(self.launches, upper, lower)]
        if self.solos is self.launches:
            return [solo if upper == "solo" else Term(self.launches, "nothing")]
        if upper == "solo":
            return [Term(self.launches, "nothing"), solo]
        return [Term(self.launches, upper), -solo]

    def reader_share(self) -> "Share | None":
        """Of this size's own step, whatever the baseline loses."""
        return share_of(self.gap("real", "fed")) if self.has("fed") else None

    @property
    def disturbance(self) -> float:
        """The share of the real window that may be due to other load, in the worst launch."""
        return max(launch.inflation("real") / launch.costs["real"] for launch in self.launches)


class Share(NamedTuple):
    value: float
    interval: Interval | None
    bounds: Interval
    """The interval; or what bias alone allows, where the noise is not known."""

    @property
    def is_resolved(self) -> bool:
        low, high = self.bounds
        if self.interval is None:
            return low >= SMALLEST_WITHOUT_INTERVAL
        return abs(self.value) >= SMALLEST_SHARE and (low > 0 or high < 0)


def share_of(terms: Sequence[Term]) -> Share:
    """The terms' sum, over the real cost of the first one's launches."""
    real = Term(terms[0].launches, "real")
    whole = float(real.values.mean())
    value = float(sum(term.values.mean() for term in terms)) / whole
    has_rounds = all(launch.has_rounds for term in terms for launch in term.launches)
    if has_rounds and min(len(term.launches) for term in terms) < _ENOUGH_LAUNCHES:
        noise = _noise_within_launches(terms, real, value)
    else:
        groups = [term.values for term in terms]
        # The divisor is measured in the same launches, so its error goes with theirs.
        groups[0] = groups[0] - value * real.values
        noise = (spread := stats.interval(0.0, groups)) and spread[1]
    too_high, too_low = np.sum([term.bias() for term in terms], axis=0)
    margin = (noise or 0.0) / whole
    low, high = value - margin - too_high / whole, value + margin + too_low / whole
    # Other load that slowed the real window made every share look smaller.
    quiet = max(0.1, 1 - real.bias()[0] / whole)
    bounds = float(min(low, low / quiet)), float(max(high, high / quiet))
    if noise is None:
        return Share(value, None, bounds)
    return Share(value, bounds if has_rounds else (value - margin, value + margin), bounds)


def _noise_within_launches(terms: Sequence[Term], real: Term, value: float) -> float | None:
    margins = [term.noise() for term in terms if term.upper != term.lower]
    known = [margin for margin in margins if margin is not None]
    real_noise = real.noise()
    if real_noise is None or len(known) < len(margins):
        return None
    return math.hypot(*known, value * real_noise)


@dataclass(frozen=True)
class Split:
    lost: dict[str, float]
    intervals: dict[str, Interval | None]
    unresolved: tuple[str, ...]
    cost_without: dict[str, float]


def split(size: WindowCosts, baseline: WindowCosts, fixed_global_batch: bool) -> Split | None:
    shared = [name for name in LEVELS if size.has(name) and baseline.has(name)]
    if not fixed_global_batch:
        # The batch is the baseline's, so `solo` is the same at both sizes and cancels.
        shared = [name for name in shared if name != "solo"]
    if "cached" not in shared:
        return None
    if size is baseline:
        return Split(dict.fromkeys(CAUSES, 0.0), dict.fromkeys(CAUSES), (), {})
    shares, cost_without = {}, {}
    for upper, lower in pairwise(shared):
        causes = _GAPS[LEVELS.index(upper) : LEVELS.index(lower)]
        causes = tuple(c for c in causes if fixed_global_batch or c != "small_batch")
        name = causes[0] if len(causes) == 1 else UNSEPARATED
        terms = size.gap(upper, lower) + [-term for term in baseline.gap(upper, lower)]
        if name == OTHER_WORK and not any(term.values.any() for term in terms):
            continue
        shares[name] = share_of(terms)
        # The last level that can be reached is the baseline's own, on cached batches.
        cost_without[name] = baseline.mean(upper) if lower == "nothing" else size.mean(lower)
    lost = dict.fromkeys(CAUSES, 0.0) | {name: share.value for name, share in shares.items()}
    intervals = dict.fromkeys(CAUSES) | {name: share.interval for name, share in shares.items()}
    # With no interval, a negative share is the only sign of how large the noise is.
    noise = -min(lost.values())
    is_alike = all(launch.has_like_steps for launch in (*size.launches, *baseline.launches))
    unresolved = tuple(
        name
        for name, share in shares.items()
        if not (is_alike and share.is_resolved)
        or (share.interval is None and share.value <= 2 * noise)
    )
    return Split(lost, intervals, unresolved, cost_without)
