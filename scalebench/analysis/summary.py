"""A stored run becomes its report."""

from typing import Any

from msgspec.structs import replace

from scalebench import words
from scalebench.analysis import stats, throughput
from scalebench.analysis.attribution import Ladder, split
from scalebench.analysis.failures import RESUME, verdict
from scalebench.analysis.findings import find
from scalebench.analysis.findings.evidence import Evidence
from scalebench.analysis.peaks import peak_tflops
from scalebench.records import Built, Finished, Note
from scalebench.results import Failure, Point, Report, Scaling, Status
from scalebench.spec import DEFAULT_REPEATS, Plan, Request, Task, Trial, round_of_trials
from scalebench.store.reading import RunData, TrialData

NEVER_RAN = Failure(
    rank=None, kind="interrupted", message="The sweep ended before this size ran.", action=RESUME
)


def saved_fields(run: RunData, notes: list[str]) -> dict[str, Any]:
    """The fields that every kind of report shares."""
    header, setup = run.header, run.setup
    firsts = [data.ranks[0] for data in run.trials.values()]
    said = [note.text for rank in firsts for note in rank.all(Note)]
    torn = [f"Dropped a torn last line of {p}." for data in run.trials.values() for p in data.torn]
    return {
        "command": header.command,
        "folder": str(run.folder),
        "created": header.created,
        "tool_version": header.tool_version,
        "request": header.request,
        "plan": setup.plan if setup else None,
        "hardware": setup.hardware if setup else None,
        "machine": header.machine,
        "workload": max(
            (built for rank in firsts for built in rank.all(Built)),
            key=lambda built: built.sync_bn,
            default=None,
        ),
        "notes": tuple(dict.fromkeys([*(setup.plan.notes if setup else ()), *notes, *said, *torn])),
    }


def summarise(run: RunData) -> Report:
    request = run.header.request
    plan = run.setup.plan if run.setup else Plan(sizes=request.gpus or ())
    failures = {trial: verdict(data, request) for trial, data in run.trials.items()}

    def finished(task: Task, devices: int, batch_size: int | None) -> list[TrialData]:
        trials = (Trial(task, devices, batch_size or 0, repeat) for repeat in range(run.repeats))
        return [run.trials[trial] for trial in trials if failures.get(trial, NEVER_RAN) is None]

    launches = {n: finished("train", n, plan.batch_sizes.get(n)) for n in plan.sizes}
    ladders = {
        n: Ladder.of(launches[n], finished("reference", 1, plan.batch_sizes[n]))
        for n in plan.sizes
        if launches[n]
    }
    measured = {n: throughput.measure(launches[n], ladders[n], request) for n in ladders}
    scaling = _scaling(request, list(measured.values()))
    points = []
    for devices in plan.sizes:
        # A script's batch is known only once it has been seen.
        batch = None if request.script else plan.batch_sizes.get(devices)
        point = Point(
            devices=devices,
            status="failed",
            batch_per_device=batch,
            global_batch=batch and batch * devices * request.grad_accum,
        )
        if devices in ladders:
            point = _with_scaling(measured[devices], ladders, plan, scaling)
            point = _with_arithmetic(point, run, plan)
        own = [f for t, f in failures.items() if f and (t.task, t.devices) == ("train", devices)]
        # An interruption takes nothing from the launches of that size that had finished.
        faults = [failure for failure in own if failure.kind != "interrupted"]
        if faults or devices not in ladders:
            point = replace(point, status="failed", failure=(faults or own or [NEVER_RAN])[0])
        points.append(point)

    status = _status(run, points, failures)
    evidence = [Evidence(run, plan, p, points, launches[p.devices]) for p in points if p.fps]
    return Report(
        status=status,
        scaling=scaling,
        baseline=plan.sizes[0] if plan.sizes else None,
        points=tuple(points),
        findings=find(evidence),
        **saved_fields(run, _notes(run, points, failures)),
    )


