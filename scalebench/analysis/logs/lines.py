"""A launch's printed lines as one array, in order, with one row for each step that was printed."""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from statistics import median

import numpy as np
from msgspec.structs import replace

from scalebench.records import Meaning, Printed
from scalebench.text import humanize

_DTYPE = np.dtype([(name, "f8") for name in Printed.__struct_fields__])
# Ranks print a step within moments of each other; a job that starts again takes longer.
_RESTART_S = 30.0
_BREAK_S = 1800.0
_SAME_PACE = 1.1
_SAME_TOTAL = 1.02
# Ranks that print side by side are never this many lines apart.
_LINES_BACK = 3


def line_array(printed: Sequence[Printed], meaning: Meaning) -> tuple[np.ndarray, list[str]]:
    """Unknown is NaN. The strings say what was merged or left out."""
    whole, has_clock = meaning.mean == "whole", meaning.mean == "elapsed"
    attempts = _attempts(_longest_bar(printed) if meaning.among_bars else printed)
    rates = [line.fps or 0.0 for line in printed] if whole and meaning.scope == "total" else [0.0]
    if max(rates) > _SAME_TOTAL * min(rates):
        attempts = [[line] for line in printed]
    longest = max(reversed(attempts), key=len)
    notes = []
    if len(attempts) > 1:
        used = "last result" if whole else "longest part"
        notes.append(f"The job starts {len(attempts)} times in this log; the {used} is used.")
    lines = np.empty(len(longest), _DTYPE)
    for name in Printed.__struct_fields__:
        lines[name] = list(map(attrgetter(name), longest))
    if whole:
        lines["step"] = 0
    elif np.isnan(lines["step"]).any():
        lines["step"] = np.arange(1, len(lines) + 1)
        # How many steps lie between two timestamps is unknown.
        lines["at_s"] = np.nan
    merged = _merge_ranks(lines, has_clock)
    if (each := round(len(lines) / len(merged))) > 1 and not has_clock:
        what = "The result is" if whole else "Steps are"
        notes.append(f"{what} printed {humanize.count(each, 'time')}; those were taken as ranks.")
    return merged, notes


def _longest_bar(printed: Sequence[Printed]) -> list[Printed]:
    """Training outlasts the other loops. One of those in its midst is an evaluation."""
    steps = max(printed, key=lambda line: line.elapsed_s or 0).of
    return [
        line if before.of == steps else replace(line, after_evaluation=True)
        for before, line in zip([printed[0], *printed], printed, strict=False)
        if line.of == steps
    ]


def _attempts(printed: Sequence[Printed]) -> list[list[Printed]]:
    attempts: list[list[Printed]] = [[]]
    first_s: dict[tuple[int | None, int], float] = {}
    for line in printed:
        if line.step is not None and line.at_s is not None:
            key = line.epoch, line.step
            since_s = abs(line.at_s - first_s.setdefault(key, line.at_s))
            # A bar shows its last step again after an evaluation.
            is_redrawn = line.elapsed_s and attempts[-1] and attempts[-1][-1].step == line.step
            if since_s > _RESTART_S + (line.step_s or 0) and not is_redrawn:
                attempts.append([])
                first_s = {key: line.at_s}
        attempts[-1].append(line)
    if not first_s:
        return _unlike_passes(printed)
    return [part for attempt in attempts for part in _if_unlike(_between_breaks(attempt))]


def _between_breaks(printed: list[Printed]) -> list[list[Printed]]:
    """A job that is resumed goes on counting its steps, after a long silence."""
    parts = [printed[:1]]
    for before, line in itertools.pairwise(printed):
        if before.at_s and line.at_s and line.step_s and before.epoch == line.epoch:
            expected_s = ((line.step or 0) - (before.step or 0)) * line.step_s
            if expected_s > 0 and line.at_s - before.at_s > _BREAK_S + 3 * expected_s:
                parts.append([])
        parts[-1].append(line)
    return parts


def _if_unlike(parts: list[list[Printed]]) -> list[list[Printed]]:
    """Parts of the same pace may be taken together, whatever they are."""
    paces = [median(line.step_s or 1 / (line.fps or 1) for line in part) for part in parts]
    if max(paces) > _SAME_PACE * min(paces):
        return parts
    return [list(itertools.chain.from_iterable(parts))]


def _unlike_passes(printed: Sequence[Printed]) -> list[list[Printed]]:
    """With no timestamps, steps that come again are a rank's, unless their pace is another."""
    passes: list[list[Printed]] = [[]]
    places: dict[tuple[int | None, int | None], int] = {}
    for line in printed:
        # Bars are drawn at step 0 both before and after an epoch.
        if line.elapsed_s is None or line.step:
            place = places.setdefault((line.epoch, line.step), len(places))
            if place < len(places) - (_LINES_BACK if place else 1):
                passes.append([])
                places = {(line.epoch, line.step): 0}
        passes[-1].append(line)
    # Two clocks cannot be mixed.
    return _if_unlike(passes) if printed[0].elapsed_s is None else passes


def _merge_ranks(lines: np.ndarray, has_clock: bool) -> np.ndarray:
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
    if has_clock:
        # A step's first line gives its time, so what comes before its later lines delays the next.
        later = np.maximum.reduceat(np.where(is_new, 0, lines["after_evaluation"]), starts)
        merged["after_evaluation"][1:] += later[:-1]
    return merged
