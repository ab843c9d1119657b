"""Printed lines become stretches of steps, whose times add up whatever the format averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.logs import timestamps, totals
from scalebench.analysis.logs.batches import global_batch, known_median, with_scope
from scalebench.analysis.logs.lines import line_array
from scalebench.records import Meaning, Printed, Record, Source
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData
from scalebench.text import humanize

_COPIED = ("epoch", "step", "of", "data_s", "loss", "at_s", "seen_s", "after_evaluation")
_DERIVED = ("steps", "passed", "pace", "rounding", "step_s", "fps")
DTYPE = np.dtype([(name, "f8") for name in (*_COPIED, *_DERIVED)])
"""`steps` are those that the row's figures cover, and `passed` all since the row before. `pace` is
`step_s` or, where that is unknown, in proportion to it. `rounding` is that of the printed pace.
`fps` is all devices'. Unknown is NaN."""

_WARM_RATIO = 1.05
_LOOK_AHEAD = 20
_OUTLIER_RATIO = 3
_COMMON_SHARE = 0.2
_LINE_TIMES: dict[str | None, tuple[dict[str, Any], str]] = {
    "one-step": ({"covers": 1}, "the time of one step"),
    "running-mean": ({"mean": "running"}, "a running mean, so lines were differenced"),
}


@dataclass(frozen=True)
class Stretches:
    source: Source
    warmup: np.ndarray
    measured: np.ndarray
    global_batch: float | None
    notes: tuple[str, ...]
    tokens_per_sample: float | None = None


def stretches(data: TrialData, request: Request) -> Stretches:
    return from_lines(*latest(data.logged), data.trial.devices, request)


def latest(records: Sequence[Record]) -> tuple[list[Printed], Source]:
    """A running command may go on to print a better format, whose lines replace those before."""
    printed: list[Printed] = []
    source = None
    for record in records:
        if isinstance(record, Printed):
            printed.append(record)
        elif isinstance(record, Source):
            if source and source.format != record.format:
                printed = []
            source = record
    if source is None:
        return [], Source(files=(), format="", took="", meaning=Meaning())
    return printed, source


def from_lines(printed: list[Printed], source: Source, devices: int, request: Request) -> Stretches:
    if not printed:
        return Stretches(source, np.empty(0, DTYPE), np.empty(0, DTYPE), None, ())
    if request.pattern and request.line_times in _LINE_TIMES and source.meaning.mean == "interval":
        changes, how = _LINE_TIMES[request.line_times]
        took = f"each line's figure as {how}"
        source = replace(source, meaning=replace(source.meaning, **changes), took=took)
    lines, notes = line_array(printed, source.meaning)
    source = with_scope(source, lines, devices, request)
    meaning = replace(source.meaning, origin=source.meaning.origin + source.first_step)
    rate_error = totals.rounding(lines["fps"], 0.1) / lines["fps"]
    times = {"per-device": devices, "total": 1, None: 1 if devices == 1 else np.nan}
    lines["fps"] *= times[meaning.scope]
    # With nothing to say otherwise, a batch is one device's, as it is for --batch-size.
    lines["batch"] *= 1 if meaning.scope == "total" else devices
    if meaning.dilutes and not np.isnan(lines["batch"]).any():
        part = _part_of_interval(lines)
        for name in ("batch", "step_s", "data_s"):
            lines[name] /= part
    batch = None
    if meaning.counts_tokens and not source.sequence_length:
        source = replace(source, unit="tokens/s")
        notes.append("The log does not give its sequence length, so FPS counts tokens.")
    else:
        lines["fps"] /= source.sequence_length if meaning.counts_tokens else 1
        batch = global_batch(lines, source, devices, request, notes)
    if meaning.mean == "elapsed":
        rows = _clocked_rows(lines, source, batch, notes)
    else:
        rows = _rows(lines, batch, meaning, rate_error)
        if meaning.mean == "either":
            running = _fits_running_means(rows, meaning, notes)
            meaning = replace(meaning, mean="running" if running else "interval")
            how = "running means, so lines were differenced" if running else "means per interval"
            source = replace(source, took=f"{source.took}, as {how}")
        rows = _weighed(rows, meaning, notes)
        if meaning.mean == "rates" and not np.isnan(lines["step_s"]).all():
            meaning = replace(meaning, covers=None)
        if meaning.mean not in ("whole", "blocks"):
            rows = timestamps.checked(rows, meaning, notes)
    warm = _warm_lines(rows, request.warmup) if meaning.mean != "whole" else 0
    measured = _without_odd_lines(rows[warm:], meaning, notes)
    if request.steps:
        if 0 < (done := int(measured["steps"].sum())) < request.steps and meaning.mean != "whole":
            notes.append(f"The command ended after {done} of the {request.steps} steps asked for.")
        measured = measured[: np.searchsorted(np.cumsum(measured["steps"]), request.steps) + 1]
    tokens = known_median(lines["tokens"] / lines["batch"]) or source.sequence_length
    return Stretches(source, rows[:warm], measured, batch, tuple(notes), tokens)


