"""The document of a watched run."""

import math
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from scalebench.report.content import saved
from scalebench.report.content import sweep_sections as sections
from scalebench.report.content.reproduce import settings_section
from scalebench.report.document import Block, Document, Section, Text, Verdict, table
from scalebench.results import Report
from scalebench.results.watching import EpochTime, Watch
from scalebench.text import humanize

_MOST_ROWS = 20
_PARTS = {
    "start_up": "Start-up",
    "training": "Training",
    "data": "Waiting for data",
    "evaluation": "Evaluation",
    "checkpoints": "Checkpoints",
    "stalls": "Stalls",
    "shut_down": "Shut-down",
}


def watched_document(report: Report, **detail: Any) -> Document:
    assert report.watch
    sweep = sections.Sweep(report, **detail)
    # The verdict says how the job ended, so the table needs no row for a failure.
    speed = sections.sizes_table(replace(report, points=(replace(report.points[0], failure=None),)))
    parts = [
        Section("speed", "Speed", [speed] if sweep.points else []),
        _wall_time(report.watch),
        sections.phases(sweep),
        sections.steps(sweep),
        sections.ranks(sweep),
        sections.hardware(sweep),
        saved.findings_section(report.findings),
        saved.notes_section(report.notes),
    ]
    if sweep.full:
        parts.append(settings_section(report))
    else:
        parts.insert(0, Section("job", "", [Text(shlex.join(report.request.script))]))
    failure = report.points[0].failure
    failures = [("The job", failure)] if failure and failure.kind != "interrupted" else []
    verdict, next_step = _verdict(report, report.watch), saved.first_remedy(report.findings)
    document = saved.saved_document(report, parts, failures, verdict, next_step)
    document.kind = f"watched run {report.created[:10]}"
    return document


def _verdict(report: Report, watch: Watch) -> Verdict:
    point, headline = report.points[0], "No step has been measured."
    if point.is_measured:
        pace = f"{humanize.duration(point.step_s)} a step"
        if point.fps:
            pace = f"{humanize.number(point.fps)} {report.unit} per second"
        devices, steps = humanize.devices(point.devices), point.steps or 0
        headline = f"{devices}: {pace} over {humanize.count(steps, 'step')}."
    details = []
    if watch.wall_s:
        share = humanize.percent(watch.spent_s["training"] / watch.wall_s)
        details.append(f"Training took {share} of {humanize.duration(watch.wall_s)}.")
    if watch.state == "open":
        details.append("The job is still running, or was killed along with scalebench.")
    elif watch.exit_code is not None:
        was_interrupted = point.failure and point.failure.kind == "interrupted"
        ended = "was interrupted, and exited" if was_interrupted else "exited"
        details.append(f"The job {ended} with {watch.exit_code}.")
    if point.is_measured and not report.findings:
        details.append("No findings.")
    return Verdict(
        headline, " ".join(details), tone="bad" if report.status == "failed" else "plain"
    )


def _wall_time(watch: Watch) -> Section:
    blocks: list[Block] = []
    if watch.wall_s:
        columns: dict[str, Callable[[str], object]] = {
            "Part": _PARTS.get,
            "Time": lambda part: humanize.duration(watch.spent_s[part]),
            "Share": lambda part: humanize.percent(watch.spent_s[part] / watch.wall_s, 1),
        }
        blocks.append(table(list(_PARTS), columns, prose=["Part"]))
    if watch.epochs:
        blocks.append(_by_epoch(watch.epochs))
        steps = (
            f"{each.step:,} ({humanize.duration(each.wall_s)})" for each in watch.longest_steps
        )
        if watch.longest_steps:
            blocks.append(Text(f"The longest steps: {humanize.series(steps)}.", "quiet"))
    return Section("wall-time", "Where the wall time went", blocks)


def _by_epoch(epochs: Sequence[EpochTime]) -> Block:
    def name(group: Sequence[EpochTime]) -> str:
        first, last = group[0].epoch, group[-1].last_epoch
        return str(first) if first == last else f"{first}-{last}"

    def fps(group: Sequence[EpochTime]) -> float | None:
        rates = [epoch.fps * epoch.wall_s for epoch in group if epoch.fps]
        return sum(rates) / sum(e.wall_s for e in group) if len(rates) == len(group) else None

    def spent(part: str) -> Callable[[Sequence[EpochTime]], object]:
        if not any(epoch.spent_s[part] for epoch in epochs):
            return lambda _: None
        return lambda group: humanize.duration(sum(epoch.spent_s[part] for epoch in group))

    each = math.ceil(len(epochs) / _MOST_ROWS)
    columns: dict[str, Callable[[Sequence[EpochTime]], object]] = {
        "Epoch": name,
        "Steps": lambda group: sum(epoch.steps for epoch in group),
        "FPS": lambda group: humanize.number(fps(group)),
    }
    columns |= {_PARTS[part]: spent(part) for part in epochs[0].spent_s}
    return table([epochs[at : at + each] for at in range(0, len(epochs), each)], columns)
