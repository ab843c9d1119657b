"""Sets the times that a log prints against its timestamps."""

import numpy as np

from scalebench.analysis.logs.totals import rounding
from scalebench.records import Meaning
from scalebench.settings.declarations import Scope
from scalebench.text import humanize

_AGREE = 0.01
_DISAGREE = 0.05
_FINE_ROUNDINGS = 25


def _spans(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since the line before, and where those hold this line's steps and nothing else."""
    spans_s = np.diff(rows["at_s"], prepend=np.nan)
    follows = np.diff(rows["step"], prepend=np.nan) == rows["steps"]
    follows &= np.diff(np.nan_to_num(rows["epoch"]), prepend=np.nan) == 0
    return spans_s, follows & (spans_s >= 0) & ~(rows["after_evaluation"] > 0)


def scope_by_timestamps(lines: np.ndarray, devices: int, global_batch: float) -> Scope | None:
    """A rate times a step's time is either one device's batch or all devices'."""
    steps = np.diff(lines["step"])
    batches = (lines["fps"][1:] * np.diff(lines["at_s"]))[steps > 0] / steps[steps > 0]
    if not len(batches := batches[~np.isnan(batches)]):
        return None
    ratio = float(np.median(batches)) / global_batch
    if abs(ratio - 1) < 0.2:
        return "total"
    return "per-device" if abs(ratio * devices - 1) < 0.2 else None


def checked(rows: np.ndarray, meaning: Meaning, notes: list[str]) -> np.ndarray:
    """Where a figure leaves steps out, the timestamps replace it; else they can only object."""
    if not len(rows):
        return rows
    spans_s, is_plain = _spans(rows)
    is_plain &= ~np.isnan(rows["step_s"])
    is_partial = rows["steps"] > (np.inf if meaning.covers is None else meaning.covers)
    printed_s = rows["steps"] * rows["step_s"]
    if not (stamped_s := spans_s[is_plain].sum()):
        if is_partial.any():
            notes.append(_unchecked(rows, meaning))
        return rows
    ratio, error_s = stamped_s / printed_s[is_plain].sum(), rounding(rows["at_s"], 1.0)
    unbroken = np.count_nonzero(np.diff(is_plain, prepend=False) & is_plain)
    excess = abs(ratio - 1) - ratio * error_s * np.sqrt(unbroken) / stamped_s
    step_s = stamped_s / rows["steps"][is_plain].sum()
    said = (
        f"The timestamps show {humanize.duration(step_s)} a step, where the lines say "
        f"{humanize.duration(step_s / ratio)}"
    )
    if (is_partial & is_plain).any() and excess > _AGREE:
        notes.append(f"{said}. This format's figure does not time every step, so they were taken.")
        is_fine = np.median(spans_s[is_plain]) >= _FINE_ROUNDINGS * error_s
        factors = np.where(is_plain, spans_s / printed_s if is_fine else ratio, 1.0)
        rows = rows.copy()
        if excess > _DISAGREE:
            # The steps that went untimed may have waited for data.
            rows["data_s"] = np.nan
        is_kept = (is_plain & (factors > 0)) | ~is_partial
        rows, factors = rows[is_kept], factors[is_kept]
        rows["pace"] = rows["step_s"] = rows["step_s"] * factors
        rows["fps"] /= factors
    elif excess > _DISAGREE:
        # A few lines that differ are warm-up, or pauses, which are reported as time outside steps.
        least_s = spans_s - error_s if ratio > 1 else spans_s
        usual = np.median((least_s / printed_s)[is_plain])
        if (usual - 1) * np.sign(ratio - 1) > _DISAGREE:
            notes.append(f"{said}. They disagree; FPS follows the lines, so check what those time.")
    return rows


def _unchecked(rows: np.ndarray, meaning: Meaning) -> str:
    what = f"A line times only the last {humanize.count(meaning.covers or 0, 'step')} before it"
    if meaning.covers == 1:
        what = "A line times only one step"
    if meaning.mean == "rates":
        what = "A line is a mean of rates, which is too high if steps are uneven"
    elif not meaning.covers:
        what = "This format's timer omits the time between steps"
    if np.isnan(rows["at_s"]).all() or not np.isnan(rows["step_s"]).all():
        return f"{what}, and there are no timestamps between which to check it."
    return f"{what}. Give -b or --global-batch-size to have the timestamps check it."
