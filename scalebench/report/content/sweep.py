"""The document of a sweep: its verdict, and the order of its sections."""

from pathlib import Path
from typing import Any

from scalebench.report.content import causes, profiles, saved, target, tuning
from scalebench.report.content import sweep_sections as sections
from scalebench.report.content.figures import (
    devices_of,
    fps_cell,
    ranged,
    share_cell,
    tenths,
    times,
)
from scalebench.report.content.reproduce import settings_section
from scalebench.report.content.sweep_sections import Sweep
from scalebench.report.document import (
    Badge,
    Block,
    Card,
    Cell,
    Document,
    Highlights,
    Section,
    Text,
    Tone,
    Verdict,
    table,
)
from scalebench.results import Point, Report, Reports
from scalebench.text import humanize

_MOST_READINGS = 6
_DISTORTING = (
    "oversubscribed",
    "noisy-machine",
    "throttling",
    "debug-setting",
    "suspect-scope",
    "superlinear",
)


def sweep_document(report: Report, **detail: Any) -> Document:
    sweep = Sweep(report, **detail)
    parts = [
        target.section(report),
        sections.scaling(sweep),
        sections.cost(sweep),
        causes.section(report, sweep.points),
        sections.phases(sweep),
        sections.steps(sweep),
        sections.ranks(sweep),
        sections.hardware(sweep),
        profiles.section(report, sweep.points),
        saved.findings_section(report.findings),
        saved.notes_section(report.notes),
    ]
    parts = (
        [*parts, settings_section(report)] if sweep.full else [saved.job_section(report), *parts]
    )
    failures = [
        (_subject(point), failure)
        for point in report.points
        if (failure := point.failure) and (failure.kind != "interrupted" or failure.steps_saved)
    ]
    document = saved.saved_document(report, parts, failures, _verdict(sweep), _next_step(sweep))
    kind = "imported run" if report.command == "import" else "scaling report"
    document.kind = f"{kind} {report.created[:10]}"
    return document


def _subject(point: Point) -> str:
    devices = devices_of(point)
    return f"A launch of {devices}" if point.is_measured else devices


def _verdict(sweep: Sweep) -> Verdict:
    report, points = sweep.report, sweep.points
    headline, *details = (
        [*target.answer(report), *_answer(sweep)] if points else ["Nothing was measured."]
    )
    for point in report.points:
        if point.failure and point.failure.kind == "interrupted":
            devices = humanize.devices(point.devices)
            details.append(f"The run ended before it had measured {devices}.")
        elif point.failure:
            details.append(f"{saved.failure_title(_subject(point), point.failure)}.")
    if doubts := dict.fromkeys(f.id for f in report.findings if f.id in _DISTORTING):
        details.append(f"These figures may be distorted: see {humanize.series(doubts)}.")
    if points and not report.findings:
        details.append("No findings.")
    if report.work_changed:
        details.append("The work changed during the sweep, which stopped it: see the notes.")
    if report.status == "partial":
        details.append("The run is partial.")
    # No linearity is good or bad in itself, so only a failure or a gate colours the verdict.
    tone: Tone = "plain"
    blocks: list[Block] = []
    if gate := report.gate:
        tone = saved.GATE_TONES[gate.verdict]
        blocks.append(Badge(f"Gate: {gate.verdict}", tone, gate.message))
    if report.status != "ok":
        tone = "bad" if report.status == "failed" else "unsure"
    if points:
        blocks.append(_highlights(report, points[-1]))
    return Verdict(headline, " ".join(details), blocks, tone)


def _next_step(sweep: Sweep) -> list[Block]:
    report = sweep.report
    if report.findings:
        return [*saved.first_remedy(report.findings), *tuning.offer(report)]
    real = [point for point in sweep.points if point.linearity and not point.emulated]
    if report.status == "ok" and len(real) > 1:
        return saved.try_command("To estimate larger sizes:", "predict", report.folder)
    return []


