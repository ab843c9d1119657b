"""A stored run becomes its report."""

from msgspec.structs import replace

from scalebench.analysis import saved, stats, throughput
from scalebench.analysis.attribution import Ladder, split
from scalebench.analysis.failures import verdict
from scalebench.analysis.findings import find
from scalebench.analysis.findings.evidence import Evidence
from scalebench.analysis.logs.summary import summarise_logs
from scalebench.analysis.peaks import peak_tflops
from scalebench.analysis.saved import NEVER_RAN, saved_fields
from scalebench.records import Built, Finished
from scalebench.results import Failure, Point, Report, Scaling
from scalebench.settings.plan import Plan, Trial, reference
from scalebench.store.reading import RunData, TrialData


def summarise(run: RunData) -> Report:
    request = run.request
    if request.job.is_logged:
        return summarise_logs(run)
    plan = run.setup.plan if run.setup else Plan(sizes=request.gpus or ())
    failures = {trial: verdict(data, request) for trial, data in run.trials.items()}

    def finished(trial: Trial) -> list[TrialData]:
        trials = (replace(trial, repeat=repeat) for repeat in range(run.repeats))
        return [run.trials[each] for each in trials if failures.get(each, NEVER_RAN) is None]

    launches = {n: finished(Trial("train", n)) for n in plan.sizes}
    ladders = {
        n: Ladder.of(launches[n], finished(reference(plan.batch_sizes[n])))
        for n in plan.sizes
        if launches[n]
    }
    measured = {n: throughput.measure(launches[n], ladders[n], request) for n in ladders}
    scaling = saved.scaling(request, list(measured.values()))
    points = []
    for devices in plan.sizes:
        # A script's batch is known only once it has been seen.
        batch = plan.batch_sizes.get(devices) if request.job.is_workload else None
        point = Point(
            devices=devices,
            status="failed",
            batch_per_device=batch,
            global_batch=batch and batch * devices * request.grad_accum,
        )
        if devices in ladders:
            point = _with_scaling(measured[devices], ladders, plan, scaling)
            point = _with_arithmetic(point, run, plan)
        points.append(saved.with_failure(point, "train", failures))

    status = saved.status(run, points, failures)
    evidence = [Evidence(run, plan, p, points, launches[p.devices]) for p in points if p.fps]
    return Report(
        status=status,
        scaling=scaling,
        baseline=plan.sizes[0] if plan.sizes else None,
        points=tuple(points),
        findings=find(evidence),
        **saved_fields(run, _notes(run, points, failures)),
    )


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


def _notes(run: RunData, points: list[Point], failures: dict[Trial, Failure | None]) -> list[str]:
    notes = saved.size_notes(run, points)
    for trial, failure in failures.items():
        if trial.task == "reference" and failure and failure.kind != "interrupted":
            batch = run.trials[trial].batch_size
            notes.append(f"One device alone failed at batch {batch}: {failure.message}")
    request, plan = run.request, run.setup.plan if run.setup else Plan()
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
