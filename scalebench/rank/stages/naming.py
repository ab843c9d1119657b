"""Names the stage that a reader's stack is in: a transform, reading, decoding or collating."""

import itertools
import linecache
import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from scalebench.records.stages import COLLATING, DECODING, READING, READING_AND_DECODING
from scalebench.text.stack_frames import is_users, line_at

_DATASET_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__")
_TRANSFORM_METHODS = ("__call__", "forward")
_OURS = re.compile(r"/scalebench/(rank|launch|protection)/")
_PLUMBING = re.compile(r"^<|/python3[.\d]*t?/(?!(site|dist)-packages/)|-packages/(torch|numpy)/")
_CALL = re.compile(r"(\w+)\(")
_READS = re.compile(
    r"_?(p?open|urlopen|p?read\w*|recv\w*|from_?file|listdir|scandir|flock|load|imread)"
)
_DECODES = re.compile(r"_?((im)?decode\w*|decompress|loads|imread|read_(image|video))")


class Frame(NamedTuple):
    code: CodeType
    line: int
    owner: type | None
    """The class of its `self`."""

    @property
    def is_own(self) -> bool:
        """Whether it is the job's code, and not a library's."""
        path = self.code.co_filename
        return is_users(path) or "/scalebench/workloads/" in path

    @property
    def is_transform(self) -> bool:
        is_plumbing = self.code.co_name != "forward" and _PLUMBING.search(self.code.co_filename)
        return bool(self.owner) and self.code.co_name in _TRANSFORM_METHODS and not is_plumbing

    @property
    def name(self) -> str:
        name = self.code.co_name
        if name == "<lambda>":
            return f"lambda on line {self.code.co_firstlineno}"
        if self.owner is None:
            return name
        return self.owner.__name__ if self.is_transform else f"{self.owner.__name__}.{name}"


def collating(collate: Callable[[Any], Any], samples: Any) -> Any:
    """Its frame marks a stack as collating, whatever the function."""
    return collate(samples)


def stage_of(stack: Sequence[Frame]) -> tuple[str, str | None]:
    """The stage's name and the user's line. The stack is of one fetch, outermost first."""
    is_collating = any(frame.code is collating.__code__ for frame in stack)
    # Below the functions that divert writes lies only their own work.
    stack = list(itertools.takewhile(lambda f: "/diversion/" not in f.code.co_filename, stack))
    frames = [frame for frame in stack if not _OURS.search(frame.code.co_filename)]
    users = [frame for frame in frames if is_users(frame.code.co_filename)]
    where = line_at(users[-1].code.co_filename, users[-1].line) if users else None
    part = _innermost_part(frames)
    if is_collating:
        return (f"{COLLATING} ({part.name})" if part else COLLATING), where
    return _file_work(frames) or (part.name if part else "fetching"), where


def _innermost_part(frames: Sequence[Frame]) -> Frame | None:
    """Datasets and transforms nest, and each answers for the helpers that it calls by name."""
    part: Frame | None = None
    in_dataset = True
    for caller, frame in zip([None, *frames], frames, strict=False):
        name = frame.code.co_name
        if frame.is_transform:
            part, in_dataset = frame, False
        elif not frame.is_own and (_PLUMBING.search(frame.code.co_filename) or name[0] == "<"):
            continue
        elif name in _DATASET_METHODS and (in_dataset or frame.is_own):
            part, in_dataset = frame, True
        elif name == "<genexpr>" or (caller and frame.code in caller.code.co_consts):
            # A comprehension, or a function that is written inside its caller.
            continue
        elif in_dataset:
            is_its_method = part is not None and part.owner and frame.owner is part.owner
            part, in_dataset = frame, bool(is_its_method)
        elif caller and _is_handed_in(frame, caller):
            part = frame
    return part


def _is_handed_in(frame: Frame, caller: Frame) -> bool:
    """Whether it is called through a variable, as the functions in a Compose are."""
    name = frame.code.co_name
    if name in (*caller.code.co_names, *caller.code.co_freevars) or name.startswith("__"):
        return False
    return frame.is_own or (caller.is_transform and not name.startswith("_"))


def _file_work(frames: Sequence[Frame]) -> str | None:
    """By what the job's code has called. Native functions have no frame, so the line tells."""
    if not frames:
        return None
    leaf = frames[-1]
    calls = [_CALL.findall(linecache.getline(leaf.code.co_filename, leaf.line))]
    for frame in itertools.takewhile(lambda frame: not frame.is_own, reversed(frames)):
        calls.append([frame.code.co_name])
    for names in calls:
        reads, decodes = (any(map(each.fullmatch, names)) for each in (_READS, _DECODES))
        if reads and decodes:
            return READING_AND_DECODING
        if reads or decodes:
            return READING if reads else DECODING
    return None
