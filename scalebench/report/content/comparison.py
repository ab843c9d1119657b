"""The document of a comparison: the verdict, what differs, and then the figures."""

from collections.abc import Callable
from typing import NamedTuple

from scalebench.report.content import charts, target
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
from scalebench.results import Comparison, Entry, Place
from scalebench.text import humanize

_LIKENESS = {
    None: "The runs do not show that they did the same work.",
    True: "The runs did the same work.",
    False: "The runs did not do the same work, so their figures are not like for like.",
}


class _Row(NamedTuple):
    devices: int
    run: int
    entry: Entry


def comparison_document(comparison: Comparison) -> Document:
    blocks: list[Block] = [Text(sentence, "strong") for sentence in comparison.summary]
    verdict = Verdict(blocks=blocks)
    if comparison.verdict:
        verdict.tone, label = GATE_TONES[comparison.verdict], f"Gate: {comparison.verdict}"
        gate = Badge(label, verdict.tone, comparison.summary[-1].removeprefix(f"{label}. "))
        # A doubt about the work has to be read before the gate.
        verdict.blocks = [gate, *blocks[:-1]] if comparison.like_work else [*blocks[:-1], gate]
    sections = [
        _differences(comparison),
        Section("figures", "Side by side", _figures(comparison) if comparison.sizes else []),
        _ranking(comparison),
        notes_section(comparison.notes),
        _runs(comparison),
    ]
    title = humanize.series(comparison.labels)
    return Document(title, sections, verdict, kind="comparison", next_step=_next_step(comparison))


def _next_step(comparison: Comparison) -> list[Block]:
    """A gate's own sentence says what would settle it."""
    if comparison.verdict:
        return []
    if comparison.like_work is None:
        return [Text("If you know that the runs did the same work, add --same-work.")]
    if not comparison.like_work:
        return [Text("To get a winner, measure again with the same work in every run.")]
    if comparison.by_speed and not comparison.prices:
        return [Text("To see which run is cheaper, add --price, per device-hour.")]
    return []


def _differences(comparison: Comparison) -> Section:
    likeness = Text(_LIKENESS[comparison.like_work], "quiet" if comparison.like_work else "unsure")
    if comparison.like_work and comparison.vouched:
        likeness.text = "The runs are taken to have done the same work, as --same-work says."
    rows = [
        [
            Cell(each.name, "changes the work" if each.changes_work else ""),
            *(Cell(value or "not stated") for value in each.values),
        ]
        for each in comparison.differences
    ]
    headers = ["Setting", *comparison.labels]
    nothing = Text("The runs differ in nothing that they record.", "quiet")
    listed = Table(headers, rows, prose=headers) if rows else nothing
    return Section("differences", "What differs", [likeness, listed])


def _figures(comparison: Comparison) -> list[Block]:
    unit = comparison.unit
    columns: dict[str, Callable[[_Row], object]] = {
        "Devices": lambda r: "" if r.run else r.devices,
        "Run": lambda r: Cell(comparison.labels[r.run], _remark(r.entry)),
        "Against the baseline": lambda r: (
            ranged("{:.3f}".format, r.entry.ratio, r.entry.ratio_interval) if r.run else ""
        ),
        "Gate": lambda r: r.entry.verdict or "",
        "FPS": lambda r: fps_cell(r.entry.fps, r.entry.fps_interval, r.entry.emulated),
        "Linearity": lambda r: share_cell(r.entry.linearity, r.entry.linearity_interval),
        "Time to target": lambda r: r.entry.to_target and target.outcome(r.entry.to_target),
        "Peak memory": lambda r: humanize.size(r.entry.peak_memory_bytes),
        f"{unit.capitalize()} per joule": lambda r: humanize.number(r.entry.samples_per_joule),
        f"Cost per million {unit}": lambda r: ranged(
            humanize.number, r.entry.cost_per_million, r.entry.cost_interval
        ),
        "Largest change": lambda r: _change(r.entry),
    }
    rows = [_Row(size.devices, *each) for size in comparison.sizes for each in enumerate(size.runs)]
    figures = table(rows, columns, prose=["Run", "Gate", "Largest change"])
    figures.keys = 2
    hint = f"FPS is {unit} per second on all devices. Ranges are 95% intervals over launches."
    return present(_charts(comparison), figures, Text(hint, "quiet"))


def _ranking(comparison: Comparison) -> Section:
    """Two runs need none: the verdict says it all."""
    speeds = {place.run: place for place in comparison.by_speed}
    costs = {place.run: place for place in comparison.by_cost}

    def figure(place: Place | None) -> Cell | None:
        return ranged(humanize.number, place.value, place.interval) if place else None

    columns: dict[str, Callable[[int], object]] = {
        "Run": lambda run: comparison.labels[run],
        "Place by cost": lambda run: costs[run].place if costs else None,
        "Cheapest size": lambda run: costs[run].devices if costs else None,
        f"Cost per million {comparison.unit}": lambda run: figure(costs.get(run)),
        "Place by speed": lambda run: speeds[run].place,
        "Devices": lambda run: speeds[run].devices,
        "FPS": lambda run: fps_cell(speeds[run].value, speeds[run].interval),
    }
    blocks = [table(list(costs or speeds), columns, prose=["Run"])] if len(speeds) > 2 else []
    return Section("ranking", "Ranking", blocks)


def _remark(entry: Entry) -> str:
    if entry.state != "ok":
        return entry.state
    return "emulated" if entry.emulated else ""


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
            # A ratio rests on the baseline's figure too.
            sources = (run, 0) if first_run else (run,)
            emulated = [s.devices for s in comparison.sizes for r in sources if s.runs[r].emulated]
            found.append(charts.size_line(run, marks, emulated))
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
