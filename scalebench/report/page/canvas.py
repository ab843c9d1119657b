"""One matplotlib chart as inline SVG.

Titles and legends are left to the HTML, so that they wrap on a phone and no text of a user's
reaches matplotlib, which would read `$` as mathematics.
"""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from scalebench.report.page.palette import GRID, QUIET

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


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: Markup


def figure(value: float, _: object = None) -> str:
    """A tick's label, short enough for the margin."""
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale:
            return f"{value / scale:.4g}{suffix}"
    return f"{round(value, 12) + 0.0:.4g}"


def chart(
    title: str, caption: str, across: str, draw: Callable[[Axes], None], height_in: float = 2.3
) -> Chart:
    # From matplotlib's defaults, whatever the user's matplotlibrc says.
    style: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with matplotlib.rc_context(style | _STYLE | {"svg.hashsalt": title}):
        canvas = Figure(figsize=(_WIDTH_IN, height_in))
        # Fixed margins: a layout engine would draw everything twice.
        bottom, top = 0.5 / height_in, 0.16 / height_in
        axes = canvas.add_axes((0.115, bottom, 0.85, 1 - bottom - top))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(figure))
        axes.set_xlabel(across)
        draw(axes)
        text = io.StringIO()
        canvas.savefig(text, format="svg", transparent=True)
    box, body = re.split(r'<svg[^>]*viewBox="([^"]*)"[^>]*>', text.getvalue())[1:]
    body = _OUTLINE.sub(lambda path: _FINE_DIGITS.sub("", path[0]), _SURPLUS.sub("", body))
    body = " ".join(body.split())
    opening = Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(box, title)
    return Chart(title, caption, opening + Markup(body))
