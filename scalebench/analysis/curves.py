"""A launch over time, short enough to draw. Arrays hold NaN where a value is unknown."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalebench.analysis.failures import verdict
from scalebench.analysis.logs.stretches import Stretches, stretches
from scalebench.analysis.readings import Readings, group_starts, readings, weighted_means
from scalebench.records import PHASES
from scalebench.store.reading import RunData, TrialData

_NODES_IN_FULL = 4
"""More nodes than this share their points, so that a page does not grow with the cluster."""
_LARGEST = float(np.finfo(np.float32).max)
_PER_STEP = ("step_s", "loss", *(f"{phase}_s" for phase in PHASES))
ROW = np.dtype([(name, "f8") for name in ("epoch", "steps", "fps", *_PER_STEP)])
"""A stretch of `steps` steps. FPS is all devices'; times are per step."""


@dataclass(frozen=True)
class Timeline:
    """One item per group of consecutive measured steps."""

    step: np.ndarray
    """The group's last step, counted from 1. `elapsed_s` and `epoch` are as of that step."""
    elapsed_s: np.ndarray
    epoch: np.ndarray
    fps: np.ndarray
    step_s: np.ndarray
    loss: np.ndarray
    phases_s: dict[str, np.ndarray]
    epoch_starts: np.ndarray
    """The first step of each epoch but the first, however the steps were grouped."""


@dataclass(frozen=True)
class Curves:
    devices: int
    finished: bool
    timeline: Timeline
    readings: list[Readings]
    """For each node."""
    emulated: bool = False


def rank_rows(real: np.ndarray, devices: int) -> np.ndarray:
    """From steps indexed by rank and then by step. The ranks given stand for all `devices`."""
    rows = np.empty(real.shape[1], ROW)
    rows["epoch"], rows["steps"] = real["epoch"][0], real["steps"][0]
    rows["step_s"] = real["wall_s"].mean(axis=0)
    for phase in PHASES:
        rows[f"{phase}_s"] = real[f"{phase}_s"].mean(axis=0)
    known = np.isfinite(real["loss"])
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        rows["fps"] = real["samples"].mean(axis=0) * devices / rows["step_s"]
        rows["loss"] = np.where(known, real["loss"], 0).sum(axis=0) / known.sum(axis=0)
    # One rank's NaN spoils the update for all, and the others' mean would hide it.
    rows["loss"][real["nonfinite"].any(axis=0)] = np.nan
    return rows


def log_rows(measured: np.ndarray) -> np.ndarray:
    """From a log's stretches, which tell only the wait for data from the rest of a step."""
    rows = np.full(len(measured), np.nan, ROW)
    for name in ("epoch", "steps", "fps", "step_s", "data_s", "loss"):
        rows[name] = measured[name]
    rows["other_s"] = np.maximum(0, rows["step_s"] - rows["data_s"])
    return rows


def has_steps(found: Stretches) -> bool:
    """A table, or a summary line, gives one figure for the whole launch."""
    return len(found.measured) > 0 and found.source.meaning.mean != "whole"


def timeline(rows: np.ndarray, most: int) -> Timeline:
    starts = group_starts(len(rows), most)
    lasts = np.append(starts[1:], len(rows)) - 1
    steps = rows["steps"]
    done, wall_s = np.cumsum(steps), steps * rows["step_s"]
    with np.errstate(divide="ignore", invalid="ignore"):
        # A rate weighted by its time is samples over time. A log that gives a rate and no step
        # time has equal steps, whose times go as 1 / rate.
        weight = wall_s if np.isfinite(wall_s).any() else steps / rows["fps"]
    # A loss beyond float32 has diverged. No axis can hold it, so it leaves a gap as a NaN does.
    drawn = {name: np.where(abs(rows[name]) > _LARGEST, np.nan, rows[name]) for name in _PER_STEP}
    means = {name: weighted_means(values, steps, starts) for name, values in drawn.items()}
    return Timeline(
        step=done[lasts],
        elapsed_s=np.nancumsum(wall_s)[lasts],
        epoch=rows["epoch"][lasts],
        fps=weighted_means(rows["fps"], weight, starts),
        step_s=means["step_s"],
        loss=means["loss"],
        phases_s={phase: means[f"{phase}_s"] for phase in PHASES},
        epoch_starts=done[:-1][np.abs(np.diff(rows["epoch"])) > 0] + 1,
    )


def span_s(steps: np.ndarray) -> tuple[float, float]:
    """When one rank's steps began and ended, on its host's clock."""
    first = steps[0]
    return float(first["end_s"] - first["wall_s"] * first["steps"]), float(steps["end_s"][-1])


def _of_log(run: RunData, data: TrialData, most: int) -> Curves | None:
    found = stretches(data, run.request)
    if not has_steps(found):
        return None
    # A line is printed when its steps are over, so the span opens with the line before.
    seen_s = np.append(found.warmup["seen_s"][-1:], found.measured["seen_s"])
    return Curves(
        devices=data.trial.devices,
        finished=verdict(data, run.request) is None,
        timeline=timeline(log_rows(found.measured), most),
        readings=[readings(data.telemetry[0], (seen_s[0], seen_s[-1]), most)],
    )


def _of_ranks(run: RunData, data: TrialData, most: int) -> Curves | None:
    real, devices = data.window("real"), data.trial.devices
    if not real.size:
        return None
    # A node's readings are cut by the steps of its first rank, as only they share its clock.
    spans_s = [span_s(steps) for steps in real[:: data.per_node or devices]]
    most_per_node = min(most, max(2, most * _NODES_IN_FULL // len(spans_s)))
    nodes = zip(data.telemetry, spans_s, strict=False)
    return Curves(
        devices=devices,
        finished=verdict(data, run.request) is None,
        timeline=timeline(rank_rows(real, devices), most),
        readings=[readings(telemetry, span, most_per_node) for telemetry, span in nodes],
        emulated=data.added is not None,
    )


def launches(run: RunData, devices: int, most: int) -> Iterator[Curves]:
    """Every launch of that size that has measured steps, in the order they ran."""
    trials = (t for t in run.trials if t.task in ("train", "logged") and t.devices == devices)
    for trial in sorted(trials, key=lambda trial: trial.repeat):
        read = _of_log if trial.task == "logged" else _of_ranks
        if curves := read(run, run.trials[trial], most):
            yield curves


def first_launch(run: RunData, devices: int, most: int) -> Curves | None:
    """The first that finished; failing that, the first that got as far as a measured step."""
    fallback = None
    for curves in launches(run, devices, most):
        if curves.finished:
            return curves
        fallback = fallback or curves
    return fallback
