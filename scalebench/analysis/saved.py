"""What every report on a stored run shares, whatever its launches were."""

from typing import Any

from msgspec.structs import replace

from scalebench.analysis.failures import RESUME
from scalebench.records import Built, Note
from scalebench.results import Failure, Point, RequestView, Scaling, Status
from scalebench.settings.declarations import DEFAULT_REPEATS
from scalebench.settings.plan import Task, Trial, round_of_trials
from scalebench.settings.request import Request
from scalebench.store.reading import RunData
from scalebench.text import humanize

NEVER_RAN = Failure(
    rank=None, kind="interrupted", message="The sweep ended before this size ran.", action=RESUME
)
Failures = dict[Trial, Failure | None]


def saved_fields(run: RunData, notes: list[str]) -> dict[str, Any]:
    """The fields of `Saved`, but for the status."""
    header, setup = run.header, run.setup
    firsts = [rank for data in run.trials.values() for rank in data.ranks[:1]]
    said = [note.text for rank in firsts for note in rank.all(Note)]
    torn = [f"Dropped a torn last line of {p}." for data in run.trials.values() for p in data.torn]
    if run.unknown_settings:
        names = humanize.series(run.unknown_settings)
        notes = [*notes, f"A newer scalebench made this run. This one does not know its {names}."]
    return {
        "command": header.command,
        "folder": str(run.folder),
        "created": header.created,
        "tool_version": header.tool_version,
        "request": RequestView.of(run.request),
        "workload_sha256": header.workload_sha256,
        "plan": setup.plan.masked() if setup and header.command != "import" else None,
        "hardware": setup.hardware if setup else None,
        "machine": header.machine,
        "nodes": setup.nodes if setup else (),
        "workload": max(
            (built for rank in firsts for built in rank.all(Built)),
            key=lambda built: built.sync_bn,
            default=None,
        ),
        "notes": tuple(dict.fromkeys([*(setup.plan.notes if setup else ()), *notes, *said, *torn])),
    }


def with_failure(point: Point, task: Task, failures: Failures) -> Point:
    own = [f for t, f in failures.items() if f and (t.task, t.devices) == (task, point.devices)]
    # An interruption takes nothing from the launches of that size that had finished.
    faults = [failure for failure in own if failure.kind != "interrupted"]
    if faults or not point.is_measured:
        return replace(point, status="failed", failure=(faults or own or [NEVER_RAN])[0])
    return point


def scaling(request: Request, points: list[Point]) -> Scaling:
    """By the batches seen: a script or a ready loader need not use the one it is given."""
    if len(points) < 2:
        return "strong" if request.global_batch_size else "weak"
    if len({point.global_batch for point in points}) == 1:
        return "strong"
    return "weak" if len({(p.global_batch or 0) / p.devices for p in points}) == 1 else "mixed"


def status(run: RunData, points: list[Point], failures: Failures) -> Status:
    if run.setup is None:
        return "partial"
    if all(p.failure and p.failure.kind != "interrupted" and not p.is_measured for p in points):
        return "failed"
    rounds = (round_of_trials(run.request, run.setup.plan, r) for r in range(run.repeats))
    complete = all(failures.get(trial, NEVER_RAN) is None for trials in rounds for trial in trials)
    return "ok" if complete else "partial"


def size_notes(run: RunData, points: list[Point]) -> list[str]:
    notes = []
    if run.cut:
        notes.append(
            f"The time budget left {humanize.count(run.repeats, 'launch', 'launches')} per size, "
            f"not {DEFAULT_REPEATS}{', so there are no intervals' if run.repeats == 1 else ''}. "
            f"For more, raise --time-budget (now {run.request.time_budget:g} s)."
        )
    if points and points[0].devices > 1:
        notes.append(f"The baseline is {points[0].devices} devices, not one.")
    if points and not points[0].is_measured and any(point.is_measured for point in points):
        notes.append("The baseline has no result, so there is FPS but no speed-up or linearity.")
    return notes
