"""Bars that the templates draw as boxes, so that their labels stay text at any width."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scalebench.records import PHASES
from scalebench.report.phrases import cause_name
from scalebench.report.tables import Cell, in_points, ranged, tenths
from scalebench.results import Point
from scalebench.text import humanize


@dataclass(frozen=True)
class Segment:
    phase: str
    share: float
    """Of its own bar."""
    tip: str


@dataclass(frozen=True)
class Stack:
    label: str
    length: float
    """As a share of the longest."""
    total: str
    segments: list[Segment]


@dataclass(frozen=True)
class Fall:
    """One bar of a waterfall. `start` and `length` are shares of the width."""

    label: str
    kind: str
    start: float
    length: float
    value: Cell


def stacks(rows: Sequence[tuple[str, Mapping[str, float | None]]]) -> list[Stack]:
    known = [{p: s for p in PHASES if (s := phases_s.get(p)) and s > 0} for _, phases_s in rows]
    longest_s = max((sum(phases_s.values()) for phases_s in known), default=0)
    return [
        Stack(
            label,
            total_s / longest_s,
            humanize.duration(total_s),
            [Segment(p, s / total_s, f"{p}: {humanize.duration(s)}") for p, s in phases_s.items()],
        )
        for (label, _), phases_s in zip(rows, known, strict=True)
        if (total_s := sum(phases_s.values()))
    ]


def waterfall(point: Point) -> list[Fall]:
    """From 100% down to the linearity. A negative loss climbs, and is shown as it is."""
    assert point.lost and point.linearity and point.fps
    ideal = Cell("100%", f"{humanize.number(point.fps / point.linearity)} FPS")
    spans, level = [("Ideal", "ideal", 0.0, 1.0, ideal)], 1.0
    for cause, share in point.lost.items():
        if share:
            interval = (point.lost_intervals or {}).get(cause)
            value = ranged(in_points, share, interval)
            kind = "loss" if share > 0 else "gain"
            spans.append((cause_name(cause).capitalize(), kind, level, level - share, value))
            level -= share
    reached = Cell(tenths(point.linearity), f"{humanize.number(point.fps)} FPS")
    spans.append(("Measured", "measured", 0.0, point.linearity, reached))
    ends = [end for span in spans for end in span[2:4]]
    low, width = min(ends), max(ends) - min(ends)
    return [
        Fall(label, kind, (min(a, b) - low) / width, abs(b - a) / width, value)
        for label, kind, a, b, value in spans
    ]
