"""Orders runs of the same work by speed, or by what the same training costs on each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import stats
from scalebench.results import Estimate, Interval, Place, Point

Size = TypeVar("Size", Point, Estimate)


def cost_per_million(price: float, devices: int, fps: float) -> float:
    """`price` is per device-hour."""
    return price * devices / fps * 1e6 / 3600


def cost_interval(price: float, devices: int, fps_interval: Interval | None) -> Interval | None:
    if fps_interval is None:
        return None
    low, high = (cost_per_million(price, devices, fps) for fps in reversed(fps_interval))
    return low, high


def priced(size: Size, price: float | None) -> Size:
    if not (price and size.fps):
        return size
    return replace(
        size,
        cost_per_million=cost_per_million(price, size.devices, size.fps),
        cost_interval=cost_interval(price, size.devices, size.fps_interval),
    )


def _relative_range(point: Point) -> Interval:
    if not (point.fps and point.fps_interval):
        return 1.0, 1.0
    return point.fps_interval[0] / point.fps, point.fps_interval[1] / point.fps


def ratio_interval(ratio: float, first: Point, second: Point) -> Interval | None:
    """Of two sizes' FPS, or of their costs, which are as uncertain."""
    if first.emulated or second.emulated:
        (low, high), (least, most) = _relative_range(first), _relative_range(second)
        return ratio * low / most, ratio * high / least
    return stats.ratio_interval(ratio, [1 / np.array(each.launch_fps) for each in (first, second)])


class _Offer(NamedTuple):
    run: int
    point: Point
    value: float
    interval: Interval | None


def by_speed(points: Mapping[int, Sequence[Point]]) -> tuple[Place, ...]:
    """At the largest size that all have. With no such size, each at its fastest."""
    shared = set.intersection(*({point.devices for point in own} for own in points.values()))
    offers = []
    for run, own in points.items():
        best = max(own, key=lambda p: p.devices == max(shared) if shared else p.fps or 0)
        offers.append(_Offer(run, best, best.fps or 0, best.fps_interval))
    return _placed(sorted(offers, key=lambda offer: -offer.value))


def by_cost(points: Mapping[int, Sequence[Point]], prices: Sequence[float]) -> tuple[Place, ...]:
    """Each at its cheapest size."""
    offers = []
    for run, own in points.items():
        best = max(own, key=lambda point: (point.fps or 0) / point.devices)
        assert best.fps
        cost = cost_per_million(prices[run], best.devices, best.fps)
        bounds = cost_interval(prices[run], best.devices, best.fps_interval)
        offers.append(_Offer(run, best, cost, bounds))
    return _placed(sorted(offers, key=lambda offer: offer.value))


def _placed(offers: Sequence[_Offer]) -> tuple[Place, ...]:
    """A run shares the place of the best one that it cannot be told from."""

    def against(offer: _Offer, better: _Offer) -> Interval | None:
        return ratio_interval(offer.value / better.value, offer.point, better.point)

    has_intervals = all(len(offer.point.launch_fps) > 1 for offer in offers)
    places, leader = [], 0
    for index, offer in enumerate(offers):
        bounds = against(offer, offers[leader])
        if bounds and not bounds[0] <= 1 <= bounds[1]:
            leader = index
        places.append(
            Place(
                run=offer.run,
                place=leader + 1 if has_intervals else None,
                devices=offer.point.devices,
                value=offer.value,
                interval=offer.interval,
                ratio=offer.value / offers[0].value,
                ratio_interval=against(offer, offers[0]) if index else None,
            )
        )
    return tuple(places)
