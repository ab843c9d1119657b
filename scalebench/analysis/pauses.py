"""What pauses have cost a launch. store/pauses.py has already left out the ranks' steps."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from scalebench.analysis.logs.stretches import Stretches, stretches
from scalebench.records import Paused
from scalebench.settings.goal import goal_of
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData

# Lines that waited in the terminal are all read within this time of a pause's end.
_BACKLOG_S = 0.3
_FEWEST_LEFT = 2


def paused_s(by_node: Sequence[Sequence[Paused]]) -> float:
    """Of the node that stood still longest, as nodes are usually stopped together."""
    return max((sum(pause.length_s for pause in pauses) for pauses in by_node), default=0.0)


def unpaused_log(data: TrialData, request: Request) -> Stretches:
    """A command's lines, but for those whose figures may hold a pause."""
    log = stretches(data, request)
    if not (any(data.pauses) and len(log.measured)):
        return log
    rows = np.concatenate([log.warmup, log.measured])
    passed, seen_s = np.cumsum(rows["passed"]), rows["seen_s"]
    kept = np.full(len(rows), log.source.meaning.mean != "whole")
    for pause in data.pauses[0]:
        first, held = np.searchsorted(seen_s, (pause.began_s, pause.ended_s + _BACKLOG_S))
        # A mean over the latest steps holds the pause until it has forgotten that step.
        forgotten = passed[min(held, len(rows) - 1)] + (log.source.meaning.window or 0)
        kept[first : max(held + 1, int(np.searchsorted(passed, forgotten))) + 1] = False
        rows["at_s"][seen_s > pause.ended_s] -= pause.length_s
    kept[: len(log.warmup)] = False
    measured = rows[kept]
    measured["passed"] = np.diff(passed[kept], prepend=log.warmup["passed"].sum())
    return dataclasses.replace(log, measured=measured)


def steps_left_out(data: TrialData, request: Request) -> int:
    """Of the measured window."""
    if not (request.job.is_logged and any(data.pauses)):
        return data.paused_steps
    whole, left = stretches(data, request), unpaused_log(data, request)
    return int(whole.measured["steps"].sum() - left.measured["steps"].sum())


def is_spoiled(data: TrialData, request: Request) -> bool:
    """Whether pauses have left too little of the measured window to stand for it."""
    if not (gone := steps_left_out(data, request)):
        return False
    if request.job.is_logged:
        left = unpaused_log(data, request).measured["steps"].sum()
    else:
        left = data.window("real").shape[1]
    return bool(left < max(gone, _FEWEST_LEFT))


def deserves_another_launch(data: TrialData, request: Request, repeated: int) -> bool:
    """`repeated` is how often it has been measured again already."""
    ending = data.ending
    if not (any(data.pauses) and ending and ending.reason in ("exited", "failed")):
        return False
    if is_spoiled(data, request):
        return repeated < 2
    if data.trial.task in ("verify", "alone"):
        return False
    # Unless the user fixed their length, the ranks cut their windows to fit the time that was left.
    is_whole = data.trial.task == "train" and any((request.steps, request.epochs, goal_of(request)))
    return repeated < 1 and (ending.reason == "failed" or not is_whole)
