"""A launch that failed after its real window still has that window's figure."""

import dataclasses

import numpy as np

from scalebench.analysis.pauses import is_spoiled
from scalebench.records import WINDOWS, Built, Counted, Emulated, Measured, Record
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData

_OWN_TRAINING = [WINDOWS.index("warmup"), WINDOWS.index("real")]


def has_whole_real_window(data: TrialData, request: Request) -> bool:
    """With no controlled windows, a failure after the last step is the job's own."""
    if not (request.explain and data.trial.task == "train"):
        return False
    # Any rank's word will do: the one that failed may have held up the others.
    measured = next(filter(None, (rank.first(Measured) for rank in data.ranks)), None)
    # A script's samples are settled only once its real window is over.
    needed: type[Record] = Counted if request.job.kind == "script" else Built
    if data.added:
        needed = Emulated
    if measured is None or not all(rank.first(needed) for rank in data.ranks):
        return False
    is_whole = data.window("real").shape[1] + data.paused_steps == measured.steps
    return is_whole and not is_spoiled(data, request)


def up_to_real_window(data: TrialData) -> TrialData:
    """Without the controlled windows, whose ranks were about to fail or waited for one that had."""
    ranks = [
        dataclasses.replace(rank, steps=rank.steps[np.isin(rank.steps["window"], _OWN_TRAINING)])
        for rank in data.ranks
    ]
    return dataclasses.replace(data, ranks=ranks, _windows={})
