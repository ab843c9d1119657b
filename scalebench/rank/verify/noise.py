"""Watches what a training step draws at random outside its reader: dropout masks and noise."""

import copy
import gc
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from scalebench.rank.nested_tensors import tensors
from scalebench.rank.verify import generators
from scalebench.rank.verify.operators import Operators
from scalebench.records import Draw, Noise
from scalebench.text.stack_frames import users_line

WATCHED_UPDATES = 2
# A step's few numbers, such as an image size or mixup's weight, may rightly be every rank's.
_FEW_WORDS = 32
_MOST_DRAWS = 64


def _default_generator(device: torch.device) -> Any:
    if device.type == "cpu":
        return torch.default_generator
    defaults = getattr(torch.get_device_module(device.type), "default_generators", ())
    return defaults[device.index or 0] if defaults else None


def _drew_many(before: Any, now: Any) -> bool:
    """Whether a generator of Python's or NumPy's went further than a few numbers take it."""
    target = generators.state(now)
    for _ in range(_FEW_WORDS):
        if generators.state(before) == target:
            return False
        before.getrandbits(32) if isinstance(before, random.Random) else before.random_raw()
    return True


def _host_generators() -> list[Any]:
    kinds = (random.Random, np.random.BitGenerator)
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    return [each for each in found if not isinstance(each, random.SystemRandom)]


class NoiseWatch:
    def __init__(self, operators: Operators, device: torch.device) -> None:
        self._operators, self._device = operators, device
        self._draws: list[Draw] = []
        self._is_reading = False
        self._host = _host_generators()
        self._remember_states()
        operators.listen(self._on_operator)

    def _remember_states(self) -> None:
        self._before = [copy.deepcopy(source) for source in self._host]
        self._default = _default_generator(self._device)
        self._default_before = self._default and generators.state(self._default)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """What the reader draws is the check of augmentation's to judge."""
        self._note_states()
        self._is_reading = True
        try:
            yield
        finally:
            self._is_reading = False
            self._remember_states()

    def _on_operator(self, operator: Any, args: Any, kwargs: Any) -> Callable[[Any], None] | None:
        is_random = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        if not is_random or self._is_reading or len(self._draws) >= _MOST_DRAWS:
            return None
        place = kwargs.get("device") or next((t.device for t in tensors(list(args))), "cpu")
        source = kwargs.get("generator") or _default_generator(torch.device(place))
        if source is None:
            return None
        before = generators.state(source)

        def note(result: Any) -> None:
            # Attention counts as random even with no dropout.
            if generators.state(source) != before:
                name, shape = operator.name().split("::")[-1], tuple(tensors(result)[0].shape)
                self._draws.append(Draw(name.split(".")[0], before, shape, users_line()))

        return note

    def _note_states(self) -> None:
        """Where the single draws cannot be seen, a generator's state still shows them."""
        for before, source in zip(self._before, self._host, strict=True):
            began = generators.state(before)
            if _drew_many(before, source):
                name = "Python's" if isinstance(source, random.Random) else "NumPy's"
                self._draws.append(Draw(f"{name} generator", began))
        is_hidden = self._operators.is_compiled and self._default
        if is_hidden and generators.state(self._default) != self._default_before:
            self._draws.append(Draw("torch's generator", self._default_before))

    def update_ended(self, batch_size: int) -> Noise:
        self._note_states()
        noise, self._draws = Noise(batch_size, tuple(self._draws)), []
        self._remember_states()
        return noise

    def close(self) -> None:
        self._operators.stop(self._on_operator)
