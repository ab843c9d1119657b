"""The notes under a sweep's table: what is missing from it, and what differed from the request."""

from scalebench.records import Built
from scalebench.results import Failure, Point
from scalebench.settings.declarations import DEFAULT_REPEATS
from scalebench.settings.plan import Plan, Trial
from scalebench.store.reading import RunData
from scalebench.text import humanize


def size_notes(run: RunData, points: list[Point]) -> list[str]:
    notes = []
    if run.cut:
        notes.append(
            f"The time budget left {humanize.count(run.repeats, 'launch', 'launches')} per size, "
            f"not {DEFAULT_REPEATS}{', so FPS has no interval' if run.repeats == 1 else ''}. "
            f"For more, raise --time-budget (now {run.request.time_budget:g} s)."
        )
    if points and points[0].devices > 1:
        notes.append(f"The baseline is {points[0].devices} devices, not one.")
    if points and not points[0].is_measured and any(point.is_measured for point in points):
        notes.append("The baseline has no result, so there is FPS but no speed-up or linearity.")
    return notes


def rank_notes(
    run: RunData, plan: Plan, points: list[Point], failures: dict[Trial, Failure | None]
) -> list[str]:
    notes = []
    for trial, failure in failures.items():
        if trial.task == "reference" and failure and failure.kind != "interrupted":
            batch = run.trials[trial].batch_size
            notes.append(f"One device alone failed at batch {batch}: {failure.message}")
    notes += [_late_note(p, p.controlled_failure) for p in points if p.controlled_failure]
    request = run.request
    for point in points:
        asked = plan.batch_sizes.get(point.devices)
        if point.fps and (request.batch_size or request.global_batch_size):
            seen = (point.batch_per_device, (point.global_batch or 0) // point.devices)
            if asked not in seen:
                notes.append(f"The batch per device was {seen[0]}, not the {asked} asked for.")
    loaders = [b.loader for data in run.trials.values() for b in data.ranks[0].all(Built)]
    if any(loader.workers and not loader.persistent for loader in loaders):
        notes.append("The loader lacks persistent_workers=True, so its workers restart each epoch.")
    if any("unseparated" in point.resolved for point in points):
        notes.append("Causes that no window could take away alone are shown as unseparated.")
    if request.epochs and not request.warmup:
        notes.append("Epoch 1 includes lazy set-up; --warmup N leaves its first N steps out.")
    return notes


def _late_note(point: Point, failure: Failure) -> str:
    how = "was interrupted" if failure.kind == "interrupted" else "failed"
    note = (
        f"A launch of {humanize.devices(point.devices)} {how} after its real window, so "
        "its FPS stands but the causes of lost linearity are unknown."
    )
    if failure.kind == "interrupted":
        return f"{note} {failure.action}"
    on_rank = "" if failure.rank is None else f"Rank {failure.rank}: "
    log = f" See {failure.log}." if failure.log else ""
    return f"{note} {on_rank}{failure.message.rstrip('.')}.{log} --no-explain skips those windows."
