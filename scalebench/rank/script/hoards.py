"""Finds the list or dict in which a script keeps tensors from every step, and the line that adds.

It looks once, after the measured steps. Before Python 3.13, reading a frame's variables keeps them
alive, which would change the memory that is measured.
"""

import inspect
import itertools
import linecache
import re
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from scalebench.records import Hoard
from scalebench.text.stack_frames import is_users, line_at, users_frames

_CONTAINERS = (list, dict, deque)
_DEPTH = 2
_MOST_FIELDS = 200
_FEWEST_STEPS = 8


def _users_file(value: Any) -> str | None:
    """Where its class is defined, if that is the user's."""
    path = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    return path if path and is_users(path) else None


def _containers(name: str, value: Any, path: str, depth: int) -> Iterator[tuple[str, Any, str]]:
    """Each with its name, and the file that is likely to add to it."""
    # By type, as isinstance would run a proxy's own code.
    if issubclass(type(value), _CONTAINERS):
        yield name, value, path
    if not depth:
        return
    if issubclass(type(value), dict):
        for each in itertools.islice(dict.values(value), _MOST_FIELDS):
            yield from _containers(name, each, path, depth - 1)
    elif (own := _users_file(value)) and type(value).__dictoffset__:
        for field, each in itertools.islice(vars(value).items(), _MOST_FIELDS):
            yield from _containers(f"{name}.{field}", each, own, depth - 1)


def _weight(item: Any, depth: int = _DEPTH) -> int:
    """Its bytes. What a graph holds cannot be seen, so one outweighs any plain tensor."""
    if issubclass(type(item), torch.Tensor):
        return item.numel() * item.element_size() if item.grad_fn is None else 1 << 40
    if type(item) is np.ndarray:
        return item.nbytes
    if not depth or not issubclass(type(item), (dict, list, tuple)):
        return 0
    parts = item.values() if isinstance(item, dict) else item
    return sum(_weight(part, depth - 1) for part in itertools.islice(parts, _MOST_FIELDS))


def _adding_line(name: str, paths: set[str]) -> str | None:
    word = re.escape(name.rpartition(".")[2])
    adds = re.compile(rf"^[^#]*\b{word}(\[.*\])?(\.append\(|\.extend\(| *\+=|(?<=\]) *=[^=])")
    lines = (
        (path, *each) for path in sorted(paths) for each in enumerate(linecache.getlines(path))
    )
    return next((line_at(path, index + 1) for path, index, text in lines if adds.match(text)), None)


def largest(steps: int) -> Hoard | None:
    """Among those with equally many items for each step. The step under way may have added none."""
    if steps < _FEWEST_STEPS:
        return None
    best, most = None, 0
    for frame in users_frames(inspect.currentframe()):
        path = frame.f_code.co_filename
        for variable in {**frame.f_globals, **frame.f_locals}.items():
            for name, held, own in _containers(*variable, path, _DEPTH):
                if not len(held) or (len(held) % steps and len(held) % (steps - 1)):
                    continue
                first = next(iter(held.values() if isinstance(held, dict) else held))
                weight = _weight(first) * len(held)
                if weight > most and (where := _adding_line(name, {path, own})):
                    best, most = Hoard(name, len(held), where), weight
    return best
