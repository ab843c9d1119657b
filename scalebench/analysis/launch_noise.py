"""How far off a linearity may be where a size has one launch, and so no interval.

Part of it is assumed, so it only keeps a gate from deciding. It is never given as an interval.
"""

import math

import numpy as np

from scalebench.analysis import stats
from scalebench.results import Interval, Point

LAUNCH_LUCK = 0.04
"""How much faster or slower than usual a whole launch is allowed to be. Its steps cannot show."""
# Neighbouring steps are correlated, so the unit is a part of the window and not a step.
_PARTS = 5


def plausible_linearity(linearity: float, point: Point, baseline: Point) -> Interval:
    margin = math.hypot(fps_noise(point), fps_noise(baseline))
    return linearity * math.exp(-margin), linearity * math.exp(margin)


def fps_noise(point: Point) -> float:
    """Of a size's FPS, as a share of it."""
    if point.fps and point.fps_interval:
        return math.log(point.fps_interval[1] / point.fps)
    sample_s = 1 / np.array(point.fps_over_time)
    if len(sample_s) < 2:
        return LAUNCH_LUCK
    parts = np.array([part.mean() for part in np.array_split(sample_s, min(_PARTS, len(sample_s)))])
    within = stats.interval(0.0, [parts / parts.mean()])
    assert within
    return math.hypot(within[1], LAUNCH_LUCK)
