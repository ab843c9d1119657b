"""Printed lines become stretches of steps, whose times add up whatever the format averaged."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.logs.lines import line_array
from scalebench.records import Meaning, Printed, Source
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData
from scalebench.text import humanize

_COPIED = ("epoch", "step", "of", "data_s", "loss", "at_s", "seen_s", "after_evaluation")
DTYPE = np.dtype([(name, "f8") for name in (*_COPIED, "steps", "passed", "pace", "step_s", "fps")])
"""`steps` are those that the row's figures cover, and `passed` all since the row before. `pace` is
`step_s` or, where that is unknown, in proportion to it. `fps` is all devices'. Unknown is NaN."""

_WARM_RATIO = 1.05
_LOOK_AHEAD = 20
_OUTLIER_RATIO = 3


@dataclass(frozen=True)
class Stretches:
    source: Source
    warmup: np.ndarray
    measured: np.ndarray
    global_batch: float | None
    notes: tuple[str, ...]


def stretches(data: TrialData, request: Request) -> Stretches:
    printed = [record for record in data.logged if isinstance(record, Printed)]
    sources = [record for record in data.logged if isinstance(record, Source)]
    source = sources[-1] if sources else Source(files=(), format="", took="", meaning=Meaning())
    return from_lines(printed if sources else [], source, data.trial.devices, request)


def from_lines(printed: list[Printed], source: Source, devices: int, request: Request) -> Stretches:
    if not printed:
        return Stretches(source, np.empty(0, DTYPE), np.empty(0, DTYPE), None, ())
    lines, notes = line_array(printed, source.meaning.mean == "whole")
    times = {"per-device": devices, "total": 1, None: 1 if devices == 1 else np.nan}
    lines["fps"] *= times[source.meaning.scope]
    # With nothing to say otherwise, a batch is one device's, as it is for --batch-size.
    lines["batch"] *= 1 if source.meaning.scope == "total" else devices
    if source.meaning.dilutes and not np.isnan(lines["batch"]).any():
        part = lines["batch"] / lines["batch"].max()
        for name in ("batch", "step_s", "data_s"):
            lines[name] /= part
    batch = _global_batch(lines, source, devices, request, notes)
    rows = _rows(lines, batch)
    meaning = source.meaning
    if meaning.mean == "either":
        running = _fits_running_means(rows, meaning, notes)
        meaning = replace(meaning, mean="running" if running else "interval")
        how = "running means, so lines were differenced" if running else "means per interval"
        source = replace(source, took=f"{source.took}, as {how}")
    rows = _weighed(rows, meaning)
    warm = _warm_lines(rows, request.warmup) if meaning.mean != "whole" else 0
    measured = _without_odd_lines(rows[warm:], meaning, notes)
    if request.steps:
        if 0 < (done := int(measured["steps"].sum())) < request.steps and meaning.mean != "whole":
            notes.append(f"The command ended after {done} of the {request.steps} steps asked for.")
        measured = measured[: np.searchsorted(np.cumsum(measured["steps"]), request.steps) + 1]
    return Stretches(source, rows[:warm], measured, batch, tuple(notes))


def _global_batch(
    lines: np.ndarray, source: Source, devices: int, request: Request, notes: list[str]
) -> float | None:
    own: float | None = source.global_batch or (source.batch_size or 0) * devices or None
    products = lines["fps"] * lines["step_s"]
    if len(printed := lines["batch"][~np.isnan(lines["batch"])]):
        own = float(np.median(printed))
    elif len(known := np.flatnonzero(~np.isnan(products))):
        # The longest times have lost least to rounding.
        slowest = known[np.argsort(lines["step_s"][known])[-3 if len(known) > 2 else -1 :]]
        unit = devices if source.meaning.scope == "per-device" else 1
        own = unit * round(float(np.median(products[slowest])) / unit) or None
    given = request.global_batch_size
    if isinstance(request.batch_size, int):
        given = request.batch_size * devices * request.grad_accum
    if own and given and abs(own - given) > 0.01 * own:
        notes.append(f"The log's global batch is {own:g}; the {given} given was not applied.")
    return own or given


def _rows(lines: np.ndarray, batch: float | None) -> np.ndarray:
    rows = np.full(len(lines), np.nan, DTYPE)
    for name in _COPIED:
        rows[name] = lines[name]
    step_s, fps = lines["step_s"], lines["fps"]
    samples = np.where(np.isnan(lines["batch"]), batch or np.nan, lines["batch"])
    # A rate has more digits than a short time does, which counts once means are differenced.
    finer = np.isnan(step_s) | (np.abs(samples / fps - step_s) <= 0.0005)
    rows["step_s"] = np.where(finer & ~np.isnan(samples / fps), samples / fps, step_s)
    rows["fps"] = np.where(np.isnan(fps), samples / step_s, fps)
    untimed = np.isnan(rows["step_s"]).all()
    rows["pace"] = 1 / rows["fps"] if untimed else rows["step_s"]
    return rows[~np.isnan(rows["pace"])]


def _weighed(rows: np.ndarray, meaning: Meaning) -> np.ndarray:
    """Sets how many steps each row stands for, and undoes a running mean."""
    is_running = meaning.mean == "running"
    rows = rows[rows["step"] >= meaning.origin] if is_running else rows.copy()
    if not len(rows):
        return rows
    gaps = np.diff(rows["step"], prepend=np.inf)
    anew = gaps <= 0
    if is_running:
        anew |= np.diff(np.nan_to_num(rows["epoch"]), prepend=0) != 0
    usual = np.median(gaps[~anew]) if not anew.all() else np.inf
    counted = rows["step"] - meaning.origin + 1
    own = np.maximum(1, np.where(anew, counted, gaps))
    # The last epoch's final steps, which no line has shown.
    unshown = np.nan_to_num(np.roll(rows["of"] - rows["step"] - (meaning.origin != 1), 1))
    rows["passed"] = own + np.where(anew, np.maximum(unshown, 0), 0)
    rows["passed"][0] = own[0]
    rows["steps"] = (
        own if is_running else np.minimum(rows["passed"] if meaning.carries else own, usual)
    )
    if meaning.mean == "whole":
        rows["steps"] = rows["passed"] = 1
    if not is_running:
        return rows
    summed = ~anew & (counted <= (meaning.window or np.inf))
    samples = rows["fps"] * rows["pace"]
    for name in ("pace", "step_s", "data_s"):
        totals = rows[name] * counted
        rows[name] = np.where(summed, np.diff(totals, prepend=0) / own, rows[name])
    # Only rounding, or lines that do not belong together, can make a total fall.
    rows, samples = rows[rows["pace"] > 0], samples[rows["pace"] > 0]
    rows["fps"] = samples / rows["pace"]
    return rows


def _fits_running_means(rows: np.ndarray, meaning: Meaning, notes: list[str]) -> bool:
    """PaddleClas printed those until 2024, in the same words. Only its timestamps can tell."""
    rows = rows[rows["step"] >= meaning.origin]
    readings = [_weighed(rows, replace(meaning, mean=mean)) for mean in ("running", "interval")]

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
    if found.source.meaning.scope is None:
        message = f"{name} does not say whether its rate is per device or for all devices."
        return message, "Add --fps-is per-device or --fps-is total."
    return f"{name} ends before its first timed step.", "Let the job train for longer."
