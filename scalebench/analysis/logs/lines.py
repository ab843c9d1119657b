"""A launch's printed lines as one array, in order, with one row for each step that was printed."""

from collections.abc import Sequence
from operator import attrgetter
from statistics import median

import numpy as np

from scalebench.records import Printed
from scalebench.text import humanize

_DTYPE = np.dtype([(name, "f8") for name in Printed.__struct_fields__])
# Ranks print a step within moments of each other; a job that starts again takes longer.
_RESTART_S = 30.0
_SAME_PACE = 1.1


def line_array(printed: Sequence[Printed], whole: bool) -> tuple[np.ndarray, list[str]]:
    """Unknown is NaN. The strings say what was merged or left out."""
    attempts = _attempts(printed)
    longest = max(reversed(attempts), key=len)
    notes = []
    if len(attempts) > 1:
        notes.append(f"The job starts {len(attempts)} times in this log; the longest part is used.")
    lines = np.empty(len(longest), _DTYPE)
    for name in Printed.__struct_fields__:
        lines[name] = list(map(attrgetter(name), longest))
    if whole:
        lines["step"] = 0
    elif np.isnan(lines["step"]).any():
        lines["step"] = np.arange(1, len(lines) + 1)
    merged = _merge_ranks(lines)
    if (each := round(len(lines) / len(merged))) > 1:
        what = "The result is" if whole else "Steps are"
        notes.append(f"{what} printed {humanize.count(each, 'time')}; those were taken as ranks.")
    return merged, notes


def _attempts(printed: Sequence[Printed]) -> list[list[Printed]]:
    attempts: list[list[Printed]] = [[]]
    first_s: dict[tuple[int | None, int], float] = {}
    for line in printed:
        if line.step is not None and line.at_s is not None:
            key = line.epoch, line.step
            if line.at_s - first_s.setdefault(key, line.at_s) > _RESTART_S + (line.step_s or 0):
                attempts.append([])
                first_s = {key: line.at_s}
        attempts[-1].append(line)
    return attempts if first_s else _unlike_passes(printed)


def _unlike_passes(printed: Sequence[Printed]) -> list[list[Printed]]:
    """With no timestamps, steps that come again are a rank's, unless their pace is another."""
    passes: list[list[Printed]] = [[]]
    for line in printed:
        is_first = (line.epoch, line.step) == (printed[0].epoch, printed[0].step)
        if is_first and passes[-1] and passes[-1][-1].step != line.step:
            passes.append([])
        passes[-1].append(line)
    paces = [median(line.step_s or 1 / (line.fps or 1) for line in each) for each in passes]
    return passes if max(paces) > _SAME_PACE * min(paces) else [list(printed)]


def _merge_ranks(lines: np.ndarray) -> np.ndarray:
    epochs = np.nan_to_num(lines["epoch"])
    order = np.lexsort((lines["step"], epochs))
    lines, epochs = lines[order], epochs[order]
    is_new = np.r_[True, (np.diff(lines["step"]) != 0) | (np.diff(epochs) != 0)]
    if is_new.all():
        return lines
    starts = np.flatnonzero(is_new)

    def mean(values: np.ndarray) -> np.ndarray:
        known = np.add.reduceat(~np.isnan(values), starts, dtype=float)
        return np.add.reduceat(np.nan_to_num(values), starts) / np.where(known, known, np.nan)

    merged = lines[starts]
    for name in ("step_s", "batch", "loss"):
        merged[name] = mean(lines[name])
    merged["fps"] = 1 / mean(1 / lines["fps"])
    # Every rank waits for the one whose reader is latest.
    merged["data_s"] = np.fmax.reduceat(lines["data_s"], starts)
    return merged
