"""Timed all-reduces become a link of the link model."""

import math
from collections.abc import Sequence

import numpy as np

from scalebench.link_model import Curve, Link, bus_factor
from scalebench.results import CommRow

# Smaller messages show a link's latency, and not its bandwidth.
LEAST_BYTES = 1 << 20
# The fit's own error, and that between one day's measurement and another's.
_SPREAD = 1.15
# A ramp may put the bandwidth this far above the best that was seen, and no further.
_MOST_BEYOND_SEEN = 1.5
# Where latency is nearly all that was seen, noise may hide a transfer of this share of the time.
_LEAST_TRANSFER = 0.05


def fitted_curve(rows: Sequence[CommRow]) -> Curve:
    """Of one device count's all-reduces, by least squares on the relative error."""
    from scipy.optimize import nnls

    devices = rows[0].devices
    sent = np.array([row.size_bytes for row in rows]) * bus_factor("all_reduce", devices)
    time_s = np.array([row.time_s for row in rows])
    best = float((sent / time_s).max())
    terms = np.stack([np.ones(len(rows)), sent / best, np.sqrt(sent / best)]) / time_s
    latency_s, slowness, ramp = nnls(terms.T, np.ones(len(rows)))[0]
    if len(rows) == 1:
        latency_s, slowness, ramp = 0.0, 1.0, 0.0
    elif len(rows) == 2 or slowness * _MOST_BEYOND_SEEN < 1:
        latency_s, slowness = nnls(terms[:2].T, np.ones(len(rows)))[0]
        slowness, ramp = max(slowness, _LEAST_TRANSFER), 0.0
    bandwidth, ramp_bytes = best / float(slowness), best * float(ramp / slowness) ** 2
    return Curve(devices, float(latency_s), bandwidth, ramp_bytes, 1 / _SPREAD, _SPREAD)


def sharing(curves: Sequence[Curve], over_broadcast: float | None) -> float:
    """1 if a node's ranks share one medium, whose bandwidth each more rank divides; 0 if not.

    `over_broadcast` is the time of a large all-reduce over that of a broadcast.
    """
    first, last = curves[0], curves[-1]
    if last.devices > first.devices:
        fall = first.transfer_s(32 * LEAST_BYTES) / last.transfer_s(32 * LEAST_BYTES)
        return float(np.clip(-math.log(fall, last.devices / first.devices), 0, 1))
    # Between two ranks, a duplex link carries an all-reduce as fast as a broadcast; a shared
    # medium takes twice as long.
    return float(last.devices == 2 and (over_broadcast or 0) >= 1.6)


def fitted_link(name: str, rows: Sequence[CommRow], spans: bool, is_ring: bool) -> Link | None:
    """None if no all-reduce is large enough. `spans` says that the rows cross nodes."""
    reduced = [row for row in rows if row.collective == "all_reduce" and row.devices > 1]
    large = [row for row in reduced if row.size_bytes >= LEAST_BYTES]
    if not large:
        return None
    curves = tuple(
        fitted_curve([row for row in reduced if row.devices == devices])
        for devices in sorted({row.devices for row in large})
    )
    if spans:
        return Link(name, "network", curves, is_ring=is_ring)
    largest = max(large, key=lambda row: (row.devices, row.size_bytes))
    like = largest.devices, largest.size_bytes, "broadcast"
    ratios = (
        largest.time_s / r.time_s for r in rows if (r.devices, r.size_bytes, r.collective) == like
    )
    return Link(name, "measured", curves, sharing(curves, next(ratios, None)), is_ring)
