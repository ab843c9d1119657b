"""A stored run becomes its report."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import emulation, ranking, stats
from scalebench.analysis.attribution import WindowCosts, split
from scalebench.analysis.common import NEVER_RAN, saved_fields
from scalebench.analysis.failures import verdict
from scalebench.analysis.findings import find
from scalebench.analysis.findings.rules import Evidence
from scalebench.analysis.late_failures import has_whole_real_window, up_to_real_window
from scalebench.analysis.logs.describing import log_notes, step_work
from scalebench.analysis.peaks import peak_tflops
from scalebench.analysis.points import point_of
from scalebench.analysis.profiles import profile_notes
from scalebench.analysis.sweep_notes import rank_notes, size_notes
from scalebench.analysis.timing import Timing, timing_of
from scalebench.analysis.to_target import with_target
from scalebench.analysis.work.changes import review
from scalebench.analysis.work.fingerprints import work_of
from scalebench.records import Finished
from scalebench.results import Failure, Point, Report, Scaling, Status
from scalebench.settings.goal import goal_of
from scalebench.settings.plan import Plan, Task, Trial, reference, round_of_trials
from scalebench.settings.request import Request
from scalebench.store.reading import RunData, TrialData

Failures = dict[Trial, Failure | None]


def summarise(run: RunData) -> Report:
    request = run.request
    plan = run.setup.plan if run.setup else Plan(sizes=request.gpus or ())
    failures = {trial: verdict(data, request) for trial, data in run.trials.items()}
    reviewed = review(run.trials.values(), request)
    failures |= reviewed.changed
    kept = {trial: data for trial, data in run.trials.items() if trial not in reviewed.changed}
    late = _late_failures(kept, failures, run.request)
    kept |= {trial: up_to_real_window(kept[trial]) for trial in late}
    failures |= dict.fromkeys(late)
    run = dataclasses.replace(run, trials=kept)
    task: Task = "logged" if request.job.is_logged else "train"
    launches = {n: found for n in plan.sizes if (found := _finished(run, Trial(task, n), failures))}
    timings = {n: [timing_of(data, request) for data in launches[n]] for n in launches}
    measured = {n: point_of(timings[n], request) for n in timings}
    scaling = _scaling(run, measured.values())
    solos = {n: _finished(run, reference(plan.batch_sizes[n]), failures) for n in launches}
    cores = run.header.machine.cores if run.header.machine else 1
    windows = {n: WindowCosts.of(launches[n], solos[n], cores) for n in launches}
    for devices, costs in windows.items():
        if measured[devices].fps and (reader := costs.reader_share()):
            measured[devices] = replace(measured[devices], reader_share=reader.value)
    baseline = plan.sizes[0] if plan.sizes else None
    points: list[Point] = []
    for devices in plan.sizes:
        point = measured.get(devices) or _unmeasured(run, plan, devices)
        if devices in measured and baseline in measured:
            point = _with_linearity(point, measured[baseline], timings, request)
            point = _with_causes(point, windows[devices], windows[baseline], scaling)
        if devices in measured and (goal := goal_of(request)):
            point = with_target(point, plan.sizes[0], timings, goal)
        if devices in measured:
            first = points[0] if points else point
            point = emulation.with_range(point, launches[devices], first, plan)
            point = ranking.priced(point, request.price)
        own = (failure for trial, failure in late.items() if trial.devices == devices)
        point = replace(point, controlled_failure=next(own, None))
        points.append(_with_failure(_with_arithmetic(point, run, plan), task, failures))

    notes = [f"{failure.message} {failure.action}" for failure in reviewed.changed.values()]
    notes += emulation.notes(plan, [each[0] for each in launches.values()])
    notes += size_notes(run, points)
    if request.job.is_logged:
        notes += log_notes(
            {n: [t.log for t in timings[n] if t.log] for n in timings}, points, request
        )
    else:
        notes += rank_notes(run, plan, points, failures)
        notes += [note for each in timings.values() for note in profile_notes(each, request)]
    firsts = timings.get(baseline or 0, ())
    evidence = [
        Evidence(run, plan, point, points, timings[point.devices], windows[point.devices], firsts)
        for point in points
        if point.is_measured
    ]
    return Report(
        status=_status(run, points, failures | late),
        scaling=scaling,
        baseline=baseline,
        points=tuple(points),
        findings=find(evidence),
        repeats=None if run.header.command == "import" else run.repeats,
        work_changed=bool(reviewed.changed),
        work=work_of(next(iter(launches.values()), [])),
        files=reviewed.digests if any(data.files for data in kept.values()) else None,
        masked_digests=run.header.masked_digests,
        **saved_fields(run, notes),
    )


def _late_failures(
    trials: dict[Trial, TrialData], failures: Failures, request: Request
) -> dict[Trial, Failure]:
    """Those that came after the real window, whose figure is kept."""
    whole = {t.devices for t in trials if t.task == "train" and failures[t] is None}
    return {
        trial: failure
        for trial, data in trials.items()
        if (failure := failures[trial]) and has_whole_real_window(data, request)
        # A size's causes need the windows of all its launches, and --resume repeats this one.
        if not (failure.kind == "interrupted" and trial.devices in whole)
    }


def _finished(run: RunData, trial: Trial, failures: Failures) -> list[TrialData]:
    """The repeats of a trial that succeeded. An import has as many as it was given files."""
    alike = [t for t in run.trials if t.devices == trial.devices and replace(t, repeat=0) == trial]
    if run.header.command != "import":
        alike = [each for each in alike if each.repeat < run.repeats]
    alike.sort(key=lambda each: each.repeat)
    return [run.trials[each] for each in alike if failures[each] is None]


def _unmeasured(run: RunData, plan: Plan, devices: int) -> Point:
    # A script's batch is known only once it has been seen.
    batch = plan.batch_sizes.get(devices) if run.request.job.is_workload else None
    whole = batch and batch * devices * run.request.grad_accum
    return Point(
        devices=devices,
        status="failed",
        emulated=plan.emulates(devices),
        batch_per_device=batch,
        global_batch=whole,
    )


def _scaling(run: RunData, points: Iterable[Point]) -> Scaling:
    """By the batches seen: a script or a ready loader need not use the one it is given."""
    largest = {p.devices: p.global_batch or max(p.global_batch_range or [0]) for p in points}
    batches = {devices: batch for devices, batch in largest.items() if batch}
    if len(batches) < 2:
        return run.request.scaling or ("strong" if run.request.global_batch_size else "weak")
    if len(set(batches.values())) == 1:
        return "strong"
    return "weak" if len({batch / devices for devices, batch in batches.items()}) == 1 else "mixed"


def _with_linearity(
    point: Point, first: Point, timings: dict[int, list[Timing]], request: Request
) -> Point:
    pair = first, point
    if first.fps and point.fps:
        costs = [each.devices / np.array(each.launch_fps) for each in pair]
    elif work := step_work(first, point, timings[point.devices][0].log, request):
        costs = [np.array([t.mean_s("wall")[0] for t in timings[each.devices]]) for each in pair]
        costs[1] /= work
    else:
        return point
    linearity = float(costs[0].mean() / costs[1].mean())
    return replace(
        point,
        linearity=linearity,
        linearity_interval=None if point is first else stats.ratio_interval(linearity, costs),
        speedup=linearity * point.devices / first.devices,
    )


def _with_causes(point: Point, own: WindowCosts, baseline: WindowCosts, scaling: Scaling) -> Point:
    parts = split(own, baseline, scaling != "weak") if point.linearity else None
    if parts is None:
        return point
    fps_without = {cause: point.devices / cost for cause, cost in parts.cost_without.items()}
    return replace(
        point,
        lost=parts.lost,
        lost_intervals=parts.intervals,
        unresolved=parts.unresolved,
        fps_without=fps_without,
    )


def _with_arithmetic(point: Point, run: RunData, plan: Plan) -> Point:
    firsts = (rank for data in run.trials.values() for rank in data.ranks[:1])
    counts = (done for rank in firsts for done in rank.all(Finished))
    flops = stats.mean(done.flops_per_sample for done in counts)
    if flops is None or point.fps_per_device is None:
        return point
    tflops = flops * point.fps_per_device / 1e12
    peaks = {peak_tflops(r.card.name if r.card else None, plan.precision) for r in point.ranks}
    peak = peaks.pop() if len(peaks) == 1 else None
    return replace(point, tflops_per_device=tflops, mfu=tflops / peak if peak else None)


def _with_failure(point: Point, task: Task, failures: Failures) -> Point:
    own = [f for t, f in failures.items() if f and (t.task, t.devices) == (task, point.devices)]
    # An interruption takes nothing from the launches of that size that had finished.
    faults = [failure for failure in own if failure.kind != "interrupted"]
    if faults or not point.is_measured:
        return replace(point, status="failed", failure=(faults or own or [NEVER_RAN])[0])
    return point


def _status(run: RunData, points: list[Point], failures: Failures) -> Status:
    if run.setup is None:
        return "partial"
    if run.header.command == "import" and all(point.is_measured for point in points):
        return "ok"
    if all(p.failure and p.failure.kind != "interrupted" and not p.is_measured for p in points):
        return "failed"
    rounds = (round_of_trials(run.request, run.setup.plan, r) for r in range(run.repeats))
    complete = all(failures.get(trial, NEVER_RAN) is None for trials in rounds for trial in trials)
    return "ok" if complete else "partial"
