"""The document of a comparison: the verdict, what differs, and then the figures."""

from collections.abc import Callable
from typing import NamedTuple

from scalebench.report.content import charts
from scalebench.report.content.figures import cause_name, fps_cell, in_points, ranged, share_cell
from scalebench.report.content.saved import GATE_TONES, notes_section
from scalebench.report.document import (
    Badge,
    Block,
    Cell,
    Charts,
    Document,
    Line,
    Pairs,
    Section,
    Table,
    Text,
    Verdict,
    present,
    table,
)
from scalebench.results import Comparison, Entry
from scalebench.text import humanize

_LIKENESS = {
    None: "The runs do not say enough to tell whether they did the same work.",
    True: "The runs did the same work.",
    False: "The runs did not do the same work, so their figures are not like for like.",
}


class _Row(NamedTuple):
    devices: int
    run: int
    entry: Entry


def comparison_document(comparison: Comparison) -> Document:
    verdict = Verdict(blocks=[Text(sentence, "strong") for sentence in comparison.summary])
    if comparison.verdict:
        verdict.tone = GATE_TONES[comparison.verdict]
        verdict.blocks = [Badge(f"Gate: {comparison.verdict}", verdict.tone), *verdict.blocks]
    sections = [
        _differences(comparison),
        Section("figures", "Side by side", _figures(comparison) if comparison.sizes else []),
        notes_section(comparison.notes),
        _runs(comparison),
    ]
    return Document(humanize.series(comparison.labels), sections, verdict, kind="comparison")


def _differences(comparison: Comparison) -> Section:
    likeness = Text(_LIKENESS[comparison.like_work], "quiet" if comparison.like_work else "unsure")
    rows = [
        [
            Cell(each.name, "changes the work" if each.changes_work else ""),
            *(Cell(value or "not stated") for value in each.values),
        ]
        for each in sorted(comparison.differences, key=lambda each: not each.changes_work)
    ]
    headers = ["Setting", *comparison.labels]
    nothing = Text("The runs differ in nothing that they record.", "quiet")
    listed = Table(headers, rows, prose=headers) if rows else nothing
    return Section("differences", "What differs", [likeness, listed])


def _figures(comparison: Comparison) -> list[Block]:
    unit = comparison.unit
    columns: dict[str, Callable[[_Row], object]] = {
        "Devices": lambda r: "" if r.run else r.devices,
        "Run": lambda r: Cell(
            comparison.labels[r.run], "" if r.entry.state == "ok" else r.entry.state
        ),
        "Against the baseline": lambda r: (
            ranged("{:.3f}".format, r.entry.ratio, r.entry.ratio_interval) if r.run else ""
        ),
        "Gate": lambda r: r.entry.verdict or "",
        "FPS": lambda r: fps_cell(r.entry.fps, r.entry.fps_interval),
        "Linearity": lambda r: share_cell(r.entry.linearity, r.entry.linearity_interval),
        "Peak memory": lambda r: humanize.size(r.entry.peak_memory_bytes),
        f"{unit.capitalize()} per joule": lambda r: humanize.number(r.entry.samples_per_joule),
        f"Cost per million {unit}": lambda r: humanize.number(r.entry.cost_per_million),
        "Largest change": lambda r: _change(r.entry),
    }
    rows = [_Row(size.devices, *each) for size in comparison.sizes for each in enumerate(size.runs)]
    figures = table(rows, columns, prose=["Run", "Gate", "Largest change"])
    figures.keys = 2
    hint = f"FPS is {unit} per second on all devices. Ranges are 95% intervals over launches."
    return present(_charts(comparison), figures, Text(hint, "quiet"))


def _change(entry: Entry) -> str:
    if entry.cause_changed is None or entry.cause_change is None:
        return ""
    more = "more" if entry.cause_change > 0 else "fewer"
    points = in_points(abs(entry.cause_change))
    return f"{cause_name(entry.cause_changed)} costs {points} {more} points"


def _charts(comparison: Comparison) -> Charts | None:
    def lines(name: str, first_run: int = 0) -> list[Line]:
        found = []
        for run in range(first_run, len(comparison.labels)):
            entries = [(size.devices, size.runs[run]) for size in comparison.sizes]
            marks = [(n, getattr(e, name), getattr(e, f"{name}_interval")) for n, e in entries]
            found.append(charts.size_line(run, marks))
        return [line for line in found if line.xs]

    drawn = []
    if rates := lines("fps"):
        drawn.append(charts.throughput(rates, comparison.unit))
    if ratios := lines("ratio", first_run=1):
        limit = None if comparison.max_regression is None else 1 - comparison.max_regression
        drawn.append(charts.shares("Against the baseline", "Share of its FPS", ratios, limit))
    linearity = lines("linearity")
    if any(len(line.xs) > 1 for line in linearity):
        drawn.append(charts.shares("Linearity", "Share of each run's own ideal", linearity))
    return Charts(drawn, legend=comparison.labels) if drawn else None


def _runs(comparison: Comparison) -> Section:
    texts = list(comparison.folders)
    for run, price in enumerate(comparison.prices or ()):
        texts[run] += f", at {price:g} per device-hour"
    texts[0] += " (the baseline)"
    pairs = list(zip(comparison.labels, map(Text, texts), strict=True))
    return Section("runs", "Runs", [Pairs(pairs)])
