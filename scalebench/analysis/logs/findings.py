"""The findings that a log can support: a slow reader, a slowdown, and stalls."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scalebench.analysis import timeline
from scalebench.analysis.findings.evidence import NOTABLE_UNCONFIRMED
from scalebench.analysis.logs.stretches import Stretches, data_share, fps_of, mean_of
from scalebench.results import Finding, Point
from scalebench.store.reading import STEP_DTYPE
from scalebench.text import humanize

# Below a measured run's bar, since a line's mean is far steadier than one step.
_STALL_SHARE = 0.02
_IMPLAUSIBLE = 1.3
_KEEP_WORKERS = "Keep the reader's workers alive between epochs, or make epochs longer."


@dataclass(frozen=True)
class _Stall:
    rows: np.ndarray
    """The indices of those that hold it."""
    each: float
    cost: float
    in_data: bool
    period: int | None
    is_restart: bool


def in_launch(found: Stretches, devices: int) -> Iterator[Finding]:
    rows = found.measured
    stalls = list(filter(None, (_epoch_stall(rows), _regular_stall(found))))
    calm = np.delete(rows, np.concatenate([[], *(s.rows for s in stalls)]).astype(int))
    share = data_share(rows)
    # A wait that comes only with a stall has that finding, and that remedy.
    if share and min(share, data_share(calm) or 0) >= NOTABLE_UNCONFIRMED:
        message = (
            f"Waiting for data takes {humanize.percent(share)} of each step, by the log's timer."
        )
        if (fps := fps_of(rows)) and share < 0.9:
            message += (
                f" Without that wait FPS would be about {humanize.number(fps / (1 - share))}."
            )
        action = (
            "Give the reader more workers if cores are idle; if they are busy, make samples "
            "cheaper or decode on the device; and read from a local disk."
        )
        yield Finding(
            id="reader-bound",
            devices=devices,
            phase="data",
            message=message,
            action=action,
            cost=share,
        )
    yield from _slowdown(rows, devices)
    for stall in stalls:
        yield _stall_finding(stall, devices, timed=mean_of(rows, "step_s") is not None)


def _epoch_starts(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(np.nan_to_num(rows["epoch"]))) + 1


def _stall(
    rows: np.ndarray, at: np.ndarray, usual: np.ndarray, period: int | None, is_restart: bool
) -> _Stall | None:
    excess = (rows["pace"][at] - usual) * rows["steps"][at]
    cost = float(excess.sum() / (rows["pace"] * rows["steps"]).sum())
    if cost < _STALL_SHARE:
        return None
    waited = (rows["data_s"][at] - np.median(np.nan_to_num(rows["data_s"]))) * rows["steps"][at]
    in_data = bool(np.nansum(waited) >= excess.sum() / 3) and not np.isnan(rows["step_s"]).all()
    return _Stall(at, float(excess.mean()), cost, in_data, period, is_restart)


def _spike_level(pace: np.ndarray) -> float:
    usual = np.median(pace)
    return float(max(1.1 * usual, usual + 6 * np.median(np.abs(pace - usual))))


def _epoch_stall(rows: np.ndarray) -> _Stall | None:
    starts = _epoch_starts(rows)
    epochs = zip(starts, np.split(rows["pace"], starts)[1:], strict=True)
    rests = {start: pace[1:] for start, pace in epochs if len(pace) > 2}
    slow = [start for start, rest in rests.items() if rows["pace"][start] > _spike_level(rest)]
    if 2 * len(slow) <= len(rests):
        return None
    usual = np.array([np.median(rests[start]) for start in slow])
    return _stall(rows, np.array(slow), usual, None, is_restart=True)


def _regular_stall(found: Stretches) -> _Stall | None:
    rows = found.measured
    spikes = np.flatnonzero(rows["pace"] > _spike_level(rows["pace"]))
    spikes = np.setdiff1d(spikes, _epoch_starts(rows))
    if len(spikes) < 3:
        return None
    gaps = np.diff(np.cumsum(rows["passed"])[spikes])
    interval = np.median(rows["steps"])
    # A line tells where a stall fell only to within its own steps.
    regular = gaps[np.abs(gaps - np.median(gaps)) <= interval * (interval > 1)]
    period = regular.mean() if len(regular) else 0
    is_periodic = len(regular) >= 0.8 * len(gaps) and period >= 2 * interval
    if not is_periodic or len(spikes) < 0.7 * rows["passed"].sum() / period - 1:
        return None
    epoch = (found.source.samples or 0) / (found.global_batch or np.inf)
    is_restart = bool(abs(epoch - period) <= 0.05 * period + 1)
    return _stall(rows, spikes, np.median(rows["pace"]), round(period), is_restart)


def _stall_finding(stall: _Stall, devices: int, timed: bool) -> Finding:
    length = f" of {humanize.duration(stall.each)}" if timed else ""
    waits = ", much of it waiting for data" if stall.in_data else ""
    every = f"about every {stall.period} steps"
    when = every
    action = f"Find what runs {every}: an update after accumulation, a checkpoint, a new epoch."
    if stall.is_restart:
        when = "at the start of each epoch" + (f" ({every})" if stall.period else "")
        action = _KEEP_WORKERS
    return Finding(
        id="epoch-restart" if stall.is_restart else "periodic-stall",
        devices=devices,
        phase="data" if stall.in_data else None,
        message=f"There is a stall{length} {when}{waits}: "
        f"{humanize.percent(stall.cost)} of the time.",
        action=action,
        cost=stall.cost,
    )


def _slowdown(rows: np.ndarray, devices: int) -> Iterator[Finding]:
    # As one rank's steps, a line to each, so that the detector of measured runs serves.
    # Per sample where that is known, as a batch may grow during training.
    pace = rows["pace"]
    if not np.isnan(rows["fps"]).any():
        pace = np.median(rows["fps"] * pace) / rows["fps"]
    scale = float(np.median(pace))
    steps = np.zeros((1, len(rows)), STEP_DTYPE)
    steps["epoch"] = np.nan_to_num(rows["epoch"])
    steps["wall_s"] = pace / scale
    steps["data_s"] = np.nan_to_num(rows["data_s"] / rows["step_s"]) * steps["wall_s"]
    steps["other_s"] = steps["wall_s"] - steps["data_s"]
    seen = timeline.slowdown(steps, 0)
    if seen is None:
        return
    first = rows[seen.step - 1]
    since = f"step {first['step']:.0f}"
    if seen.epoch is not None:
        since = f"epoch {seen.epoch} (as the log counts them)"
    elif not np.isnan(first["epoch"]):
        since += f" of epoch {first['epoch']:.0f}"
    change = f"take {seen.after_s / seen.before_s:.2f} times as long"
    if not np.isnan(first["step_s"]):
        before, after = (humanize.duration(s * scale) for s in (seen.before_s, seen.after_s))
        change = f"take {after}, up from {before}"
    in_data = seen.phase == "data"
    where = "The log does not say in which phase."
    if data_share(rows) is not None:
        where = "The wait for data is what grew." if in_data else "It is not the wait for data."
    yield Finding(
        id="slowdown",
        devices=devices,
        phase="data" if in_data else None,
        message=f"From {since} on, steps {change}. {where}",
        action="Look for what changes then: reader workers left over from the last epoch or from "
        "validation, memory running short, or a card that heats up.",
        cost=seen.cost,
    )


def suspect_scope(point: Point, first: Point, found: Stretches) -> Iterator[Finding]:
    """A scope that a person stated may be the wrong one; a format's own is known."""
    scope, ratio = found.source.meaning.scope, point.devices / first.devices
    if not point.linearity or ratio < 2:
        return
    if not (scope and found.source.scope_is_given):
        if point.linearity > _IMPLAUSIBLE:
            yield Finding(
                id="suspect-scope",
                devices=point.devices,
                message=f"A linearity of {humanize.percent(point.linearity)} is hardly possible. "
                "The "
                "batch may be multiplied by the device count twice, as it was taken per device.",
                action="If the global batch is fixed, give --global-batch-size; in a table, head "
                "its column `global batch`. Else check the device counts.",
            )
        return
    if scope == "total" and 0.5 <= point.linearity * ratio <= 1.1:
        verb, other, linearity = "divided", "per-device", point.linearity * ratio
    elif scope == "per-device" and point.linearity > _IMPLAUSIBLE:
        verb, other, linearity = "multiplied", "total", point.linearity / ratio
    else:
        return
    yield Finding(
        id="suspect-scope",
        devices=point.devices,
        message=f"A linearity of {humanize.percent(point.linearity, 1)} looks {verb} by the device "
        f"count twice. The rate was taken as {scope}; as {other} it gives "
        f"{humanize.percent(linearity, 1)}.",
        action=f"Check what the figure counts. If it is {other}, say so: --fps-is {other}, or in "
        "the table's header.",
        cost=abs(linearity - point.linearity),
    )