def _part_of_interval(lines: np.ndarray) -> np.ndarray:
    """A short interval has fewer steps and fewer samples; batches that vary have only the last."""
    gaps = np.diff(lines["step"], prepend=-np.inf)
    sizes, counts = np.unique(gaps[1:], return_counts=True)
    common = sizes[counts >= _COMMON_SHARE * len(gaps)]
    full = max(common, default=sizes.max(initial=1))
    return np.clip(gaps / max(full, 1), lines["batch"] / lines["batch"].max(), 1)


def _clocked_rows(
    lines: np.ndarray, source: Source, batch: float | None, notes: list[str]
) -> np.ndarray:
    if (lines["after_evaluation"] > 0).any():
        notes.append("Left out the stretches whose time includes an evaluation or a save.")
    lines, steps = totals.timed_by_clock(lines, source.meaning)
    if source.meaning.by_epoch and source.samples and batch:
        # An epoch's last batch is short.
        is_whole = (steps == lines["of"]) & (steps == np.ceil(source.samples / batch))
        lines["batch"] = np.where(is_whole, source.samples / steps, batch)
    rows = _rows(lines, batch, source.meaning, np.zeros(len(lines)))
    rows["steps"] = rows["passed"] = steps
    return rows


def _rows(
    lines: np.ndarray, batch: float | None, meaning: Meaning, rate_error: np.ndarray
) -> np.ndarray:
    rows = np.full(len(lines), np.nan, DTYPE)
    for name in _COPIED:
        rows[name] = lines[name]
    step_s, fps = lines["step_s"], lines["fps"]
    samples = np.where(np.isnan(lines["batch"]), batch or np.nan, lines["batch"])
    if meaning.mean == "rates":
        fps = np.where(np.isnan(step_s), fps, np.nan)
    elif meaning.mean in ("running", "either") and batch:
        # The rate is this step's batch over the mean time, and an epoch's last batch may be short.
        is_short = (lines["step"] >= lines["of"] - 1) & (fps * (step_s + 0.0005) < batch)
        fps = np.where(is_short, np.nan, fps)
    # A rate has more digits than a short time does, which counts once means are differenced.
    finer = np.isnan(step_s) | (np.abs(samples / fps - step_s) <= 0.0005)
    rows["step_s"] = np.where(finer & ~np.isnan(samples / fps), samples / fps, step_s)
    rows["fps"] = np.where(np.isnan(fps), samples / step_s, fps)
    untimed = np.isnan(rows["step_s"]).all()
    rows["pace"] = 1 / rows["fps"] if untimed else rows["step_s"]
    rows["rounding"] = np.where(finer, rate_error * rows["pace"], totals.rounding(step_s, 0.001))
    return rows[~np.isnan(rows["pace"])]


def _print_interval(gaps: np.ndarray) -> float:
    """Steps from one line to the next. Where lines are missing, most gaps may be longer."""
    if not len(gaps):
        return np.inf
    median = float(np.median(gaps))
    sizes, counts = np.unique(gaps, return_counts=True)
    common = sizes[(counts >= _COMMON_SHARE * len(gaps)) & (sizes <= median)]
    return next((size for size in common if np.mean(gaps % size == 0) > 0.9), median)


def _starts_anew(rows: np.ndarray, is_running: bool) -> np.ndarray:
    anew = np.diff(rows["step"], prepend=np.inf) <= 0
    if is_running:
        anew |= np.diff(np.nan_to_num(rows["epoch"]), prepend=0) != 0
    return anew


def _weighed(rows: np.ndarray, meaning: Meaning, notes: list[str]) -> np.ndarray:
    """Sets how many steps each row stands for, and undoes a running mean."""
    is_running = meaning.mean == "running"
    rows = rows[rows["step"] >= meaning.origin] if is_running else rows.copy()
    if not len(rows):
        return rows
    if is_running and not meaning.window:
        counted, anew = rows["step"] - meaning.origin + 1, _starts_anew(rows, True)
        keep = totals.far_enough_apart(rows["pace"] * counted, rows["rounding"] * counted, anew)
        evaluations = np.cumsum(rows["after_evaluation"])[keep]
        rows = rows[keep]
        rows["after_evaluation"] = np.diff(evaluations, prepend=0)
    gaps, anew = np.diff(rows["step"], prepend=np.inf), _starts_anew(rows, is_running)
    # An epoch's last line comes early.
    is_regular = ~anew & (rows["step"] != rows["of"])
    usual = _print_interval(gaps[is_regular if is_regular.any() else ~anew])
    counted = rows["step"] - meaning.origin + 1
    own = np.maximum(1, np.where(anew, counted, gaps))
    # The last epoch's final steps, which no line has shown.
    unshown = np.nan_to_num(np.roll(rows["of"] - rows["step"] - (meaning.origin != 1), 1))
    rows["passed"] = own + np.where(anew, np.maximum(unshown, 0), 0)
    rows["passed"][0] = own[0]
    rows["steps"] = (
        own if is_running else np.minimum(rows["passed"] if meaning.carries else own, usual)
    )
    if meaning.mean in ("whole", "blocks"):
        rows["steps"] = rows["passed"] = 1
    elif not is_running and (missing := (gaps - usual)[~anew & (gaps >= 2 * usual)].sum()):
        notes.append(
            f"Lines are missing: {humanize.count(int(missing), 'step')} lie in gaps, and each "
            f"line counts only for the {humanize.count(usual, 'step')} before it."
        )
    if not is_running:
        return rows
    summed = ~anew & (counted <= (meaning.window or np.inf))
    samples = rows["fps"] * rows["pace"]
    for name in ("pace", "step_s") if meaning.data_is_recent else ("pace", "step_s", "data_s"):
        sums = rows[name] * counted
        rows[name] = np.where(summed, np.diff(sums, prepend=0) / own, rows[name])
    # Only rounding, or lines that do not belong together, can make a total fall.
    rows, samples = rows[rows["pace"] > 0], samples[rows["pace"] > 0]
    rows["fps"] = samples / rows["pace"]
    return rows


