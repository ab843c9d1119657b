"""Runs side by side, and the gate on their ratio. The first run is the baseline."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from scalebench.analysis import comparison_summary, ranking
from scalebench.analysis.differences import differences, one_device_baseline
from scalebench.analysis.findings.rules import NOTABLE
from scalebench.analysis.gate import lack_of_evidence, trains_apart
from scalebench.analysis.work.likeness import batch_of, comparable_points, likeness
from scalebench.results import ComparedSize, Comparison, Entry, Point, Report, Verdict
from scalebench.settings.goal import goal_of
from scalebench.text import humanize

_WORST_FIRST: tuple[Verdict, ...] = ("regression", "inconclusive", "pass")
_DOUBTS = (
    *("noisy-machine", "throttling", "debug-setting", "suspect-scope"),
    *("superlinear", "not-data-parallel", "count-unsettled", "accuracy-drop"),
)


def compare(
    reports: Sequence[Report],
    max_regression: float | None,
    prices: Sequence[float] | None,
    same_work: bool = False,
) -> Comparison:
    """`same_work` is the user's word for it, where the runs cannot show it."""
    labels = _labels(reports)
    likenesses = [likeness(reports[0], report, same_work) for report in reports[1:]]
    sizes = [
        _size(devices, reports, max_regression, prices)
        for devices in sorted({point.devices for report in reports for point in report.points})
    ]
    verdict = None
    if max_regression is not None:
        seen = {entry.verdict for size in sizes for entry in size.runs[1:]}
        verdict = next((each for each in _WORST_FIRST if each in seen), _WORST_FIRST[1])
    answers = [each.is_same for each in likenesses]
    ranked = {
        run: points
        for run, is_same in enumerate([True, *answers])
        if is_same and (points := _sound_points(reports[run]))
    }
    units = {report.unit for report in reports}
    comparison = Comparison(
        verdict=verdict,
        max_regression=max_regression,
        summary=(),
        labels=labels,
        folders=tuple(report.folder for report in reports),
        prices=tuple(prices) if prices else None,
        differences=differences(reports, {name for each in likenesses for name in each.differing}),
        like_work=False if False in answers else all(answers) or None,
        vouched=same_work and any(likeness(reports[0], r).is_same is not True for r in reports[1:]),
        sizes=tuple(sizes),
        by_speed=ranking.by_speed(ranked) if len(ranked) > 1 else (),
        by_cost=ranking.by_cost(ranked, prices) if prices and len(ranked) > 1 else (),
        notes=tuple(_notes(labels, reports)),
        unit=units.pop() if len(units) == 1 else "units",
    )
    return replace(comparison, summary=comparison_summary.sentences(comparison, likenesses))


def _labels(reports: Sequence[Report]) -> tuple[str, ...]:
    """The shortest ends of their paths that tell the runs apart."""
    paths = [Path(report.folder).absolute().parts for report in reports]
    for length in range(1, max(map(len, paths))):
        if len({parts[-length:] for parts in paths}) == len(paths):
            return tuple("/".join(parts[-length:]) for parts in paths)
    return tuple(f"{parts[-1]} ({number})" for number, parts in enumerate(paths, 1))


def _is_sound(report: Report, point: Point) -> bool:
    """Whether it can win: it has FPS, no launch failed, and real ranks trained as one."""
    if point.emulated:
        return False
    return bool(point.fps) and point.status == "ok" and not trains_apart(report, point)


def _sound_points(report: Report) -> list[Point]:
    return [point for point in report.points if _is_sound(report, point)]


def _size(
    devices: int,
    reports: Sequence[Report],
    allowed: float | None,
    prices: Sequence[float] | None,
) -> ComparedSize:
    points = [next((p for p in r.points if p.devices == devices), None) for r in reports]
    entries = [
        _entry(reports[run], point, prices[run] if prices else None)
        for run, point in enumerate(points)
    ]
    for run in range(1, len(reports)):
        point, base = points[run], points[0]
        if point and base and reports[run].unit == reports[0].unit:
            entries[run] = _against(entries[run], point, base)
        if allowed is not None:
            entries[run] = replace(entries[run], verdict=_gate(entries[0], entries[run], allowed))
    return ComparedSize(devices=devices, runs=tuple(entries))


def _entry(report: Report, point: Point | None, price: float | None) -> Entry:
    failure = point.failure if point else None
    if point is None or (failure and failure.kind == "interrupted"):
        return Entry(state="missing")
    entry = Entry(
        state=point.status,
        emulated=point.emulated,
        fps=point.fps,
        fps_interval=point.fps_interval,
        linearity=point.linearity,
        linearity_interval=point.linearity_interval,
        to_target=point.to_target,
        peak_memory_bytes=point.peak_memory_bytes,
        samples_per_joule=1 / point.joules_per_sample if point.joules_per_sample else None,
        is_sound=_is_sound(report, point),
        cannot_pass=lack_of_evidence(report, point),
    )
    if not (price and point.fps):
        return entry
    return replace(
        entry,
        cost_per_million=ranking.cost_per_million(price, point.devices, point.fps),
        cost_interval=ranking.cost_interval(price, point.devices, point.fps_interval),
    )


