"""The page of a comparison: the verdict, what differs, and then the figures."""

from scalebench.report import digest, tables
from scalebench.report.page.by_size import Line, Mark, fps_chart, share_chart
from scalebench.report.page.palette import pen
from scalebench.report.page.render import render
from scalebench.results import Comparison
from scalebench.text import humanize

_TONES = {"pass": "good", "regression": "bad", "inconclusive": "unsure", None: "plain"}


def comparison_page(comparison: Comparison) -> str:
    charts = []
    if rates := _lines(comparison, "fps"):
        charts.append(fps_chart(rates))
    if ratios := _lines(comparison, "ratio", first=1):
        limit = comparison.max_regression
        floor = None if limit is None else 1 - limit
        charts.append(share_chart("Against the baseline", "Share of its FPS", ratios, floor))
    shares = _lines(comparison, "linearity")
    if any(len(marks) > 1 for _, marks in shares):
        charts.append(share_chart("Linearity", "Share of each run's own ideal", shares))
    return render(
        "comparison.html",
        comparison=comparison,
        title=humanize.series(comparison.labels),
        tone=_TONES[comparison.verdict],
        likeness=digest.likeness(comparison),
        differences=tables.differences(comparison),
        legend=[(pen(index), label) for index, label in enumerate(comparison.labels)],
        charts=charts,
        sizes=tables.compared(comparison),
        runs=digest.compared_runs(comparison),
    )


def _lines(comparison: Comparison, name: str, first: int = 0) -> list[Line]:
    """A figure of `Entry` with its interval, for each run that has it at some size."""
    lines = []
    for index in range(first, len(comparison.labels)):
        marks = [
            Mark(size.devices, value, getattr(size.runs[index], f"{name}_interval"))
            for size in comparison.sizes
            if (value := getattr(size.runs[index], name))
        ]
        lines += [(pen(index), marks)] if marks else []
    return lines
