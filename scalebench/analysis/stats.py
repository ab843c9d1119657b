"""Intervals over launches or rounds. Neighbouring steps are correlated, so they give none."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from scalebench.results import Interval


def mean(values: Iterable[float | None]) -> float | None:
    """Of the values that are known."""
    known = [value for value in values if value is not None]
    return float(sum(known) / len(known)) if known else None


def largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def interval(estimate: float, groups: Sequence[np.ndarray]) -> Interval | None:
    """Welch's 95% interval for an estimate that moves as the sum of the groups' means.

    Each group holds one value per launch, and groups are independent of each other.
    """
    if any(len(group) < 2 for group in groups):
        return None
    variances = [float(np.var(group, ddof=1)) / len(group) for group in groups]
    total = sum(variances)
    if total < 1e-30:
        return estimate, estimate
    shares = ((v / total) ** 2 / (len(g) - 1) for v, g in zip(variances, groups, strict=True))
    half = _t_quantile(1 / sum(shares)) * math.sqrt(total)
    return estimate - half, estimate + half


def _t_quantile(degrees: float) -> float:
    # On use: scipy is slow to import, and many commands never need it.
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def two_stage_margin(values: np.ndarray, first_stage: int) -> float | None:
    """Half of a 95% interval for the mean, where the first values' spread chose their number.

    Stein's interval takes its spread and its degrees of freedom from the first stage alone, which
    keeps it exact. Noise may begin later, so the usual interval stands if it is the wider.
    """
    margins = [
        _t_quantile(count - 1) * float(np.std(values[:count], ddof=1)) / math.sqrt(len(values))
        for count in {first_stage, len(values)}
        if count > 1
    ]
    return max(margins, default=None)


def is_too_wide(value: float, interval: Interval | None) -> bool:
    """Whether the interval of a rate or a ratio leaves it open by more than a factor of two."""
    return interval is not None and interval[1] > 2 * value


def ratio_interval(estimate: float, groups: Sequence[np.ndarray]) -> Interval | None:
    """For a rate, or a ratio of the groups' means. On a log scale it cannot reach below zero."""
    logs = interval(0.0, [group / group.mean() for group in groups])
    return logs and (estimate * math.exp(logs[0]), estimate * math.exp(logs[1]))
