"""Where launches meet the protection of files: which jobs get it, and what it learns from each."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from scalebench.protection import places, refusals
from scalebench.protection.guard import Guard
from scalebench.settings.masking import masked_text
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import WriteError

_TAIL_BYTES = 1 << 16


@contextmanager
def guarding(request: Request, folder: Path) -> Iterator[Guard | None]:
    """For a job that runs the user's code. Raises UsageError where nothing can protect."""
    job = request.job
    if request.write_in_place or job.kind not in ("file", "script", "command"):
        yield None
        return
    words = filter(None, (job.source, request.data, *job.words, *request.options.values()))
    try:
        guard = Guard(folder / layout.WRITTEN, places.named(job.cwd or os.getcwd(), words))
    except OSError as error:
        raise WriteError.at(folder, error) from error
    with closing(guard):
        yield guard


def last_output(folder: Path) -> str:
    """The ends of a launch's logs."""
    tails = []
    for log in sorted(folder.glob("*.log")):
        with suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            tails.append(file.read().decode(errors="replace"))
    return "\n".join(tails)


def refused_write(guard: Guard, folder: Path, has_failed: bool) -> str | None:
    line = refusals.refused_write(guard.choice.kind, last_output(folder), has_failed)
    return masked_text(line) if line else None
