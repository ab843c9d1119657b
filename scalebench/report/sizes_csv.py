"""A row per size as CSV. Unknown is an empty cell, and no text can pass for a formula."""

import csv
from typing import TextIO

from scalebench.records import PHASES
from scalebench.report.screen import plain
from scalebench.results.sweep import CAUSES, OTHER_WORK, UNSEPARATED, Point, Report

_OWN = (
    *("devices", "status", "launches", "steps", "batch_per_device", "global_batch"),
    *("fps", "fps_per_device", "speedup", "linearity", "step_s"),
    *("reader_ceiling_fps", "gpu_util_pct", "peak_memory_bytes", "units_per_s"),
    *("tflops_per_device", "mfu", "joules_per_sample"),
)
_TO_TARGET = (
    *("reached", "seconds", "samples", "best", "validation_s", "resolution_s"),
    *("speedup", "fps_gain", "sample_efficiency"),
)


def write_sizes(report: Report, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_row(report, Point(devices=0, status="failed")))
    writer.writerows(map(_cell, _row(report, point).values()) for point in report.points)


def _row(report: Report, point: Point) -> dict[str, object]:
    intervals = {"fps": point.fps_interval, "linearity": point.linearity_interval}
    row: dict[str, object] = {}
    for name in _OWN:
        row[name] = getattr(point, name)
        if name in intervals:
            row[f"{name}_low"], row[f"{name}_high"] = intervals[name] or (None, None)
    row |= {f"{phase}_s": (point.phases_s or {}).get(phase) for phase in PHASES}
    shares = point.shown_shares
    row |= {f"lost_{cause}": shares.get(cause) for cause in (*CAUSES, UNSEPARATED)}
    row["target"] = report.request.job.target
    row["failure"] = point.failure and f"{point.failure.kind}: {point.failure.message}"
    row["fps_unit"] = f"{report.unit}/s"
    row |= {f"lost_{cause}": shares.get(cause) for cause in (OTHER_WORK, "not_resolved")}
    for name in ("busy_share", "hidden_share"):
        row[name] = point.profile and getattr(point.profile, name)
    row |= {f"to_target_{name}": getattr(point.to_target, name, None) for name in _TO_TARGET}
    row |= {"emulated": str(point.emulated).lower(), "cost_per_million": point.cost_per_million}
    return row


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.9g}"
    if not isinstance(value, str):
        return value
    text = plain(value).replace("\n", " ")
    # A spreadsheet runs a cell that starts so, quoted or not.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
