"""Draws a chart with matplotlib, as inline SVG.

Titles and legends are left to the HTML, so that they wrap on a phone and no text of a user's
reaches matplotlib, which would read `$` as mathematics.
"""

import io
import math
import re
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from scalebench.report.document import Chart
from scalebench.report.page.palette import GRID, QUIET, pen

_MOST_EPOCH_MARKS = 40
_MOST_EPOCH_RULES = 12
_DASHED: dict[str, Any] = {"color": QUIET, "linestyle": (0, (4, 3)), "lw": 1.1, "zorder": 1.8}
# Small, so that the text is still legible when a phone shows the chart at its own width.
_WIDTH_IN = 4.7
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 10,
    "text.color": QUIET,
    "axes.labelcolor": QUIET,
    "axes.edgecolor": "#aab2be",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": "#aab2be",
    "xtick.labelcolor": QUIET,
    "ytick.labelcolor": QUIET,
    "ytick.left": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 5,
}
# Ids of groups would repeat from chart to chart, and the style sheet would apply to the whole page.
_SURPLUS = re.compile(r'(?<=<g) id="[^"]*"|<style.*?</style>|<metadata.*?</metadata>', re.DOTALL)
_OUTLINE = re.compile(r' d="[^"]*"')
_FINE_DIGITS = re.compile(r"(?<=\.\d\d)\d+")


def _tick(value: float, _: object = None) -> str:
    """Short enough for the margin."""
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale:
            return f"{value / scale:.4g}{suffix}"
    return f"{round(value, 12) + 0.0:.4g}"


def _by_size(axes: Axes, chart: Chart, logarithmic: bool) -> None:
    for line in chart.lines:
        colour, marker, _ = pen(line.series)
        axes.plot(line.xs, line.ys, color=colour, marker=marker, markersize=5.5, linewidth=2)
        for devices, value, interval in zip(line.xs, line.ys, line.intervals, strict=True):
            if devices in line.emulated:
                axes.plot(devices, value, color=colour, marker=marker, ms=7, mfc="white", zorder=3)
            if interval:
                axes.plot([devices, devices], interval, "_-", color=colour, linewidth=1, ms=7)
    sizes = sorted({devices for line in chart.lines for devices in line.xs})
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


def _rates(axes: Axes, chart: Chart) -> None:
    _by_size(axes, chart, chart.logarithmic)
    if ideal := chart.guide:
        line = chart.lines[0]
        axes.plot(line.xs, ideal, **_DASHED)
        end = line.xs[-1], ideal[-1]
        axes.annotate(chart.guide_label, end, (-12, 0), textcoords="offset points", ha="right")
        axes.fill_between(line.xs, line.ys, ideal, color=pen(line.series).colour, alpha=0.08, lw=0)
    if chart.logarithmic:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=8))
        axes.yaxis.set_major_formatter(FuncFormatter(_tick))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        tallest = max([*ideal, *(max(line.ys) for line in chart.lines)])
        # Two launches can give an interval so wide that it would flatten the line.
        axes.set_ylim(0, min(axes.get_ylim()[1], 1.5 * tallest))


def _shares(axes: Axes, chart: Chart) -> None:
    _by_size(axes, chart, logarithmic=True)
    axes.axhline(1, **_DASHED)
    for limit in chart.guide:
        axes.axhspan(0, limit, color=QUIET, alpha=0.07, linewidth=0)
        where = axes.get_yaxis_transform()
        axes.annotate(chart.guide_label, (0.02, limit), (0, -12), where, textcoords="offset points")
    values = [value for line in chart.lines for value in line.ys]
    bounds = [end for line in chart.lines for each in line.intervals for end in each or ()]
    lowest = min(1.0, *values, *bounds, *chart.guide)
    highest = min(max(1.0, *values, *bounds), 1.5 * max(values))
    axes.set_ylim(max(0, lowest - 0.1), max(1, highest) + 0.04)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))


def _over_time(axes: Axes, chart: Chart) -> None:
    for index, line in enumerate(chart.lines):
        # Staggered, so that the markers of lines that coincide can all be seen.
        every = max(1, len(line.xs) // 5)
        marked = slice(every * (index + 1) // (len(chart.lines) + 1), None, every)
        colour, marker, _ = pen(line.series)
        axes.plot(line.xs, line.ys, color=colour, marker=marker, markevery=marked, linewidth=1.2)
    axes.set_xlim(left=0)
    if chart.from_zero:
        # So that noise does not look like change.
        tallest = max(y for line in chart.lines for y in line.ys if math.isfinite(y))
        axes.set_ylim(-0.02 * (tallest or 1), 1.1 * tallest or 1)


def _steps(axes: Axes, chart: Chart) -> None:
    _over_time(axes, chart)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    few = sum(len(line.epoch_starts) for line in chart.lines) <= _MOST_EPOCH_RULES
    # Each size has its own lane along the top, as its epochs have their own length.
    lane: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
    for line in chart.lines:
        if line.epoch_starts:
            starts = line.epoch_starts[:: math.ceil(len(line.epoch_starts) / _MOST_EPOCH_MARKS)]
            top, lane["color"] = 1.09 - 0.025 * line.series, pen(line.series).colour
            axes.vlines(starts, top - 0.05, top, linewidth=1.6, **lane)
            if few:
                axes.vlines(starts, 0, top, linewidth=0.7, linestyles=":", alpha=0.7, **lane)


def _scores(axes: Axes, chart: Chart) -> None:
    _over_time(axes, chart)
    (target,) = chart.guide
    axes.axhline(target, **_DASHED)
    where = axes.get_yaxis_transform()
    axes.annotate(chart.guide_label, (0.01, target), (0, 3), where, textcoords="offset points")


def _ranks(axes: Axes, chart: Chart) -> None:
    line = chart.lines[0]
    colour = pen(line.series).colour
    axes.fill_between(line.xs, line.ys, step="mid", color=colour, alpha=0.2, lw=0)
    # An outline, so that one slow rank among a thousand is still a visible line.
    axes.plot(line.xs, line.ys, drawstyle="steps-mid", color=colour, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 8, 10]))
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.set_ylim(0, 1.1 * max(line.ys) or 1)


# How each kind of chart is drawn, and its height in inches.
_KINDS = {
    "rates": (_rates, 2.9),
    "shares": (_shares, 2.9),
    "steps": (_steps, 2.3),
    "readings": (_over_time, 2.0),
    "ranks": (_ranks, 2.3),
    "scores": (_scores, 2.9),
}


def svg(chart: Chart) -> Markup:
    draw, height_in = _KINDS[chart.kind]
    # From matplotlib's defaults, whatever the user's matplotlibrc says.
    style: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with matplotlib.rc_context(style | _STYLE | {"svg.hashsalt": chart.title}):
        canvas = Figure(figsize=(_WIDTH_IN, height_in))
        # Fixed margins: a layout engine would draw everything twice.
        bottom, top = 0.5 / height_in, 0.16 / height_in
        axes = canvas.add_axes((0.115, bottom, 0.85, 1 - bottom - top))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(_tick))
        axes.set_xlabel(chart.x_label)
        draw(axes, chart)
        text = io.StringIO()
        canvas.savefig(text, format="svg", transparent=True)
    box, body = re.split(r'<svg[^>]*viewBox="([^"]*)"[^>]*>', text.getvalue())[1:]
    body = _OUTLINE.sub(lambda path: _FINE_DIGITS.sub("", path[0]), _SURPLUS.sub("", body))
    body = " ".join(body.split())
    opening = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(box, chart.title)
    return opening + Markup(body)
