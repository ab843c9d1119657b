"""Turns the files of an older run format into those of the newest, as they are read.

Nothing else knows of older formats, and the files on disk stay as they are. Each file states its
own format, since resuming an old run adds new launches to it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from scalebench.records import FORMAT, Record, Source, Step
from scalebench.store import layout
from scalebench.store.steps import step_array

Document = dict[str, Any]


def _header_from_1(header: Document) -> Document:
    """Format 1 kept the job among the settings, and left its kind to be inferred."""
    settings = dict(header["request"])
    target, words = settings.pop("target"), settings.pop("script", [])
    if settings.pop("from_log", False):
        kind = "command"
    elif settings.get("collectives"):
        kind = "collectives"
    elif header["command"] == "import":
        kind = "logs"
    elif words:
        kind = "script"
    elif target.endswith(".py") or target.rpartition(":")[0].endswith(".py"):
        kind = "file"
    else:
        kind = "built-in"
    job = {"kind": kind, "target": target, "words": words, "cwd": settings.pop("cwd", None)}
    return {**header, "job": job, "request": settings}


def _attempt_from_1(attempt: Document) -> Document:
    """Format 1's trials had a batch size, where they now have a variant and a layout."""
    trial = dict(attempt["trial"])
    batch_size = trial.pop("batch_size")
    if trial["task"] in ("reference", "alone"):
        trial["variant"] = [["batch_size", batch_size]]
    if trial["task"] == "reader":
        trial["layout"] = {"readers": trial["devices"]}
    return {**attempt, "trial": trial, "batch_size": batch_size}


def steps_apart(steps: np.ndarray, records: list[Record]) -> tuple[np.ndarray, list[Record]]:
    """Format 1 kept a rank's steps among its other records."""
    among = [record for record in records if type(record) is Step]
    if not among:
        return steps, records
    return step_array(among), [record for record in records if type(record) is not Step]


_TO_NEXT: dict[tuple[str, int], Callable[[Document], Document]] = {
    (layout.HEADER, 1): _header_from_1,
    (layout.ATTEMPT, 1): _attempt_from_1,
}


# Format 1 stored each line's timestamp, so these logs' figures can still be put right.
_MEANINGS_FROM_1: dict[str, Document] = {
    "NVIDIA DLLogger": {"mean": "rates", "covers": 1},
    "NVIDIA DLLogger, JSON": {"mean": "rates", "covers": 1},
    "mmcv or mmengine": {"covers": 10, "batch_is_per_device": True},
    "mmcv or mmengine, JSON": {"batch_is_per_device": True},
    "PaddleDetection 0.4": {"batch_is_per_device": True},
    "torchvision references": {"covers": 20, "batch_is_per_device": True},
}


def logged_to_newest(records: list[Record]) -> list[Record]:
    """A log's records state no format; to newer ones this does nothing."""
    return [
        replace(each, meaning=replace(each.meaning, **_MEANINGS_FROM_1.get(each.format, {})))
        if isinstance(each, Source)
        else each
        for each in records
    ]


def format_of(document: Document) -> int:
    # Format 1 wrote its number in run.json alone.
    return document.get("format", 1)


def to_newest(file_name: str, document: Document) -> Document:
    for version in range(format_of(document), FORMAT):
        document = {**_TO_NEXT[file_name, version](document), "format": version + 1}
    return document