def _scaling(request: Request, points: list[Point]) -> Scaling:
    """By the batches seen: a script or a ready loader need not use the one it is given."""
    if len(points) < 2:
        return "strong" if request.global_batch_size else "weak"
    if len({point.global_batch for point in points}) == 1:
        return "strong"
    return "weak" if len({(p.global_batch or 0) / p.devices for p in points}) == 1 else "mixed"


def _with_scaling(point: Point, ladders: dict[int, Ladder], plan: Plan, scaling: Scaling) -> Point:
    baseline, own = ladders.get(plan.sizes[0]), ladders[point.devices]
    if baseline is None:
        return point
    pair = [baseline.rungs["real"], own.rungs["real"]]
    linearity = float(pair[0].mean() / pair[1].mean())
    relative = [costs / costs.mean() for costs in pair]
    point = replace(
        point,
        linearity=linearity,
        linearity_interval=None
        if own is baseline
        else stats.positive_interval(linearity, relative),
        speedup=linearity * point.devices / plan.sizes[0],
    )
    parts = split(own, baseline, scaling != "weak")
    if parts is None:
        return point
    fps_without = {cause: point.devices / cost for cause, cost in parts.cost_without.items()}
    return replace(point, lost=parts.lost, lost_intervals=parts.intervals, fps_without=fps_without)


def _with_arithmetic(point: Point, run: RunData, plan: Plan) -> Point:
    counts = (done for data in run.trials.values() for done in data.ranks[0].all(Finished))
    flops = stats.mean(done.flops_per_sample for done in counts)
    if flops is None or point.fps_per_device is None:
        return point
    tflops = flops * point.fps_per_device / 1e12
    peaks = {peak_tflops(r.card.name if r.card else None, plan.precision) for r in point.ranks}
    peak = peaks.pop() if len(peaks) == 1 else None
    return replace(point, tflops_per_device=tflops, mfu=tflops / peak if peak else None)


def _status(run: RunData, points: list[Point], failures: dict[Trial, Failure | None]) -> Status:
    if run.setup is None:
        return "partial"
    if all(p.failure and p.failure.kind != "interrupted" and not p.fps for p in points):
        return "failed"
    rounds = (round_of_trials(run.header.request, run.setup.plan, r) for r in range(run.repeats))
    complete = all(failures.get(trial, NEVER_RAN) is None for trials in rounds for trial in trials)
    return "ok" if complete else "partial"


def _notes(run: RunData, points: list[Point], failures: dict[Trial, Failure | None]) -> list[str]:
    notes = []
    if run.cut:
        notes.append(
            f"The time budget left {words.count(run.repeats, 'launch', 'launches')} per size, not "
            f"{DEFAULT_REPEATS}{', so there are no intervals' if run.repeats == 1 else ''}. "
            f"For more, raise --time-budget (now {run.header.request.time_budget:g} s)."
        )
    if points and points[0].devices > 1:
        notes.append(f"The baseline is {points[0].devices} devices, not one.")
    if len(points) > 1 and not points[0].fps and any(point.fps for point in points):
        notes.append("The baseline has no result, so there is FPS but no speed-up or linearity.")
    for trial, failure in failures.items():
        if trial.task == "reference" and failure and failure.kind != "interrupted":
            notes.append(f"One device alone failed at batch {trial.batch_size}: {failure.message}")
    request, plan = run.header.request, run.setup.plan if run.setup else Plan()
    for point in points:
        asked = plan.batch_sizes.get(point.devices)
        if point.fps and (request.batch_size or request.global_batch_size):
            seen = (point.batch_per_device, (point.global_batch or 0) // point.devices)
            if asked not in seen:
                notes.append(f"The batch per device was {seen[0]}, not the {asked} asked for.")
    loaders = [b.loader for data in run.trials.values() for b in data.ranks[0].all(Built)]
    if any(loader.workers and not loader.persistent for loader in loaders):
        notes.append("The loader lacks persistent_workers=True, so its workers restart each epoch.")
    if any(point.lost and "unseparated" in point.lost for point in points):
        notes.append("Causes that no window could take away alone are shown as unseparated.")
    if request.epochs and not request.warmup:
        notes.append("Epoch 1 includes lazy set-up; --warmup N leaves its first N steps out.")
    return notes
