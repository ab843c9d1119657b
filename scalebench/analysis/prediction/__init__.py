"""Estimates sizes that were not measured: by a model of the step, or failing that by a curve."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from scalebench.analysis.attribution import cost
from scalebench.analysis.failures import verdict
from scalebench.analysis.gate import trains_apart
from scalebench.analysis.prediction import parts
from scalebench.analysis.prediction.curve import Curve
from scalebench.analysis.prediction.model import Model, WhatIf
from scalebench.analysis.ranking import priced
from scalebench.errors import UsageError
from scalebench.results import Estimate, Point, Prediction, Report
from scalebench.settings.declarations import MAX_DEVICES, flag
from scalebench.store.reading import RunData
from scalebench.text import humanize

CPU_RANKS_PER_NODE = 8
_CURVE = (
    "This is a curve through the measured speeds, as the model of a step does not fit this run. "
    "It cannot name a limit, nor see a cliff such as a reader that saturates."
)


def predict(
    run: RunData,
    report: Report,
    sizes: Sequence[int],
    least: float,
    what_ifs: dict[str, Any],
    price: float | None = None,
) -> Prediction:
    """`what_ifs` holds those fields of WhatIf that were given."""
    points = _sound_points(report)
    sizes = sizes or _default_sizes(report, points, what_ifs)
    by_curve = report.workload is None or not all(map(_fits_the_model, points))
    how = _by_curve if by_curve else _by_model
    estimator, per_node, most, notes = how(run, report, points, sizes, what_ifs)
    failed = {p.devices: p for p in report.points if p.failure and p.failure.kind != "interrupted"}
    tried = {point.devices: point for point in points} | failed
    # A size that was tried stands as it is, unless a what-if changes it.
    known = {} if what_ifs and not by_curve else tried
    first_failed = min(failed, default=math.inf)

    def estimate(devices: int) -> Estimate:
        found = estimator(devices)
        if devices in known:
            return _as_measured(known[devices], found.limit)
        return structs.replace(found, guess=found.guess or devices >= first_failed)

    largest = first_limit = None
    first = points[0].devices
    steps = {*range(first, 2 * per_node), *range(per_node, 16 * per_node, per_node)}
    steps |= {per_node * k << power for k in range(8, 16) for power in range(10)}
    if failed:
        # Nothing says how far beyond the last sound size the job still runs.
        most = max([first, *(p.devices for p in points if p.devices < first_failed)])
    searched = sorted(n for n in {*steps, *sizes, *known, most} if first <= n <= most)

    def keeps_it(found: Estimate) -> bool:
        return found.devices < first_failed and (found.linearity or 0) >= least

    keeps = True
    for devices in searched:
        found = estimate(devices)
        keeps = keeps and keeps_it(found)
        largest = devices if keeps else largest
        first_limit = first_limit or (found if found.limit else None)
        if not keeps and (first_limit or by_curve):
            break
    if largest and not keeps and largest >= 16 * per_node:
        # The search took strides there; whole nodes may still fit within the last.
        while largest + per_node <= most and keeps_it(estimate(largest + per_node)):
            largest += per_node
    if largest and estimate(largest).guess:
        notes.append(f"The largest size, {largest}, rests on a guess at the link.")
    return Prediction(
        method="curve" if by_curve else "model",
        folder=report.folder,
        target=report.request.job.target,
        measured=tuple(priced(_as_measured(tried[n], None), price) for n in sorted(tried)),
        points=tuple(priced(estimate(devices), price) for devices in sizes),
        min_linearity=least,
        largest_devices=largest,
        searched_devices=most,
        first_limit=first_limit.limit if first_limit else None,
        first_limit_devices=first_limit.devices if first_limit else None,
        notes=tuple(notes),
        price=price,
        unit=report.unit,
    )


def _sound_points(report: Report) -> list[Point]:
    if report.watch:
        message = f"{report.folder} is a watched run, which has one size and so shows no scaling."
        raise UsageError(message, "Measure the same command with `scalebench run --explain`.")
    points = [point for point in report.points if point.linearity is not None]
    if not points:
        remedy = "Predict from a run whose smallest size succeeded."
        raise UsageError(f"{report.folder} has no measured baseline.", remedy)
    if any(trains_apart(report, point) for point in points):
        message = f"The ranks of {report.folder} never shared gradients, so it shows no scaling."
        raise UsageError(message, "See its finding not-data-parallel.")
    if report.workload and not all(point.fps for point in points):
        message = f"{report.folder} has no settled count of samples, and so no FPS."
        raise UsageError(message, "Its report says what would settle it.")
    return points


def _default_sizes(report: Report, points: list[Point], what_ifs: dict[str, Any]) -> list[int]:
    """Multiples of the largest size, as far as a fixed global batch has a sample for each."""
    last, total = points[-1], what_ifs.get("global_batch_size")
    if report.scaling == "strong" and not (total or what_ifs.get("batch_size")):
        total = last.global_batch
    passes = what_ifs.get("grad_accum") or (report.workload.passes if report.workload else 1)
    most = min(MAX_DEVICES, total // passes) if total else MAX_DEVICES
    return [n for k in (2, 4, 8) if (n := k * last.devices) <= most] or [last.devices]


def _fits_the_model(point: Point) -> bool:
    """The model is of one batch size, with a whole replica on each device."""
    is_split = point.layout is not None and point.layout.data < point.devices
    return bool(point.global_batch) and not is_split


def _as_measured(point: Point, limit: str | None) -> Estimate:
    return Estimate(
        devices=point.devices,
        predicted=False,
        fps=point.fps,
        fps_interval=point.fps_interval,
        linearity=point.linearity,
        linearity_interval=point.linearity_interval,
        nodes=point.nodes,
        limit=limit if point.is_measured else None,
        failure=point.failure.message if point.failure else None,
    )


_Method = tuple[Callable[[int], Estimate], int, int, list[str]]
"""The estimate for a size; devices per node; the largest size that can be; and notes."""


def _by_curve(
    run: RunData,
    report: Report,
    points: list[Point],
    sizes: Sequence[int],
    what_ifs: dict[str, Any],
) -> _Method:
    for name in what_ifs.keys() - {"per_node"}:
        raise UsageError(
            f"This run is predicted by a curve, to which {flag(name)} cannot apply.",
            "Drop it. It needs a data-parallel job with one batch size, measured by its ranks.",
        )
    if len(points) < 2:
        raise UsageError(
            f"{report.folder} has one size, and a curve needs two.", "Add another size."
        )
    is_fixed = report.scaling == "strong"
    last, curve = points[-1], Curve(points, is_fixed)
    most = min(MAX_DEVICES, last.global_batch or MAX_DEVICES) if is_fixed else MAX_DEVICES
    if max(sizes, default=0) > most:
        message = f"The global batch has too few samples for more than {most} devices."
        raise UsageError(message, "Ask for fewer with --gpus.")
    spans = (last.nodes or 1) > 1
    per_node = what_ifs.get("per_node") or (
        last.devices // (last.nodes or 1) if spans else max(last.devices, CPU_RANKS_PER_NODE)
    )
    notes = [_CURVE]
    if not spans and max(sizes, default=0) > per_node:
        notes.append(
            f"Beyond {per_node} devices this is a guess: that may cross nodes, and nothing says "
            "that a link between nodes was measured."
        )

    def estimate(devices: int) -> Estimate:
        return curve.estimate(devices, is_guess=not spans and devices > per_node)

    # A curve says little of sizes far beyond those it was drawn through.
    return estimate, per_node, min(most, max([8 * last.devices, *sizes])), notes


def _by_model(
    run: RunData,
    report: Report,
    points: list[Point],
    sizes: Sequence[int],
    what_ifs: dict[str, Any],
) -> _Method:
    assert run.setup and run.setup.hardware
    plan, request = run.setup.plan, run.request
    done = [data for data in run.trials.values() if verdict(data, request) is None]
    trained = [data for data in done if data.trial.task == "train"]
    found = [
        parts.measured(p, [d for d in trained if d.trial.devices == p.devices]) for p in points
    ]
    solo_s = {
        data.batch_size: each * float(data.window("cached")["samples"].mean())
        for data in done
        if data.trial.task == "reference" and (each := cost(data, "cached"))
    }
    model = Model(report, found, solo_s, run.setup.remote_data)
    cards = len(run.setup.hardware.cards) or CPU_RANKS_PER_NODE
    as_run = WhatIf(per_node=plan.per_node or max(cards, points[-1].devices))
    case = replace(as_run, **what_ifs)
    batch, _ = model.batch_at(1, case)
    is_fixed = model.batch_at(2, case)[0] < batch
    most = min(MAX_DEVICES, int(batch)) if is_fixed else MAX_DEVICES
    if max(sizes, default=0) > most or most < points[0].devices:
        raise UsageError(
            f"The global batch has too few samples for more than {most} devices.",
            "Raise it with --global-batch-size, or let it grow with --batch-size.",
        )
    notes = _model_notes(model, report, case, sizes)
    return lambda devices: model.estimate(devices, case, as_run), case.per_node, most, notes


def _model_notes(model: Model, report: Report, case: WhatIf, sizes: Sequence[int]) -> list[str]:
    notes = []
    if max(sizes, default=0) > case.per_node:
        notes.append(f"A node is taken to hold {case.per_node}; --nproc-per-node changes that.")
    if guessed := [devices for devices in sizes if model.is_guess(devices, case)]:
        network = model.network(max(guessed), case)
        link = f"between devices ({network.inside.name})"
        if network.is_guess(max(guessed)):
            link = f"between nodes ({network.across.name})"
        notes.append(
            f"At {humanize.series(guessed)} this is a guess: the run has no figure for the link "
            f"{link}. Give --link-speed, or measure a size that crosses it."
        )
    ceiling_fps = model.last.ceiling_fps
    if report.workload and report.workload.loader.kind == "pool":
        notes.append("The run used synthetic data, so no reader is in these figures.")
    elif not (model.reader.was_reached or case.reader_fps):
        seen = f"gave {humanize.number(ceiling_fps)} FPS and " if ceiling_fps else ""
        notes.append(
            f"The reader {seen}met no shared limit; storage may set one at a larger size. "
            "`scalebench reader --gpus N` measures it, and --reader-fps applies it."
        )
    batch, _ = model.batch_at(max(sizes, default=1), case)
    if batch != model.first.point.batch_per_device and not model.knows_batches:
        notes.append("Only one batch size was measured, so work is taken to grow in step with it.")
    if report.request.strategy == "fsdp":
        notes.append("FSDP's traffic is taken as one and a half all-reduces, which is rough.")
    if any(finding.id == "noisy-machine" for finding in report.findings):
        notes.append("The run was measured on a busy machine, and passes its errors on.")
    return notes
