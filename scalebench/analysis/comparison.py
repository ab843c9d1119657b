"""Runs side by side, and the gate on their ratio. The first run is the baseline."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import stats
from scalebench.analysis.differences import differences, is_like_work
from scalebench.analysis.findings.rules import NOTABLE
from scalebench.results import ComparedSize, Comparison, Difference, Entry, Point, Report, Verdict
from scalebench.text import humanize

_WORST_FIRST: tuple[Verdict, ...] = ("regression", "inconclusive", "pass")


def compare(
    reports: Sequence[Report], max_regression: float | None, prices: Sequence[float] | None
) -> Comparison:
    labels, found = _labels(reports), differences(reports)
    sizes = []
    for devices in sorted({point.devices for report in reports for point in report.points}):
        points = [next((p for p in r.points if p.devices == devices), None) for r in reports]
        entries = [_entry(point, prices[i] if prices else None) for i, point in enumerate(points)]
        for i in range(1, len(reports)):
            entries[i] = _against(entries[i], points[i], points[0])
            if max_regression is not None:
                entries[i] = replace(
                    entries[i], verdict=_gate(entries[0], entries[i], max_regression)
                )
        sizes.append(ComparedSize(devices=devices, runs=tuple(entries)))
    summary = [_sentence(labels, sizes, found, reports, i) for i in range(1, len(reports))]
    verdict = None
    if max_regression is not None:
        seen = {entry.verdict for size in sizes for entry in size.runs[1:]}
        verdict = next((each for each in _WORST_FIRST if each in seen), _WORST_FIRST[1])
        summary.append(_gate_sentence(labels, sizes, verdict, max_regression))
    units = {report.unit for report in reports}
    return Comparison(
        verdict=verdict,
        max_regression=max_regression,
        summary=tuple(summary),
        labels=labels,
        folders=tuple(report.folder for report in reports),
        prices=tuple(prices) if prices else None,
        differences=found,
        like_work=is_like_work(found, reports),
        sizes=tuple(sizes),
        notes=tuple(_notes(labels, reports)),
        unit=units.pop() if len(units) == 1 else "units",
    )


def _labels(reports: Sequence[Report]) -> tuple[str, ...]:
    """The shortest ends of their paths that tell the runs apart."""
    paths = [Path(report.folder).absolute().parts for report in reports]
    for length in range(1, max(map(len, paths))):
        if len({parts[-length:] for parts in paths}) == len(paths):
            return tuple("/".join(parts[-length:]) for parts in paths)
    return tuple(f"{parts[-1]} ({number})" for number, parts in enumerate(paths, 1))


def _entry(point: Point | None, price: float | None) -> Entry:
    failure = point.failure if point else None
    if point is None or (failure and failure.kind == "interrupted"):
        return Entry(state="missing")
    return Entry(
        state=point.status,
        fps=point.fps,
        fps_interval=point.fps_interval,
        linearity=point.linearity,
        linearity_interval=point.linearity_interval,
        peak_memory_bytes=point.peak_memory_bytes,
        samples_per_joule=1 / point.joules_per_sample if point.joules_per_sample else None,
        cost_per_million=price * point.devices / point.fps * 1e6 / 3600
        if price and point.fps
        else None,
    )


def _against(entry: Entry, point: Point | None, base: Point | None) -> Entry:
    if not (point and base and point.fps and base.fps):
        return entry
    ratio = point.fps / base.fps
    costs = [1 / np.array(each.launch_fps) for each in (point, base)]
    interval = stats.ratio_interval(ratio, costs)
    entry = replace(entry, ratio=ratio, ratio_interval=interval)
    if not (point.lost and base.lost) or point.lost.keys() != base.lost.keys():
        return entry
    changes = {cause: share - base.lost[cause] for cause, share in point.lost.items()}
    cause = max(changes, key=lambda cause: abs(changes[cause]))
    bounds = [(each.lost_intervals or {}).get(cause) for each in (point, base)]
    noise = math.hypot(*((b[1] - b[0]) / 2 if b else NOTABLE for b in bounds))
    if abs(changes[cause]) < max(NOTABLE, noise):
        return entry
    return replace(entry, cause_changed=cause, cause_change=changes[cause])


def _gate(base: Entry, entry: Entry, allowed: float) -> Verdict:
    if entry.state == "failed":
        return "regression"
    if {base.state, entry.state} != {"ok"} or entry.ratio_interval is None:
        return "inconclusive"
    low, high = entry.ratio_interval
    return "pass" if low >= 1 - allowed else "regression" if high < 1 - allowed else "inconclusive"


def _sentence(
    labels: Sequence[str],
    sizes: Sequence[ComparedSize],
    found: Sequence[Difference],
    reports: Sequence[Report],
    run: int,
) -> str:
    shared = [size for size in sizes if size.runs[run].ratio]
    if not shared:
        return f"{labels[run]} and {labels[0]} have FPS at no common size."
    entry, at = shared[-1].runs[run], humanize.count(shared[-1].devices, "device")
    text = f"At {at}, {labels[run]} has {entry.ratio:.2f} times the FPS of {labels[0]}"
    bounds = entry.ratio_interval
    text += f" ({bounds[0]:.2f} to {bounds[1]:.2f})" if bounds else ""
    unlike = [
        each.name
        for each in found
        if each.changes_work and len({each.values[0], each.values[run]} - {None}) > 1
    ]
    if unlike:
        names = humanize.series(unlike)
        return f"{text}. They differ in {names}: that is unlike work, with no winner."
    if bounds is None:
        text += ". With no interval, that may be chance."
    elif bounds[0] <= 1 <= bounds[1]:
        text += ": no difference beyond the noise."
    else:
        text += f": it is {'faster' if bounds[0] > 1 else 'slower'}."
    pair = [reports[0], reports[run]]
    if is_like_work(differences(pair), pair) is None:
        text += " The runs do not say enough to show that they did the same work."
    return text


def _gate_sentence(
    labels: Sequence[str], sizes: Sequence[ComparedSize], verdict: Verdict, allowed: float
) -> str:
    limit = f"{allowed * 100:g}%"
    if verdict == "pass":
        return f"Gate: pass. At no size is FPS more than {limit} lower, by the 95% intervals."
    reasons: dict[tuple[str, str], list[int]] = {}
    for size in sizes:
        for label, entry in zip(labels, size.runs, strict=True):
            if entry.verdict == verdict:
                reasons.setdefault(_why(labels[0], label, size.runs[0], entry, limit), []).append(
                    size.devices
                )
    said = [f"{what} at {humanize.series(at)}" for (what, _), at in reasons.items()]
    remedies = dict.fromkeys(remedy for _, remedy in reasons if remedy)
    return " ".join([f"Gate: {verdict}. {'; '.join(said) or 'Nothing was measured'}.", *remedies])


def _why(first: str, label: str, base: Entry, entry: Entry, limit: str) -> tuple[str, str]:
    if entry.verdict == "regression":
        return f"{label} {'failed' if entry.state == 'failed' else f'is over {limit} slower'}", ""
    if entry.ratio is None or base.state != "ok":
        lacking = label if entry.fps is None else first
        return f"{lacking} has no sound FPS", "Measure both runs at the same sizes."
    if entry.ratio_interval is None:
        return f"{label} has no interval", "An interval needs two launches or more in each run."
    return f"{label} may or may not be {limit} slower", "More --repeats narrow the intervals."


def _notes(labels: Sequence[str], reports: Sequence[Report]) -> list[str]:
    notes = []
    if len({report.baseline for report in reports}) > 1:
        notes.append("The runs have different baselines, so their linearities are not alike.")
    for label, report in zip(labels, reports, strict=True):
        doubts = ("noisy-machine", "throttling", "debug-setting", "suspect-scope")
        if seen := [id for id in doubts if any(finding.id == id for finding in report.findings)]:
            notes.append(f"{label} has the finding {humanize.series(seen)}; see its report.")
        if any(point.is_measured and not point.fps for point in report.points):
            notes.append(f"{label} has no batch size, and so no FPS: import it again with -b.")
        if report.request.kind == "command" and any(
            point.peak_memory_bytes for point in report.points
        ):
            notes.append(f"The memory of {label} is all that its cards held, not tensors alone.")
    return notes
