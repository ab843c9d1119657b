"""What a launch's own processes do: enter the protection, and say when training has begun."""

import errno
import functools
import json
import os
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from scalebench.protection import diversion, landlock, overlay

MARKS = "SCALEBENCH_MARKS"
"""This variable names the folder in which a protected launch notes its first step."""
_LONGEST_TICK_S = 0.01


class Entrance(Struct, frozen=True, kw_only=True):
    """How a process enters one launch's protection."""

    holder: int | None = None
    """The process that holds the overlay's namespace; None under Landlock."""
    writable: tuple[str, ...] = ()
    landlock_version: int = 0


def enter(entrance: Entrance) -> None:
    """For the calling process and all that it starts. Its variables must have been set."""
    # Neither protection would bind a thread that is running already.
    if len(os.listdir("/proc/self/task")) > 1:
        raise OSError(errno.EINVAL, "a library started threads before files were protected")
    if entrance.holder:
        overlay.join(entrance.holder)
    else:
        landlock.restrict(entrance.writable, entrance.landlock_version)
        diversion.install()
    tempfile.tempdir = None


@functools.cache
def first_step_ended() -> None:
    """A rank says so at the end of a step. Only the first call counts."""
    if MARKS in os.environ:
        mark_first_step(os.environ[MARKS], [os.getpid()])


def mark_first_step(marks: str, pids: Iterable[int], ago_s: float = 0.0) -> None:
    """What is written from now on is training's, as is what these processes are still writing."""
    being_written = []
    for pid in pids:
        with suppress(psutil.Error):
            being_written += [f.path for f in psutil.Process(pid).open_files() if f.mode != "r"]
    # A full disk is reported by whoever needs it more.
    with suppress(OSError):
        mark = Path(marks, f"{os.getpid()}-{time.monotonic_ns()}")
        mark.write_text(json.dumps({"ago_s": ago_s, "open": being_written}))
        # File times advance in ticks, and the mark must be later than all that came before it.
        made_ns, until_s = mark.stat().st_ctime_ns, time.monotonic() + _LONGEST_TICK_S
        with mark.open("a") as file:
            while os.fstat(file.fileno()).st_ctime_ns == made_ns and time.monotonic() < until_s:
                os.utime(file.fileno())


def read_marks(folder: str) -> tuple[int | None, set[str]]:
    """When training began, by the clock that stamps files; and the files that were open then."""
    times_ns, being_written = [], set()
    for path in Path(folder).iterdir():
        with suppress(ValueError):  # The process was killed while it wrote this.
            mark = json.loads(path.read_text())
            times_ns.append(path.stat().st_ctime_ns - round(mark["ago_s"] * 1e9))
            being_written.update(mark["open"])
    return min(times_ns, default=None), being_written