def _answer(sweep: Sweep) -> list[str]:
    """The headline, and the sentences that qualify it."""
    first, last = sweep.points[0], sweep.points[-1]
    devices = devices_of(last)
    if last is first or last.linearity is None:
        pace = f"{humanize.duration(last.step_s)} a step"
        if last.fps:
            pace = f"{humanize.number(last.fps)} {sweep.report.unit} per second"
        if not (last.log or (first.fps and last.fps)):
            return [f"{devices}: {pace}.", "The findings say why there is no linearity."]
        is_alone = len(sweep.report.points) == 1
        needed = "a second size" if is_alone else "the baseline and a larger size"
        return [f"{devices}: {pace}.", f"Linearity needs a result for {needed}."]
    base = "one" if first.devices == 1 else str(first.devices)
    gain = f"give {times(last.speedup)} the throughput of {base}:" if last.speedup else "keep"
    sentences = [f"{devices} {gain} {tenths(last.linearity)} linearity."]
    if last.emulated and (span := last.linearity_interval):
        sentences.append(
            f"That is an estimate from one real rank, with a range of {tenths(span[0])} to "
            f"{tenths(span[1])}."
        )
    if last.lost:
        sentences.append(causes.points_lost(sweep.report, last))
        if remedy := causes.what_would_resolve(sweep.report, last):
            sentences.append(remedy)
    if last.launches == 1 and not (last.log or last.emulated):
        sentences.append("One launch gives linearity no interval.")
    return sentences


def _highlights(report: Report, point: Point) -> Highlights:
    scaled = point.devices != report.baseline
    linearity, emulated = point.linearity if scaled else None, point.emulated
    figures = {
        "Linearity": share_cell(linearity, point.linearity_interval, tenths, emulated),
        "FPS, all devices": fps_cell(point.fps, point.fps_interval, emulated),
        "Speed-up": ranged(times, point.speedup if scaled else None, None),
        "Waiting for data": Cell(sections.data_wait(point), "of each step"),
        "Step": Cell(humanize.duration(point.step_s)),
    }
    known = [(name, cell) for name, cell in figures.items() if cell.text != humanize.UNKNOWN]
    if emulated:
        known = [(f"{name}, emulated", cell) for name, cell in known]
    top = None
    if groups := saved.finding_groups(report.findings):
        title, finding = groups[0]
        top = Card(f"Top finding: {title}.", humanize.count(len(groups), "finding"), finding.action)
    return Highlights(known[:4], top)


def series_document(reports: Reports) -> Document:
    """Of a table with several series, each of which became a run."""
    runs = reports.runs
    overview = table(
        runs,
        {
            "Devices": lambda run: f"{run.points[0].devices} to {run.points[-1].devices}",
            "FPS at fewest": lambda run: humanize.number(run.points[0].fps),
            "FPS at most": lambda run: humanize.number(run.points[-1].fps),
            "Linearity at most": lambda run: humanize.percent(run.points[-1].linearity, 1),
            "Series": lambda run: Cell(Path(run.folder).name, "!" if run.findings else ""),
        },
        prose=["Series"],
    )
    taken = dict.fromkeys(took for run in runs for took in saved.stated_in_logs(run, "took"))
    lines = [f"Took {took}." for took in taken]
    if len(lines) > _MOST_READINGS:
        lines[_MOST_READINGS - 1 :] = ["Each other series' own report says how it was read."]
    if any(run.findings for run in runs):
        lines.append("(!) looks divided or multiplied by the device count twice: see its report.")
    footer = f"Saved as {len(runs)} runs, one for each series, in {reports.folder}"
    return Document(
        "",
        [Section("series", "", [overview, *map(Text, lines)])],
        Verdict(f"The table holds {len(runs)} series."),
        footer=footer,
        next_step=saved.try_command("To see one of them in full:", "report", runs[0].folder),
    )
