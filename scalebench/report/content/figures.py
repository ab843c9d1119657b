"""Figures as the cells of a table."""

import math
from collections.abc import Callable

from scalebench.analysis.stats import is_too_wide
from scalebench.report.document import Cell
from scalebench.results import Interval, Point
from scalebench.text import humanize


def tenths(share: float) -> str:
    return humanize.percent(share, 1)


def times(ratio: float) -> str:
    return (humanize.number(ratio) if ratio >= 1 else f"{ratio:.2f}") + "\u00d7"


def in_points(share: float) -> str:
    return tenths(share).removesuffix("%")


def whole(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value:,.0f}{unit}"


def cause_name(cause: str) -> str:
    return cause.replace("_", " ")


def whole_bounds(interval: Interval | None) -> str:
    """Of a share, in whole points rounded outward."""
    if interval is None:
        return ""
    low, high = math.floor(interval[0] * 100), math.ceil(interval[1] * 100)
    return f"({low} to {high})" if low < 0 else f"({low}-{high})"


def _bounded(show: Callable[[float], str], value: float, interval: Interval | None) -> Cell:
    return Cell(show(value), f"{show(interval[0])} to {show(interval[1])}" if interval else "")


def ranged(
    show: Callable[[float], str],
    value: float | None,
    interval: Interval | None,
    emulated: bool = False,
) -> Cell:
    """An emulated figure's range is shown however wide it is."""
    if value is None:
        return Cell(humanize.UNKNOWN)
    if is_too_wide(value, interval) and not emulated:
        return Cell(show(value), "too uncertain for a range", "(uncertain)")
    return _bounded(show, value, interval)


def share_cell(
    share: float | None,
    interval: Interval | None,
    show: Callable[[float], str] = tenths,
    emulated: bool = False,
) -> Cell:
    cell = ranged(show, share, interval, emulated)
    cell.short_aside = cell.short_aside or whole_bounds(interval)
    return cell


def loss_cell(share: float, interval: Interval | None, show: Callable[[float], str]) -> Cell:
    """Of a resolved share. A bound beyond all that can be lost says nothing."""
    if interval and max(map(abs, interval)) > 1:
        bound = f"at least {show(interval[0])}" if share > 0 else f"at most {show(interval[1])}"
        return Cell(show(share), bound, f"({bound})")
    cell = _bounded(show, share, interval)
    if interval:
        low, high = map(humanize.points, interval)
        cell.short_aside = f"({low}-{high})" if share > 0 else f"({low} to {high})"
    return cell


def devices_cell(point: Point) -> Cell:
    return Cell(f"{point.devices:,}", "emulated" if point.emulated else "")


def devices_of(point: Point) -> str:
    return humanize.devices(point.devices, point.emulated)


def fps_cell(fps: float | None, interval: Interval | None, emulated: bool = False) -> Cell:
    cell = ranged(humanize.number, fps, interval, emulated)
    # An emulated range is lopsided, so no one margin describes it.
    if fps and interval and not (cell.short_aside or emulated):
        cell.short_aside = f"\u00b1{humanize.percent(interval[1] / fps - 1)}"
    return cell
