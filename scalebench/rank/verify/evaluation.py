"""Watches a script's validation: its samples, and what becomes of any that only pad the ranks."""

import numbers
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from scalebench.rank.patching import patch
from scalebench.rank.verify.operators import Operators
from scalebench.records import Evaluated
from scalebench.text.stack_frames import is_users, users_frames

# Each with the place of the argument that holds what the rank sends.
_COLLECTIVES = {
    "all_reduce": 0, "reduce": 0, "gather": 0, "gather_object": 0,
    "all_gather": 1, "all_gather_into_tensor": 1, "all_gather_single": 1, "all_gather_object": 1,
}  # fmt: skip
_SENT_KEYWORDS = ("tensor", "input_tensor", "obj")
_SELECTIONS = ("slice", "narrow", "index", "masked_select", "unique")
_CONTAINERS = (list, tuple, set, dict, np.ndarray, torch.Tensor)
_MOST_NUMBERS = 1024
_DEPTH = 2


def _parts(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """The value, and what its first few levels of containers hold."""
    yield value
    if depth and isinstance(value, dict | list | tuple) and len(value) <= _MOST_NUMBERS:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item, depth - 1)


def _length(value: Any) -> int | None:
    is_sized = issubclass(type(value), _CONTAINERS) and getattr(value, "ndim", 1) > 0
    return len(value) if is_sized else None


def _numbers(value: Any) -> Iterator[float]:
    for part in _parts(value):
        if isinstance(part, numbers.Real):
            yield float(part)
        elif isinstance(part, torch.Tensor) and part.numel() <= _MOST_NUMBERS:
            flat = part.detach().flatten().cpu().double()
            # A count of each class, such as a confusion matrix, holds the samples only as its sum.
            yield from [*flat.tolist(), float(flat.sum())]


class EvaluationWatch:
    """It looks from a pass's last batch until training goes on: that is when scores are joined."""

    def __init__(self, operators: Operators) -> None:
        self._operators = operators
        self._seen: Evaluated | None = None
        self._is_inside = False
        for name, place in _COLLECTIVES.items():
            if hasattr(dist, name):
                self._watch(name, place)
        os.register_at_fork(after_in_child=lambda: sys.setprofile(None))

    def _watch(self, name: str, place: int) -> None:
        @patch(name, dist)
        def _(call: Any, *args: Any, **kwargs: Any) -> Any:
            if self._seen is None or self._is_inside:
                return call(*args, **kwargs)
            named = (kwargs[keyword] for keyword in _SENT_KEYWORDS if keyword in kwargs)
            self._is_inside = True
            try:
                self._note_sent(name, args[place] if len(args) > place else next(named, None))
                return call(*args, **kwargs)
            finally:
                self._is_inside = False

    def begin(self, seen: Evaluated, last_batch: int) -> None:
        self._seen, self._lengths = seen, {len(seen.indices), last_batch} - {1}
        self._sent: list[float] = []
        self._cuts: set[tuple[int, int]] = set()
        self._gathers_samples = self._holds_exactly = False
        self._is_hidden = self._operators.is_compiled
        # The dataset's own arrays have that length too. They are held, so that no id is reused.
        self._known = {id(v): v for f in users_frames(sys._getframe()) for v in self._exact(f)}
        self._operators.listen(self._on_operator)
        self._profiler = sys.getprofile()
        sys.setprofile(self._on_event)

    def _note_sent(self, collective: str, value: Any) -> None:
        if "gather" in collective and any(_length(p) in self._lengths for p in _parts(value)):
            self._gathers_samples = True
            self._is_hidden |= "object" in collective
        self._sent += _numbers(value)

    def _on_operator(self, operator: Any, args: Any, _: Any) -> Any:
        if self._is_inside or not any(word in operator.name() for word in _SELECTIONS):
            return None

        def note(result: Any) -> None:
            before, after = (
                _length(args[0]),
                _length(result[0] if type(result) is tuple else result),
            )
            if before is not None and after is not None and after < before:
                self._cuts.add((before, after))

        return note

    def _exact(self, frame: FrameType) -> list[Any]:
        """The frame's values that have one item for each sample of the dataset."""
        assert self._seen
        held = (part for value in list(frame.f_locals.values()) for part in _parts(value, 1))
        return [part for part in held if _length(part) == self._seen.length]

    def _look_at(self, frame: FrameType) -> None:
        self._holds_exactly |= any(id(value) not in self._known for value in self._exact(frame))

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        if not self._gathers_samples or self._is_inside or not is_users(frame.f_code.co_filename):
            return
        if event == "return":
            self._look_at(frame)
        elif event == "c_call" and callee.__name__ in ("numpy", "tolist"):
            self._is_hidden = True

    def end(self) -> Evaluated | None:
        """None if no pass was being watched."""
        seen = self._seen
        if seen is None:
            return None
        sys.setprofile(self._profiler)
        self._operators.stop(self._on_operator)
        for frame in users_frames(sys._getframe()) if self._gathers_samples else ():
            self._look_at(frame)
        self._seen, self._known = None, {}
        return Evaluated(
            seen.indices,
            seen.length,
            seen.made_at,
            sent=tuple(self._sent),
            cuts=tuple(sorted(self._cuts)),
            gathers_samples=self._gathers_samples,
            holds_exactly=self._holds_exactly,
            is_hidden=self._is_hidden,
        )
