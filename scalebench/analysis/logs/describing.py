"""What a report says about the logs that it was read from."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import stats
from scalebench.analysis.findings.rules import NOTABLE_UNCONFIRMED
from scalebench.analysis.logs.stretches import Stretches
from scalebench.results import Gpu, LogView, Point
from scalebench.settings.request import Request
from scalebench.text import humanize

_THIN_LINES = 3
_OUTSIDE_SHARE = 0.01
_WELL_SCALED = 0.9
_FASTER = 1.3


def with_log(point: Point, logs: Sequence[Stretches], cards: Sequence[Gpu]) -> Point:
    first, source = logs[0], logs[0].source
    if source.meaning.mean == "whole":
        point = replace(point, steps=None, warmup_steps=None, fps_over_time=())
    elif source.meaning.mean == "blocks":
        point = replace(point, steps=None, warmup_steps=None)
    elif len(first.warmup) + len(first.measured) == 1 and source.meaning.mean != "elapsed":
        # One line does not show over how many steps it is a mean.
        point = replace(point, steps=None)
    if point.global_batch and point.global_batch % point.devices == 0:
        point = replace(point, batch_per_device=point.global_batch // point.devices)
    if point.fps and first.tokens_per_sample:
        point = replace(point, tokens_per_s=point.fps * first.tokens_per_sample)
    if point.phases_s and point.step_s:
        point = replace(point, reader_share=(point.phases_s["data"] or 0) / point.step_s)
    power_w = [card.power_w for card in cards if card.power_w is not None]
    if point.fps and len(power_w) == len(cards) == point.devices:
        point = replace(point, joules_per_sample=sum(power_w) / point.fps)
    took = source.took
    if source.scope_is_given and source.format != "table":
        took += f" ({source.meaning.scope})"
    is_counted = source.meaning.mean != "blocks"
    outside_s, outside_share = _outside(first.measured) if is_counted else (None, None)
    view = LogView(
        files=tuple(dict.fromkeys(file for log in logs for file in log.source.files)),
        format=source.format,
        took=took,
        lines=min(len(log.measured) for log in logs),
        outside_s=outside_s,
        outside_share=outside_share,
        accuracy=source.accuracy,
        model=source.model,
        card=source.card,
        precision=source.precision,
        unit=source.unit,
    )
    memory_bytes = round(stats.largest(card.memory_bytes for card in cards) or 0)
    return replace(point, log=view, nodes=source.nodes, peak_memory_bytes=memory_bytes or None)


def _outside(rows: np.ndarray) -> tuple[float | None, float | None]:
    """Time between the first and last timestamps that no step accounts for."""
    spans_s = np.diff(rows["at_s"])
    unshown_s = (rows["passed"] - rows["steps"]) * np.median(rows["step_s"])
    # Where lines are missing or were left out, so are their steps' times.
    is_known = np.diff(rows["step"]) <= rows["steps"][1:]
    span_s = spans_s[is_known].sum()
    outside_s = span_s - (rows["steps"] * rows["step_s"] + unshown_s)[1:][is_known].sum()
    if not span_s > 0 or np.isnan(outside_s):
        return None, None
    # Timestamps are often in whole seconds.
    outside_s = outside_s if outside_s > max(2, _OUTSIDE_SHARE * span_s) else 0.0
    return float(outside_s), float(outside_s / span_s)


def step_work(first: Point, point: Point, log: Stretches | None, request: Request) -> float | None:
    """With no batch size: a device's work in a step, against the baseline's. None if unknown."""
    if not (log and first.step_s and point.step_s):
        return None
    if request.scaling == "strong":
        return first.devices / point.devices
    if request.scaling or point.devices == first.devices:
        return 1.0
    # Steps do not get much faster unless the user has made the batch smaller.
    is_no_faster = first.step_s <= _FASTER * point.step_s
    return 1.0 if log.source.meaning.batch_is_per_device and is_no_faster else None


def log_notes(
    found: dict[int, list[Stretches]], points: list[Point], request: Request
) -> list[str]:
    notes: list[str] = []
    sizes_of: dict[str, list[int]] = {}
    for devices, launches in found.items():
        for each in launches:
            notes += each.source.notes
            own = list(each.notes)
            if each.source.devices not in (None, devices):
                own.append(f"The log itself speaks of {each.source.devices}; check the count.")
            if each.source.meaning.mean != "whole" and len(each.measured) < _THIN_LINES:
                lines = humanize.count(len(each.measured), "line")
                own.append(f"The figure rests on {lines}: thin evidence, which may hold warm-up.")
            for note in own:
                sizes_of.setdefault(note, []).append(devices)
    for note, sizes in sizes_of.items():
        at = humanize.series(dict.fromkeys(sizes))
        noun = "device" if at == "1" else "devices"
        notes.append(f"At {at} {noun}: {note[0].lower()}{note[1:]}")
    sources = [each.source for launches in found.values() for each in launches]
    for name in ("format", "model", "card"):
        if len(kinds := {text.lower() for s in sources if (text := getattr(s, name))}) > 1:
            notes.append(f"The logs differ in their {name}: {humanize.series(sorted(kinds))}.")
    return notes + _with_no_batch(points, request) + _unexplained(points)


def _with_no_batch(points: list[Point], request: Request) -> list[str]:
    measured = [point for point in points if point.is_measured]
    if all(point.fps for point in measured):
        return []
    note = "No batch size is known, so there is no FPS"
    if any(point.linearity is None for point in measured) and points[0].is_measured:
        return [
            f"{note}, and step times alone give no linearity. Give -b, or --global-batch-size if "
            "that is fixed; or say which of the two stays the same with --scaling weak or strong."
        ]
    if len(measured) > 1 and not request.scaling:
        note += ". Linearity assumes the same batch per device, which is what this program is given"
    return [f"{note}. Give -b, or --global-batch-size if that is fixed."]


def _unexplained(points: list[Point]) -> list[str]:
    last = points[-1] if points else None
    if last is None or last.linearity is None or last.linearity >= _WELL_SCALED:
        return []
    reader = "A log cannot tell where the lost linearity went."
    if last.reader_share is not None and last.reader_share < NOTABLE_UNCONFIRMED:
        reader = (
            f"The reader takes {humanize.percent(last.reader_share)} of a step at {last.devices} "
            "devices, so it does not explain the lost linearity; a log cannot tell what does."
        )
    elif last.reader_share is not None:
        reader = "Beyond the wait for data, a log cannot tell where the lost linearity went."
    return [f"{reader} `scalebench comm` tests the links."]
