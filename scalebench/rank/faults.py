"""Reduces an exception to its kind, one line of cause, and the user's own line."""

import re
import traceback

import torch

from scalebench.errors import ScalebenchError
from scalebench.records import FailureKind, Raised
from scalebench.text.nccl_lines import last_error
from scalebench.text.stack_frames import is_users, line_at

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|cannot allocate memory|_ALLOC_FAILED|bad_alloc", re.I
)
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_ERROR_LINE = re.compile(r"^[\w.]+(: .*|Error)$", re.M)
_LOCKS = "multiprocessing/synchronize.py"


def describe_fault(error: BaseException, at_s: float) -> Raised:
    text = str(error)
    frames = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)]
    message, remedy = f"{type(error).__name__}: {_first_line(text)}", ""
    kind: FailureKind = "exception"
    if "Original Traceback" in text:
        # A DataLoader raises a worker's error again, with the worker's traceback as its text.
        frames += [(path, int(line)) for path, line in _FRAME.findall(text)]
        causes = [match.group() for match in _ERROR_LINE.finditer(text)] or [message]
        message = "In a loader worker, " + causes[-1].removeprefix("scalebench.errors.")
    elif isinstance(error, ScalebenchError):
        message, remedy = error.message, error.remedy
    elif isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
        message = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, OSError) and frames and frames[-1][0].endswith(_LOCKS):
        # The error names no file, so a full /dev/shm would pass for a full disk.
        message = f"Cannot make a lock in /dev/shm: {error.strerror}"
    elif isinstance(error, SystemExit):
        kind, message = "early-exit", f"The workload called exit({error.code!r})."
    if cause := last_error(text):
        message += f" {cause}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or _OUT_OF_MEMORY.search(message):
        kind = "out-of-memory"
    own = [(path, line) for path, line in frames if is_users(path)]
    where = line_at(*own[-1]) if own else None
    return Raised(kind=kind, message=message, remedy=remedy, where=where, at_s=at_s)


def _first_line(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 400 else line[:400] + "..."
