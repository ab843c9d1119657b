"""Intervals over whole launches. Steps within one launch share its luck, so they give none."""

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
    # On use: scipy is slow to import, and a single launch never needs it.
    from scipy.special import stdtrit

    half = float(stdtrit(1 / sum(shares), 0.975)) * math.sqrt(total)
    return estimate - half, estimate + half


def ratio_interval(estimate: float, groups: Sequence[np.ndarray]) -> Interval | None:
    """For a rate, or a ratio of the groups' means. On a log scale it cannot reach below zero."""
    logs = interval(0.0, [group / group.mean() for group in groups])
    return logs and (estimate * math.exp(logs[0]), estimate * math.exp(logs[1]))
