"""A run of logs, imported or read from a command, becomes its report."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import saved, stats, telemetry
from scalebench.analysis.failures import verdict
from scalebench.analysis.findings import machine, ranked
from scalebench.analysis.findings.evidence import NOTABLE_UNCONFIRMED, Evidence
from scalebench.analysis.logs import findings
from scalebench.analysis.logs.stretches import Stretches, data_share, fps_of, mean_of, stretches
from scalebench.records import PHASES
from scalebench.results import Finding, LogView, Point, Report
from scalebench.store.reading import RunData, TrialData
from scalebench.text import humanize

_CHART_GROUPS = 200
_THIN_LINES = 3
_OUTSIDE_SHARE = 0.01
_WELL_SCALED = 0.9


def summarise_logs(run: RunData) -> Report:
    request, imported = run.request, run.header.command == "import"
    sizes = run.setup.plan.sizes if run.setup else request.gpus or ()
    failures = {trial: verdict(data, request) for trial, data in run.trials.items()}
    launches = {
        n: [run.trials[t] for t, failure in failures.items() if t.devices == n and not failure]
        for n in sizes
    }
    found = {n: [stretches(data, request) for data in launches[n]] for n in sizes if launches[n]}
    points = [
        _measure(launches[n], found[n]) if n in found else Point(devices=n, status="failed")
        for n in sizes
    ]
    notes = _notes(found)
    points = _with_scaling(points, found, notes)
    points = [saved.with_failure(point, "logged", failures) for point in points]
    seen = [f for p in points if p.is_measured for f in _findings(p, points[0], found[p.devices])]
    if run.setup and not imported:
        sizes_seen = [Evidence(run, run.setup.plan, p, points, launches[p.devices]) for p in points]
        rules = (machine.noisy_machine, machine.debug_setting)
        seen += [f for size in sizes_seen if size.launches for rule in rules for f in rule(size)]
    fields = saved.saved_fields(run, saved.size_notes(run, points) + notes + _unexplained(points))
    measured = [point for point in points if point.is_measured]
    return Report(
        status="ok"
        if imported and len(found) == len(sizes)
        else saved.status(run, points, failures),
        scaling=saved.scaling(request, [point for point in measured if point.global_batch]),
        baseline=sizes[0] if sizes else None,
        points=tuple(points),
        findings=ranked(seen),
        **fields,
    )


def _measure(launches: Sequence[TrialData], found: Sequence[Stretches]) -> Point:
    devices, first, source = launches[0].trial.devices, found[0], found[0].source
    is_whole = source.meaning.mean == "whole"
    rates = [rate for each in found if (rate := fps_of(each.measured))]
    costs = 1 / np.array(rates)
    fps = float(1 / costs.mean()) if len(rates) == len(found) else None
    step_s = stats.mean(mean_of(each.measured, "step_s") for each in found)
    share = stats.mean(data_share(each.measured) for each in found)
    phases_s = None
    if step_s and share is not None:
        phases_s = {**dict.fromkeys(PHASES), "data": share * step_s, "other": (1 - share) * step_s}
    batch = round(first.global_batch) if first.global_batch else None
    outside_s, outside_share = _outside(first.measured)
    groups = np.array_split(first.measured, min(_CHART_GROUPS, len(first.measured)))
    point = Point(
        devices=devices,
        status="ok",
        launches=len(found),
        # One line does not show over how many steps it is a mean.
        steps=None
        if is_whole or len(first.warmup) + len(first.measured) == 1
        else min(int(each.measured["steps"].sum()) for each in found),
        warmup_steps=None if is_whole else min(int(e.warmup["passed"].sum()) for e in found),
        batch_per_device=batch // devices if batch and not batch % devices else None,
        global_batch=batch,
        fps=fps,
        fps_interval=stats.positive_interval(fps, [costs / costs.mean()]) if fps else None,
        fps_per_device=fps and fps / devices,
        step_s=step_s,
        phases_s=phases_s,
        reader_share=share,
        fps_over_time=() if is_whole else tuple(filter(None, map(fps_of, groups))),
        launch_fps=tuple(rates) if fps else (),
        nodes=source.nodes,
        log=LogView(
            files=tuple(dict.fromkeys(file for each in found for file in each.source.files)),
            format=source.format,
            took=source.took + (f" ({source.meaning.scope})" * _scope_was_asked(first)),
            lines=min(len(each.measured) for each in found),
            outside_s=outside_s,
            outside_share=outside_share,
            accuracy=source.accuracy,
            model=source.model,
            card=source.card,
            precision=source.precision,
            unit=source.unit,
        ),
    )
    return _with_telemetry(point, launches, found)


def _scope_was_asked(found: Stretches) -> bool:
    return found.source.scope_is_given and found.source.format != "table"


def _with_telemetry(
    point: Point, launches: Sequence[TrialData], found: Sequence[Stretches]
) -> Point:
    # A line is printed when its steps are over, so the window opens with the line before.
    spans = [
        (np.r_[e.warmup[-1:], e.measured]["seen_s"][0], e.measured["seen_s"][-1]) for e in found
    ]
    if np.isnan(spans).any():
        return point
    cards = telemetry.cards_within(launches, spans)
    power_w = [card.power_w for card in cards]
    has_power = point.fps and len(cards) == point.devices and None not in power_w
    return replace(
        point,
        host=telemetry.host_within([data.telemetry[0] for data in launches], spans, spans),
        gpu_util_pct=stats.mean(card.util_pct for card in cards),
        peak_memory_bytes=round(stats.largest(card.memory_bytes for card in cards) or 0) or None,
        joules_per_sample=sum(filter(None, power_w)) / (point.fps or 1) if has_power else None,
    )


def _outside(rows: np.ndarray) -> tuple[float | None, float | None]:
    """Time between the first and last timestamps that no step accounts for."""
    span_s = rows["at_s"][-1] - rows["at_s"][0]
    unshown_s = (rows["passed"] - rows["steps"]) * np.median(rows["step_s"])
    outside_s = span_s - (rows["steps"] * rows["step_s"] + unshown_s)[1:].sum()
    if not span_s > 0 or np.isnan(outside_s):
        return None, None
    # Timestamps are often in whole seconds.
    outside_s = outside_s if outside_s > max(2, _OUTSIDE_SHARE * span_s) else 0.0
    return float(outside_s), float(outside_s / span_s)


def _with_scaling(
    points: list[Point], found: dict[int, list[Stretches]], notes: list[str]
) -> list[Point]:
    if not points or not points[0].is_measured:
        return points
    first, scaled = points[0], []
    for point in points:
        pair = [found[each.devices] for each in (first, point) if each.is_measured]
        if first.fps and point.fps:
            costs = [each.devices / np.array(each.launch_fps) for each in (first, point)]
        elif first.step_s and point.step_s:
            costs = [np.array([mean_of(e.measured, "pace") for e in launches]) for launches in pair]
            notes.append(
                "No batch size is known, so there is no FPS, and linearity assumes the same "
                "batch per device at every size. Give -b, or --global-batch-size if that is fixed."
            )
        else:
            if point.is_measured:
                notes.append(f"{point.devices} devices cannot be set against the first: give -b.")
            scaled.append(point)
            continue
        linearity = float(costs[0].mean() / costs[1].mean())
        interval = stats.positive_interval(linearity, [cost / cost.mean() for cost in costs])
        scaled.append(
            replace(
                point,
                linearity=linearity,
                linearity_interval=None if point is first else interval,
                speedup=linearity * point.devices / first.devices,
            )
        )
    return scaled


def _findings(point: Point, first: Point, found: list[Stretches]) -> list[Finding]:
    """Those that most launches show."""
    seen = [finding for each in found for finding in findings.in_launch(each, point.devices)]
    counts = Counter(finding.id for finding in seen)
    usual = {f.id: f for f in reversed(seen) if 2 * counts[f.id] > len(found)}
    kept = [*usual.values(), *findings.suspect_scope(point, first, found[0])]
    return [replace(f, confirmed=len(found) > 1 or f.id == "suspect-scope") for f in kept]


def _notes(found: dict[int, list[Stretches]]) -> list[str]:
    notes: list[str] = []
    sizes_of: dict[str, list[int]] = {}
    for devices, launches in found.items():
        for each in launches:
            notes += each.source.notes
            own = list(each.notes)
            if each.source.devices not in (None, devices):
                own.append(f"The log itself speaks of {each.source.devices}; check the count.")
            if each.source.meaning.mean != "whole" and len(each.measured) < _THIN_LINES:
                lines = humanize.count(len(each.measured), "line")
                own.append(f"The figure rests on {lines}: thin evidence, which may hold warm-up.")
            for note in own:
                sizes_of.setdefault(note, []).append(devices)
    for note, sizes in sizes_of.items():
        at = humanize.series(dict.fromkeys(sizes))
        notes.append(f"At {at} device{'s' * (at != '1')}: {note[0].lower()}{note[1:]}")
    sources = [each.source for launches in found.values() for each in launches]
    for name in ("format", "model", "card"):
        if len(kinds := {text.lower() for s in sources if (text := getattr(s, name))}) > 1:
            notes.append(f"The logs differ in their {name}: {humanize.series(sorted(kinds))}.")
    return notes


def _unexplained(points: list[Point]) -> list[str]:
    last = points[-1] if points else None
    if last is None or last.linearity is None or last.linearity >= _WELL_SCALED:
        return []
    reader = "A log cannot tell where the lost linearity went."
    if last.reader_share is not None and last.reader_share < NOTABLE_UNCONFIRMED:
        reader = (
            f"The reader takes {humanize.percent(last.reader_share)} of a step at {last.devices} "
            "devices, so it does not explain the lost linearity; a log cannot tell what does."
        )
    elif last.reader_share is not None:
        reader = "Beyond the wait for data, a log cannot tell where the lost linearity went."
    return [f"{reader} `scalebench comm` tests the links."]
