"""How long a job's own work held its ranks, in each step. Steps are indexed by rank first.

All ranks wait for the one that validates, compiles or collects, so the longest counts. In a
collective the last rank to arrive waits for no one, so there the shortest does.
"""

import numpy as np

from scalebench.records import OwnCost

_QUIET = 0.1


def _paused_s(steps: np.ndarray, name: str) -> np.ndarray:
    """A pause of the host costs no more than it lengthens its step: a device may have work left."""
    paused_s = steps[name]
    longest_s = paused_s.max(axis=0)
    is_quiet = longest_s < _QUIET * longest_s.max()
    if not is_quiet.any():
        return paused_s
    usual_s = np.quantile(steps["wall_s"].min(axis=0)[is_quiet], 0.25)
    return np.clip(steps["wall_s"] - usual_s, 0, paused_s)


def by_rank_s(steps: np.ndarray, cause: OwnCost) -> np.ndarray:
    if cause == "collectives":
        return steps["collectives_s"]
    if cause == "validation":
        # A pause may lie within it.
        return np.maximum(steps["validation_s"] - steps["gc_s"] - steps["compile_s"], 0)
    return _paused_s(steps, f"{cause}_s")


def held_s(steps: np.ndarray, cause: OwnCost) -> np.ndarray:
    seconds = by_rank_s(steps, cause)
    return seconds.min(axis=0) if cause == "collectives" else seconds.max(axis=0)


def local_s(steps: np.ndarray) -> np.ndarray:
    """For each rank, all of its own work but the collectives."""
    return np.maximum(steps["validation_s"], by_rank_s(steps, "gc") + by_rank_s(steps, "compile"))


def exchange_s(steps: np.ndarray, lag_s: float) -> np.ndarray:
    """The time in sync that is no wait for another rank, and none of the job's own collectives."""
    return (steps["sync_s"] - steps["collectives_s"]).min(axis=0) - lag_s


def waits_for_data_s(steps: np.ndarray) -> np.ndarray:
    """For each rank, without the pauses that fell into the wait."""
    waits_s, paused_s = steps["data_s"] + steps["transfer_s"], steps["gc_s"] + steps["compile_s"]
    return waits_s - np.clip(waits_s - np.quantile(waits_s, 0.25), 0, paused_s)
