"""Takes the steps that a pause touched out of their windows, as a launch is read."""

import math
from collections.abc import Sequence

import numpy as np

from scalebench.records import SHORTEST_GAP_S, WINDOWS, Built, Paused

_WARMUP, _REAL, _READER, _BETWEEN = map(WINDOWS.index, ("warmup", "real", "reader", "between"))


def leave_out(
    by_rank: Sequence[np.ndarray], pauses: Sequence[Sequence[Paused]], built: Built | None
) -> int:
    """Relabels the same steps on every rank as `between`. Returns how many of them were real.

    `pauses` holds, for each rank, those of its node.
    """
    # All ranks take the other windows' steps together, so those have the same numbers everywhere.
    shared = [np.flatnonzero(~np.isin(steps["window"], (_READER, _BETWEEN))) for steps in by_rank]
    touched = np.zeros(max(map(len, shared)), bool)
    for steps, index, own in zip(by_rank, shared, pauses, strict=True):
        touched[: len(index)] |= _touched(steps[index], own)
    longest = max(range(len(shared)), key=lambda rank: len(shared[rank]))
    windows = by_rank[longest]["window"][shared[longest]]
    dropped = _with_aftermath(touched, windows, built) & (windows != _WARMUP)
    for steps, index in zip(by_rank, shared, strict=True):
        steps["window"][index[dropped[: len(index)]]] = _BETWEEN
    return int(np.sum(dropped & (windows == _REAL)))


def _touched(steps: np.ndarray, pauses: Sequence[Paused]) -> np.ndarray:
    ends_s, walls_s = steps["end_s"], steps["wall_s"]
    touched, in_gap = np.zeros(len(steps), bool), np.zeros(len(steps), bool)
    for pause in pauses:
        overlap_s = np.minimum(ends_s, pause.ended_s) - np.maximum(ends_s - walls_s, pause.began_s)
        if pause.what == "scalebench":
            in_gap |= overlap_s >= SHORTEST_GAP_S / 2
        else:
            touched |= overlap_s > 0
    # Ranks may run on while scalebench alone is stopped, and their steps are then as long as ever.
    for window in np.unique(steps["window"][in_gap]):
        own = steps["window"] == window
        others_s = walls_s[own & ~in_gap]
        usual_s = np.median(others_s) if len(others_s) else 0.0
        touched |= own & in_gap & (walls_s >= usual_s + SHORTEST_GAP_S / 2)
    return touched


def _with_aftermath(touched: np.ndarray, windows: np.ndarray, built: Built | None) -> np.ndarray:
    """Other ranks may wait in the next step, and workers that ran on have filled their queue."""
    workers = built.loader.workers if built else 0
    queued = math.ceil(workers * built.loader.prefetch / built.passes) if built else 0
    dropped = touched.copy()
    dropped[1:] |= touched[:-1]
    is_real = windows == _REAL
    for step in np.flatnonzero(touched & np.isin(windows, (_WARMUP, _REAL))):
        dropped[step : step + 2 + queued] |= is_real[step : step + 2 + queued]
    # Workers deliver in bursts, so what is left must still be whole rounds of them.
    if (gone := np.flatnonzero(dropped & is_real)).size and workers:
        later = np.flatnonzero(is_real[gone[-1] + 1 :]) + gone[-1] + 1
        dropped[later[: -len(gone) % workers]] = True
    return dropped
