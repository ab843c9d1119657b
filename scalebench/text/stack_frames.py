"""Tells the user's own code from libraries, by the path in a stack frame."""

import functools
import itertools
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

_LIBRARY = re.compile(
    r"^<|/(site|dist)-packages/|/lib(64)?/python3[.\d]*t?/|/scalebench/(rank|launch|workloads)/"
)


@functools.lru_cache(maxsize=4096)
def is_users(path: str) -> bool:
    return not _LIBRARY.search(path)


def line_at(path: str, number: int) -> str:
    return f"{path}, line {number}: {linecache.getline(path, number).strip()}"


def definition_line(function: object) -> str | None:
    """None unless it is a function of the user's."""
    code = getattr(function, "__code__", None)
    if code is None or not is_users(code.co_filename):
        return None
    return line_at(code.co_filename, code.co_firstlineno)


def users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Among this frame and its callers, innermost first."""
    while frame:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def users_line(within: int | None = None) -> str | None:
    """The innermost line of the user's among the callers, or among the nearest few of them."""
    for frame, number in itertools.islice(traceback.walk_stack(sys._getframe(1)), within):
        if is_users(frame.f_code.co_filename):
            return line_at(frame.f_code.co_filename, number)
    return None


def without_text(place: str) -> str:
    """The file and the line's number, from what `line_at` gave."""
    return re.sub(r"(, line \d+): .*", r"\1", place, count=1)