def _against(entry: Entry, point: Point, base: Point) -> Entry:
    if not (point.fps and base.fps):
        return entry
    ratio = point.fps / base.fps
    entry = replace(entry, ratio=ratio, ratio_interval=ranking.ratio_interval(ratio, point, base))
    changes = _changes_in_causes(point, base)
    if not changes:
        return entry
    cause = max(changes, key=lambda cause: abs(changes[cause]))
    return replace(entry, cause_changed=cause, cause_change=changes[cause])


def _changes_in_causes(point: Point, base: Point) -> dict[str, float]:
    """Those that moved notably, and by more than their intervals."""
    if not (point.lost and base.lost):
        return {}
    if point.lost.keys() - {"other_work"} != base.lost.keys() - {"other_work"}:
        return {}
    changes = {}
    for cause in {**point.resolved, **base.resolved}:
        change = _at_most(point, cause) - _at_most(base, cause)
        if cause not in (point if change > 0 else base).resolved:
            continue
        bounds = [(each.lost_intervals or {}).get(cause) for each in (point, base)]
        noise = math.hypot(*((b[1] - b[0]) / 2 if b else NOTABLE for b in bounds))
        if abs(change) >= max(NOTABLE, noise):
            changes[cause] = change
    return changes


def _at_most(point: Point, cause: str) -> float:
    """An unresolved share counts as its upper bound, so that no change is overstated."""
    share, bounds = (point.lost or {}).get(cause, 0.0), (point.lost_intervals or {}).get(cause)
    return max(0.0, bounds[1] if bounds else share) if cause in point.unresolved else share


def _gate(base: Entry, entry: Entry, allowed: float) -> Verdict:
    if entry.state == "failed":
        return "regression"
    if {base.state, entry.state} != {"ok"} or entry.ratio_interval is None:
        return "inconclusive"
    low, high = entry.ratio_interval
    if high < 1 - allowed and base.is_sound:
        return "regression"
    has_evidence = not (base.cannot_pass or entry.cannot_pass)
    return "pass" if low >= 1 - allowed and has_evidence else "inconclusive"


def _batch_note(labels: Sequence[str], reports: Sequence[Report]) -> Iterator[str]:
    """The default batch depends on the card's memory, so runs may differ in it unasked."""
    if not any("batch per device" in likeness(reports[0], r).differing for r in reports[1:]):
        return
    batches = [batch_of(own[0]) if own else None for own in comparable_points(reports)]
    known = {label: batch for label, batch in zip(labels, batches, strict=True) if batch}
    smallest = min(known, key=known.__getitem__)
    request = reports[labels.index(smallest)].request
    change = f"-b {known[smallest]:g}"
    if request.global_batch_size:
        change = f"--global-batch-size {request.global_batch_size}"
    elif not all(r.request.job.is_workload for r in reports):
        change = f"a batch of {known[smallest]:g} per device"
    each = humanize.series(f"{batch:g} in {label}" for label, batch in known.items())
    yield f"The batch per device is {each}. For like work, run each with {change}."


def _notes(labels: Sequence[str], reports: Sequence[Report]) -> list[str]:
    notes = list(_batch_note(labels, reports))
    if len({report.baseline for report in reports}) > 1:
        notes.append("The runs have different baselines, so their linearities are not alike.")
    if len(set(map(one_device_baseline, reports)) - {None}) > 1:
        notes.append(
            "The one-device baselines are wrapped differently. A wrapper such as DDP slows the "
            "baseline and so flatters linearity: compare FPS."
        )
    goals = {goal and str(goal) for goal in (goal_of(report.request) for report in reports)}
    if any(goals):
        unlike = (
            " The runs' targets differ, so their times are not alike." if len(goals) > 1 else ""
        )
        notes.append(f"Ratios, rankings and the gate judge FPS, not the time to a target.{unlike}")
    for label, report in zip(labels, reports, strict=True):
        if sizes := [point.devices for point in report.points if point.emulated]:
            notes.append(
                f"{label} only emulated {humanize.series(sizes)} devices. Those figures have "
                "ranges in place of intervals, win nothing and pass no gate."
            )
        if seen := [id for id in _DOUBTS if any(finding.id == id for finding in report.findings)]:
            notes.append(f"{label} has the finding {humanize.series(seen)}; see its report.")
        if report.request.job.is_logged and any(p.is_measured and not p.fps for p in report.points):
            notes.append(f"{label} has no batch size, and so no FPS: make it again with -b.")
        if report.request.kind == "command" and any(
            point.peak_memory_bytes for point in report.points
        ):
            notes.append(f"The memory of {label} is all that its cards held, not tensors alone.")
    return notes
