"""What every report on a stored run shares, whatever its launches were."""

from typing import Any

from scalebench.analysis.failures import RESUME
from scalebench.analysis.pauses import is_spoiled, paused_s
from scalebench.analysis.remedies import way_past_protection
from scalebench.records import Built, Note
from scalebench.results import Failure, RequestView
from scalebench.store.reading import RunData
from scalebench.text import humanize

NEVER_RAN = Failure(
    rank=None, kind="interrupted", message="The sweep ended before this size ran.", action=RESUME
)


def saved_fields(run: RunData, notes: list[str]) -> dict[str, Any]:
    """The fields of `Saved`, but for the status."""
    header, setup = run.header, run.setup
    firsts = [rank for data in run.trials.values() for rank in data.ranks[:1]]
    said = [note.text for rank in firsts for note in rank.all(Note)]
    torn = [f"Dropped a torn last line of {p}." for data in run.trials.values() for p in data.torn]
    notes = [*notes, *_file_notes(run), *_pause_notes(run)]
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


def _pause_notes(run: RunData) -> list[str]:
    """For what the `paused` finding cannot cover: a size with no figure, or with no steps."""
    notes = []
    for trial, data in run.trials.items():
        if not any(data.pauses):
            continue
        launch = f"A launch of {humanize.devices(trial.devices)}"
        paused = f"{launch} was paused for {humanize.duration(paused_s(data.pauses))}"
        if is_spoiled(data, run.request):
            notes.append(f"{paused}, which left too few steps. {RESUME}")
        elif trial.task in ("comm", "reader"):
            notes.append(f"{paused}, so one of its speeds may be too low. Measure again.")
    return notes


def _file_notes(run: RunData) -> list[str]:
    notes = []
    if run.written:
        notes.append(f"Your files are unchanged. What the job wrote is in {run.written}.")
    endings = (data.ending for data in run.trials.values() if data.ending)
    if ending := next((e for e in endings if e.refused_write and e.reason == "exited"), None):
        notes.append(
            "The job went on after a write had failed, so the figures lack that write's time. "
            f"It printed: {ending.refused_write}. {way_past_protection(ending)}"
        )
    return notes
