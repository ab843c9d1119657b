"""A stored run of `tune` becomes its report."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from scalebench.analysis import stats
from scalebench.analysis.advice import sentence
from scalebench.analysis.common import saved_fields
from scalebench.analysis.findings.machine import noisy_machine
from scalebench.analysis.tuning.candidates import (
    ALTERS_TRAINING,
    COMPILING,
    SMALLEST_GAIN,
    can_grow_batch,
    crosses_epochs,
    is_stream,
    value_of,
)
from scalebench.analysis.tuning.search import FIRST_PROOF, Search, overhead_s, settings_of
from scalebench.results import Change, Failure, Interval, Tuning
from scalebench.settings.declarations import DEFAULT_REPEATS, FLAGS
from scalebench.settings.plan import Value
from scalebench.store.reading import RunData
from scalebench.text import humanize

# Launches that follow each other agree better than they do with those of another hour.
_NARROWEST_MARGIN = 0.01
_UNCOUNTED = Failure(
    rank=None,
    kind="exception",
    message="The job's samples could not be counted, so it has no FPS to raise.",
    action="`scalebench run` of the same job says what would settle the count.",
)
_CAVEATS = {
    "find_unused_parameters": "Keep find_unused_parameters if later steps skip part of the model.",
    "persistent_workers": "Persistent workers miss any change to the dataset after the epochs that "
    "were checked.",
    "broadcast_buffers": "Keep the broadcast if a rank changes a buffer later in training.",
    "no_sync": "An epoch's last update may have fewer batches, and its last batch must exchange "
    "gradients too. With --no-sync, a script that clips them clips each rank's own there.",
}
_COPIED_STREAM = (
    "A worker reads a copy of the iterable dataset, and no epoch ended in the check. If the "
    "dataset counts its own epochs in __iter__, the count is lost: keep num_workers=0."
)


def summarise_tuning(run: RunData) -> Tuning:
    if run.setup is None:
        return Tuning(status="partial", **saved_fields(run, []))
    search = Search(run)
    found, notes = _figures(search)
    # What the report says of the job is said of the job as it was given.
    own = {t: data for t, data in run.trials.items() if not settings_of(t)}
    return Tuning(
        devices=search.devices,
        emulated=search.plan.emulates(search.devices),
        tried=tuple(search.tried),
        is_search_complete=search.lacking is None,
        **found,
        **saved_fields(dataclasses.replace(run, trials=own), notes),
    )


def _figures(search: Search) -> tuple[dict[str, Any], list[str]]:
    """The fields that depend on how far the run came, and the notes that explain them."""
    run, failures = search.run, search.failures
    if not search.launches(()):
        failure = next(filter(None, failures.values()), None)
        return {"status": "failed" if failure else "partial", "failure": failure}, []
    baseline = search.size(())
    if not (fps := baseline.point.fps):
        return {"status": "failed", "failure": _UNCOUNTED}, []
    winner = max((settings_of(t) for t in run.trials if t.repeat >= FIRST_PROOF), default=())
    trials = search.proof(winner or search.best, run.cut.repeats if run.cut else 0)
    notes = list(_limits(search))
    nothing = {"status": "ok", "baseline_fps": fps, "tuned_fps": fps, "gain": 1.0}
    for trial in trials:
        if (failure := failures.get(trial)) and settings_of(trial):
            return nothing, [f"The search's best failed when launched again: {failure.message}"]
        if failure:
            return {"status": "failed", "baseline_fps": fps, "failure": failure}, notes
    if run.cut is None or not failures.keys() >= set(trials):
        return {"status": "partial", "baseline_fps": fps}, notes
    if not winner:
        return nothing, notes
    before, after = (
        search.evidence([run.trials[t] for t in trials if settings_of(t) == side]).point
        for side in ((), winner)
    )
    if not (before.fps and after.fps):
        return {"status": "failed", "baseline_fps": fps, "failure": _UNCOUNTED}, notes
    gain = after.fps / before.fps
    low, high = gain_interval(gain, np.array(after.launch_fps) / before.launch_fps)
    if low <= 1 or gain < 1 + SMALLEST_GAIN:
        unproved = (
            f"Fresh launches put the search's best at {low:.2f} to {high:.2f} times the baseline, "
            "which proves no gain worth a change. More --repeats narrow that."
        )
        fresh = {"baseline_fps": before.fps, "tuned_fps": before.fps, "pairs": before.launches}
        return nothing | fresh, [unproved, *notes]
    changes = tuple(_change(search, name, value) for name, value in winner)
    caveats = [_CAVEATS[each.setting] for each in changes if each.setting in _CAVEATS]
    if "workers" in dict(winner) and is_stream(baseline) and not crosses_epochs(baseline):
        caveats.append(_COPIED_STREAM)
    proved = {"baseline_fps": before.fps, "tuned_fps": after.fps, "gain": gain}
    return proved | {
        "status": "ok",
        "gain_interval": (low, high),
        "pairs": before.launches,
        "changes": changes,
        "loss_agrees": search.loss_agrees(winner),
    }, [*caveats, *notes]


def gain_interval(gain: float, ratios: np.ndarray) -> Interval:
    """From the pairs' ratios. It allows for the noise of a rerun with the default repeats too."""
    bounds = stats.interval(0.0, [np.log(ratios)])
    assert bounds
    margin = max(_NARROWEST_MARGIN, bounds[1] * math.sqrt(1 + len(ratios) / DEFAULT_REPEATS))
    return gain * math.exp(-margin), gain * math.exp(margin)


