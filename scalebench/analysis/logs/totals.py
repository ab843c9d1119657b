"""Running means and clocks are totals, so a stretch's time is the difference of two lines.

A total is rounded, and the difference of two near ones may be mostly that rounding. Lines are
therefore joined until it matters little.
"""

import numpy as np

from scalebench.records import Meaning

_LEAST_ROUNDINGS = 25
# A bar that is this much ahead of its clock did not start at step 0.
_JUMPED = 0.8


def rounding(values: np.ndarray, coarsest: float) -> float:
    """The last place to which all of these were printed."""
    known = values[~np.isnan(values)]
    if not len(known):
        return coarsest
    for place in coarsest * 0.1 ** np.arange(6):
        if np.abs(known / place - np.round(known / place)).max() <= 1e-3:
            return float(place)
    return 0.0


def far_enough_apart(totals: np.ndarray, errors: np.ndarray, anew: np.ndarray) -> np.ndarray:
    """Which lines to keep. The first and the last after each new start are always among them."""
    keep = anew | np.append(anew[1:], True)
    if (anew[1:] | (np.diff(totals) >= _LEAST_ROUNDINGS * errors[1:])).all():
        return np.ones(len(totals), bool)
    last, values, least = 0, totals.tolist(), (_LEAST_ROUNDINGS * errors).tolist()
    for index, (is_first, is_end) in enumerate(zip(anew.tolist(), keep.tolist(), strict=True)):
        if is_first or values[index] - values[last] >= least[index]:
            keep[index], last = True, index
        elif is_end and not anew[last]:
            # A short remainder joins the stretch before it.
            keep[last] = False
    return keep


def timed_by_clock(lines: np.ndarray, meaning: Meaning) -> tuple[np.ndarray, np.ndarray]:
    """The lines that end a stretch, with their `step_s`, and how many steps each stretch has."""
    first_step = 1 if meaning.from_zero else 0
    lines = lines[~np.isnan(lines["elapsed_s"]) & (lines["step"] >= first_step)]
    if not len(lines):
        return lines, np.empty(0)
    clock, error_s = lines["elapsed_s"], rounding(lines["elapsed_s"], 1.0)
    restarts = np.r_[True, (np.diff(clock) < 0) | (np.diff(np.nan_to_num(lines["epoch"])) != 0)]
    if meaning.from_zero:
        lines, restarts = _with_zeros(lines, restarts, meaning.by_epoch)
    anew = restarts | (lines["after_evaluation"] > 0)
    errors = np.full(len(lines), np.inf if meaning.by_epoch else error_s)
    keep = far_enough_apart(lines["elapsed_s"], errors, anew)
    lines, anew = lines[keep], anew[keep]
    steps, seconds = (np.diff(lines[name], prepend=0) for name in ("step", "elapsed_s"))
    is_timed = ~anew & (steps > 0) & (seconds > 0)
    lines, steps = lines[is_timed], steps[is_timed]
    lines["step_s"] = seconds[is_timed] / steps
    return lines, steps


def _with_zeros(
    lines: np.ndarray, restarts: np.ndarray, always: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Puts step 0 at second 0 before each bar, unless a resume made that bar jump ahead."""
    firsts = np.flatnonzero(restarts)
    first, last = lines[firsts], lines[np.append(firsts[1:], len(lines)) - 1]
    later_s = (last["elapsed_s"] - first["elapsed_s"] - 1) / np.maximum(
        1, last["step"] - first["step"]
    )
    firsts = firsts[always | (first["elapsed_s"] + 1 >= _JUMPED * first["step"] * later_s)]
    zeros = lines[firsts]
    zeros["step"] = zeros["elapsed_s"] = 0
    restarts = restarts.copy()
    restarts[firsts] = False
    lines = lines.copy()
    lines["after_evaluation"][firsts] = 0
    return np.insert(lines, firsts, zeros), np.insert(restarts, firsts, True)
