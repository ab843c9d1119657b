"""Charts with the device count along the bottom."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from scalebench.report.page.canvas import Chart, chart, figure
from scalebench.report.page.palette import QUIET, Pen
from scalebench.results import Interval

_HEIGHT_IN = 2.9
_WIDEST_LINEAR = 16
"""Over a wider range of sizes, the small ones would crowd into a corner."""


class Mark(NamedTuple):
    devices: int
    value: float
    interval: Interval | None


Line = tuple[Pen, list[Mark]]


def _sizes(lines: Sequence[Line]) -> list[int]:
    return sorted({mark.devices for _, marks in lines for mark in marks})


def _plot(axes: Axes, lines: Sequence[Line], logarithmic: bool) -> None:
    for pen, marks in lines:
        sizes, values = [m.devices for m in marks], [m.value for m in marks]
        axes.plot(sizes, values, color=pen.colour, marker=pen.marker, markersize=5.5, linewidth=2)
        for devices, _, interval in marks:
            if interval:
                axes.plot([devices] * 2, interval, "_-", color=pen.colour, linewidth=1, ms=7)
    sizes = _sizes(lines)
    if logarithmic:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    place = math.log if logarithmic else float
    room = (place(sizes[-1]) - place(sizes[0])) / (8.5 if sizes[-1] > 99 else 16)
    labelled = [sizes[-1]]
    for size in reversed(sizes[:-1]):
        if place(labelled[-1]) - place(size) >= room:
            labelled.append(size)
    axes.set_xticks(labelled, list(map(str, labelled)))


def _guide(axes: Axes, xs: Sequence[float], ys: Sequence[float]) -> None:
    axes.plot(xs, ys, color=QUIET, linestyle=(0, (4, 3)), linewidth=1.1, zorder=1.8)


def fps_chart(lines: Sequence[Line], ideal: Sequence[tuple[int, float]] = ()) -> Chart:
    sizes = _sizes(lines)
    logarithmic = sizes[-1] > _WIDEST_LINEAR * sizes[0]

    def draw(axes: Axes) -> None:
        _plot(axes, lines, logarithmic)
        if ideal:
            xs, ys = zip(*ideal, strict=True)
            _guide(axes, xs, ys)
            axes.annotate("ideal", ideal[-1], (-12, 0), textcoords="offset points", ha="right")
            pen, marks = lines[0]
            axes.fill_between(xs, [m.value for m in marks], ys, color=pen.colour, alpha=0.08, lw=0)
        if logarithmic:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(numticks=8))
            axes.yaxis.set_major_formatter(FuncFormatter(figure))
            axes.yaxis.set_minor_locator(NullLocator())
        else:
            tallest = max([*(m.value for _, ms in lines for m in ms), *(y for _, y in ideal)])
            # Two launches can give an interval so wide that it would flatten the line.
            axes.set_ylim(0, min(axes.get_ylim()[1], 1.5 * tallest))

    caption = "Samples per second, all devices" + ("; logarithmic axes" if logarithmic else "")
    return chart("Throughput", caption, "devices", draw, _HEIGHT_IN)


def share_chart(
    title: str, caption: str, lines: Sequence[Line], floor: float | None = None
) -> Chart:
    """Values around 100%. `floor` is a gate's limit."""
    values = [mark.value for _, marks in lines for mark in marks]

    def draw(axes: Axes) -> None:
        _plot(axes, lines, logarithmic=True)
        axes.axhline(1, color=QUIET, linestyle=(0, (4, 3)), linewidth=1.1, zorder=1.8)
        if floor is not None:
            axes.axhspan(0, floor, color=QUIET, alpha=0.07, linewidth=0)
            where = axes.get_yaxis_transform()
            axes.annotate(
                "fails the gate", (0.02, floor), (0, -12), where, textcoords="offset points"
            )
        ends = [1.0, *values, *(end for _, ms in lines for m in ms for end in m.interval or ())]
        lowest = min(*ends, 1.0 if floor is None else floor)
        axes.set_ylim(max(0, lowest - 0.1), max(1, min(max(ends), 1.5 * max(values))) + 0.04)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))

    if any(mark.interval for _, marks in lines for mark in marks):
        caption += "; whiskers are 95% intervals"
    return chart(title, caption, "devices", draw, _HEIGHT_IN)