def _change(search: Search, name: str, value: Value) -> Change:
    baseline, startup_s = search.size(()), None
    before = value_of(baseline, name)
    if name in (*COMPILING, "channels_last"):
        # The first launch that had it, whose compiler's cache was not yet warm.
        had = (t for t, f in search.failures.items() if (name, value) in t.variant and not f)
        first = min((t for t in had if t.task == "train"), key=lambda trial: trial.repeat)
        startup_s = max(
            0.0, overhead_s(search.run.trials[first]) - overhead_s(baseline.launches[0])
        )
    if name == "no_find_unused_parameters":
        name, before, value = "find_unused_parameters", True, False
    return Change(
        setting=name,
        before=before,
        after=value,
        alters_training=name in ALTERS_TRAINING,
        action=sentence(baseline.advice.change(name, value)),
        startup_s=startup_s,
    )


def _limits(search: Search) -> Iterator[str]:
    """Why a faster setting may exist that the search did not find."""
    size, request = search.size(search.best), search.run.request
    if search.lacking and search.run.cut:
        launch_s = humanize.duration(stats.mean(d.ending.wall_s for d in size.launches if d.ending))
        yield (
            f"The time budget ended the search. A launch takes {launch_s}, and a search with its "
            "proof takes about 25 of them: raise --time-budget."
        )
    silent = (t for t, failure in search.failures.items() if failure and failure.kind == "hang")
    if any(name in COMPILING for trial in silent for name, _ in trial.variant):
        yield (
            "Compiling may only have needed more time than the search could give it. To find out, "
            "tune anew with a larger --time-budget."
        )
    if any(noisy_machine(search.size(()))):
        yield (
            "Other processes were busy on this machine, which can hide a gain. Tune again when it "
            "is quiet; `scalebench doctor` checks that."
        )
    waiting = (size.point.phases_s or {}).get("data") or 0.0
    if is_stream(size) and waiting > SMALLEST_GAIN * (size.point.step_s or 0):
        yield (
            f"Each step still waits {humanize.duration(waiting)} for data. More workers are not "
            "tried on an iterable dataset: they would repeat its samples, or change their order. "
            "If it shares its samples out among workers, raise their number yourself."
        )
    if "precision" in request.allow and request.job.kind not in FLAGS["precision"].jobs:
        yield "No other precision was tried, as a script chooses its own."
    if "batch" in request.allow and not can_grow_batch(size):
        yield "No larger batch was tried. That takes --batch-size, and {batch} on a script's line."
