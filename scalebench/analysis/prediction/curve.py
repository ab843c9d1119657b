"""With only speeds to go by: a device's time per sample, as a line in the logarithm of N."""

import math
from collections.abc import Sequence

import numpy as np

from scalebench.results import Estimate, Point

# The range for one doubling beyond what was measured; it widens with the root of the distance.
_SPREAD = 0.08
_MOST_MISFIT = 0.10
# Scaling breaks more often than it mends.
_LOW_SIDE = 1.25


class Curve:
    def __init__(self, points: Sequence[Point], fixed_global_batch: bool) -> None:
        # A step's fixed cost is then shared by ever fewer samples, which gives a line in N itself.
        self._place = np.exp2 if fixed_global_batch else np.positive
        self._first = points[0]
        self._logs = np.log2([point.devices for point in points])
        self._costs = np.array([1 / (point.linearity or 1) for point in points])
        slope, start = np.polyfit(self._place(self._logs), self._costs, 1)
        # A device does not keep getting faster for having more neighbours.
        self._slope = max(0.0, float(slope))
        misfit = np.abs(self._costs / (start + slope * self._place(self._logs)) - 1).max()
        self._spread = _SPREAD + min(_MOST_MISFIT, float(misfit))

    def estimate(self, devices: int, is_guess: bool) -> Estimate:
        log = math.log2(devices)
        nearest = np.clip(log, self._logs[0], self._logs[-1])
        beyond = float(self._place(log) - self._place(nearest))
        # From the nearest measurement, so that a cliff already passed is not smoothed away.
        cost = float(np.interp(log, self._logs, self._costs)) + self._slope * beyond
        linearity = 1 / max(cost, 0.5)
        spread = self._spread * math.sqrt(np.abs(self._logs - log).min())
        bounds = linearity / (1 + _LOW_SIDE * spread), linearity * (1 + spread)
        ideal = self._first.fps and self._first.fps * devices / self._first.devices
        return Estimate(
            devices=devices,
            predicted=True,
            fps=ideal and ideal * linearity,
            fps_interval=(ideal * bounds[0], ideal * bounds[1]) if ideal else None,
            linearity=linearity,
            linearity_interval=bounds,
            guess=is_guess,
        )