def _fits_running_means(rows: np.ndarray, meaning: Meaning, notes: list[str]) -> bool:
    """PaddleClas printed those until 2024, in the same words. Only its timestamps can tell."""
    rows = rows[rows["step"] >= meaning.origin]
    means = ("running", "interval")
    readings = [_weighed(rows, replace(meaning, mean=mean), []) for mean in means]

    def misfit(read: np.ndarray) -> float:
        errors = np.diff(read["at_s"]) - (read["steps"] * read["step_s"])[1:]
        errors = errors[(np.diff(read["step"]) > 0) & ~np.isnan(errors)]
        # Summed, so that timestamps in whole seconds can judge short intervals.
        return float(np.var(np.cumsum(errors))) if len(errors) else 0.0

    running, interval = map(misfit, readings)
    rates = [fps_of(read[1:]) or 0.0 for read in readings]
    if min(running, interval) >= 0.5 * max(running, interval) and max(rates) > 1.02 * min(rates):
        notes.append(
            "The log does not show whether its means are per interval. If they are running means, "
            f"as before April 2024, FPS is about {humanize.number(rates[0])}."
        )
    return running < 0.5 * interval


def _warm_lines(rows: np.ndarray, given: int | None) -> int:
    if given is not None:
        before = np.cumsum(rows["passed"]) - rows["passed"]
        return int(np.searchsorted(before, given))
    pace, warm = rows["pace"], 0
    while warm < len(pace) // 2 and pace[warm] > _WARM_RATIO * np.median(
        pace[warm + 1 : warm + 1 + _LOOK_AHEAD]
    ):
        warm += 1
    return warm


def _without_odd_lines(rows: np.ndarray, meaning: Meaning, notes: list[str]) -> np.ndarray:
    """Leaves out lines that time more than training."""
    evaluated = rows["after_evaluation"] > 0
    if evaluated.any() and not evaluated.all():
        lines = humanize.count(int(evaluated.sum()), "line")
        notes.append(f"Left out {lines} whose time includes an evaluation.")
        rows = rows[~evaluated]
    if len(rows) < 3:
        return rows
    last, others = rows[-1], rows["pace"][:-1]
    if meaning.last_saves and not last["step"] < last["of"]:
        notes.append("Left out the last line, whose time includes a checkpoint.")
    elif last["pace"] > max(_OUTLIER_RATIO * np.median(others), 1.5 * others.max()):
        took = "" if np.isnan(last["step_s"]) else f" ({humanize.duration(last['step_s'])} a step)"
        notes.append(
            f"Left out the last line{took}: it is {last['pace'] / np.median(others):.0f} times "
            "slower than the rest, which points to the job's end and not to training."
        )
    else:
        return rows
    return rows[:-1]


def fps_of(rows: np.ndarray) -> float | None:
    """Samples over time: a mean of the rates would be too high."""
    known = rows[~np.isnan(rows["fps"])]
    seconds = known["steps"] * known["pace"]
    return float(np.average(known["fps"], weights=seconds)) if len(known) else None


def what_is_missing(found: Stretches, name: str) -> tuple[str, str] | None:
    """Why these lines give no speed, and the remedy."""
    if len(found.measured):
        return None
    if len(found.warmup):
        steps = humanize.count(int(found.warmup["passed"].sum()), "step")
        return f"{name} holds {steps}, all within the warm-up.", "Lower --warmup."
    if found.source.meaning.scope is None and found.source.meaning.mean != "elapsed":
        message = f"{name} does not say whether its rate is per device or for all devices."
        return message, "Add --fps-is per-device or --fps-is total."
    return f"{name} ends before its first timed step.", "Let the job train for longer."
