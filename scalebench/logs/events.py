"""TensorBoard's event files. What a tag means is up to the program, so only the clock is read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scalebench.errors import UsageError
from scalebench.logs.text import printable
from scalebench.records import Meaning, Printed, Source

MAX_EVENT_BYTES = 256 << 20
_EVALUATION = re.compile(r"(?<![a-z])(?:e?val|test)", re.I)


def is_event_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"brain.Event:" in file.read(64)
    except OSError:
        # Reading it as text names the cause.
        return False


def _events(path: Path) -> Iterator[Any]:
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    except ImportError as error:
        message = f"{path} is a TensorBoard event file, and tensorboard is not installed."
        raise UsageError(message, "Run `pip install tensorboard`.") from error
    if path.stat().st_size > MAX_EVENT_BYTES:
        raise UsageError(
            f"{path} is an event file of over {MAX_EVENT_BYTES >> 20} MiB.",
            f"Import its start, cut out with head -c {MAX_EVENT_BYTES >> 20}M.",
        )
    try:
        # It stops at a record that is cut off or damaged.
        yield from LegacyEventFileLoader(str(path)).Load()
    except (DecodeError, UnicodeError) as error:
        message = f"Cannot read the events in {path}: {error}."
        raise UsageError(message, "Copy the file again, under a plain name.") from error


def read_events(path: Path) -> tuple[list[Printed], Source] | None:
    """By the tag that was written most often, and of those by a loss."""
    by_tag: dict[str, list[Printed]] = {}
    evaluated_s = 0.0
    for event in _events(path):
        for value in event.summary.value if 0 < event.wall_time < 1e15 and event.step >= 0 else ():
            if _EVALUATION.search(value.tag):
                evaluated_s = event.wall_time
                continue
            lines = by_tag.setdefault(value.tag, [])
            is_after = bool(lines) and evaluated_s > (lines[-1].elapsed_s or 0)
            lines.append(
                Printed(step=event.step, elapsed_s=event.wall_time, after_evaluation=is_after)
            )
    if not by_tag:
        return None
    tag = max(by_tag, key=lambda tag: (len({line.step for line in by_tag[tag]}), "loss" in tag))
    return by_tag[tag], Source(
        files=(printable(path),),
        format="TensorBoard",
        took=f"the steps of `{tag}` over their wall times; a batch is the samples of one such step",
        meaning=Meaning(mean="elapsed"),
    )
