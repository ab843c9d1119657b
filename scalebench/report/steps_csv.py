"""Every step of every rank as CSV. No cell holds a user's text."""

import csv
import math
from typing import TextIO

from scalebench.analysis.curves import has_steps
from scalebench.analysis.logs.stretches import stretches
from scalebench.errors import UsageError
from scalebench.records import PHASES, WINDOWS
from scalebench.store.reading import RunData
from scalebench.store.steps import as_count

_LOGGED = ("epoch", "step", "steps", "step_s", "data_s", "fps", "loss")
_COUNTS: tuple[str, ...] = ("epoch", "samples", "units")
_SECONDS = (
    "wall_s",
    *(f"{phase}_s" for phase in PHASES),
    "validation_s",
    "host_wait_s",
    "gc_s",
    "compile_s",
    "collectives_s",
)


def write_steps(run: RunData, file: TextIO, every_window: bool = False) -> None:
    """By default only the steps behind the FPS, so that summing a column cannot mislead."""
    if run.header.command == "comm":
        message = f"{run.folder} holds a `scalebench comm` run, which has no training steps."
        raise UsageError(message, "Use --json for its figures.")
    if run.request.job.is_logged:
        _write_stretches(run, file)
        return
    writer = csv.writer(file, lineterminator="\n")
    counts, seconds = _COUNTS, _SECONDS
    if run.header.command == "watch":
        # A row may be a stretch: the means of `steps` steps, the last of which is `step`.
        counts, seconds = ("steps", *counts), (*seconds, "checkpoint_s", "stall_s")
    writer.writerow(["devices", "repeat", "rank", "window", "step", *counts, *seconds, "loss"])
    for trial in sorted(run.trials, key=lambda trial: (trial.devices, trial.repeat)):
        for rank, data in enumerate(run.trials[trial].ranks):
            numbers = dict.fromkeys(WINDOWS, 0)
            for step in data.steps if every_window else data.window("real"):
                window = WINDOWS[step["window"]]
                numbers[window] += int(step["steps"])
                label = window if trial.task == "train" else f"{trial.task}-{window}"
                if run.trials[trial].added:
                    label = f"emulated-{label}"
                known = not math.isnan(step["loss"]) or step["nonfinite"]
                writer.writerow(
                    [trial.devices, trial.repeat, rank, label, numbers[window]]
                    + [as_count(step[name]) for name in counts]
                    + [f"{step[name]:.9f}" for name in seconds]
                    + [f"{step['loss']:.6g}" if known else ""]
                )


def _write_stretches(run: RunData, file: TextIO) -> None:
    """A row covers `steps` steps, as the log's line did."""
    trials = sorted(run.trials, key=lambda trial: (trial.devices, trial.repeat))
    found = {trial: stretches(run.trials[trial], run.request) for trial in trials}
    if not any(map(has_steps, found.values())):
        raise UsageError(f"{run.folder} holds no steps.", "Use --csv-sizes for its figures.")
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["devices", "repeat", *_LOGGED])
    for trial, each in found.items():
        for row in each.measured[list(_LOGGED)].tolist() if has_steps(each) else ():
            cells = ("" if math.isnan(value) else f"{value:.9g}" for value in row)
            writer.writerow([trial.devices, trial.repeat, *cells])
