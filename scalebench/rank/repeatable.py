"""Makes a launch draw the same batches and random numbers however its loader is set.

Two such launches then differ only where a setting alters training, which is what `tune` checks.
"""

import itertools
import math
import os
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from scalebench.launch.messages import Launch
from scalebench.rank import torch_internals
from scalebench.rank.nested_tensors import tensors
from scalebench.rank.patching import patch
from scalebench.rank.runtime import seed_all
from scalebench.records import Summed
from scalebench.store.files import Appender

_MOST_VALUES = 1 << 16
_MOST_TENSORS = 16
_FORWARDS_WATCHED = 3


def make_repeatable(index: int, launch: Launch, out: Appender) -> None:
    _fix_randomness(index)
    draws, forwards, own_pid = itertools.count(1), itertools.count(), os.getpid()

    @patch("__next__", torch_internals.LOADER_ITERATOR.get())
    def _(call: Any, iterator: Any) -> Any:
        batch = call(iterator)
        if os.getpid() != own_pid:
            return batch
        out.write(Summed("batch", _sums(tensors(batch)[:_MOST_TENSORS])))
        seed_all(index + next(draws) * launch.trial.devices)
        return batch

    @patch(torch_internals.name_of(torch_internals.PRE_FORWARD), DistributedDataParallel)
    def _(call: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        if next(forwards) < _FORWARDS_WATCHED:
            out.write(Summed("buffers", _sums(wrapper.buffers())))
        return call(wrapper, *args, **kwargs)

    # A script's steps record no loss once it is scaled.
    @patch("scale", torch.amp.GradScaler)
    def _(call: Any, scaler: Any, outputs: Any) -> Any:
        if launch.request.job.kind == "script" and isinstance(outputs, torch.Tensor):
            out.write(Summed("loss", (outputs.detach().sum().nan_to_num().item(),)))
        return call(scaler, outputs)


class _SeededRandom(random.Random):
    """It takes the name only, so that `tempfile`, which has the class already, stays random."""

    def __init__(self, x: Any = None) -> None:
        super().__init__(random.getrandbits(64) if x is None else x)


def _fix_randomness(index: int) -> None:
    """Which process reads a batch, and how far ahead, must not decide what is drawn for it."""
    generators: set[torch.Generator] = set()

    def reseed() -> None:
        seed_all(index)
        for generator in generators:
            generator.manual_seed(index)

    def seeded(call: Any, *args: Any, **kwargs: Any) -> Any:
        generators.update(filter(None, (getattr(each, "generator", None) for each in args[1:2])))
        reseed()
        try:
            return call(*args, **kwargs)
        finally:
            reseed()

    reseed()
    iterator_class = torch_internals.LOADER_ITERATOR.get()
    patch("__init__", iterator_class)(seeded)
    for method in (torch_internals.RESET, torch_internals.NEXT_INDEX):
        patch(torch_internals.name_of(method), iterator_class)(seeded)
    for fetcher in (torch_internals.MAP_FETCHER, torch_internals.STREAM_FETCHER):
        patch("fetch", fetcher.get())(seeded)

    # Generators that are made with no seed would take one from the system. The job could then not
    # repeat itself, which would hide that workers draw the same numbers from their copies of one.
    vars(np.random.bit_generator)["randbits"] = random.getrandbits
    vars(random)["Random"] = _SeededRandom

    # Compiled kernels and other memory layouts draw other masks from the same seed.
    functional.dropout = lambda input, *_, **__: input  # type: ignore[assignment]


def _sums(given: Iterable[torch.Tensor]) -> tuple[float, ...]:
    """Two numbers for each, which its values and their order move, and rounding hardly does."""
    sums: list[float] = []
    for tensor in given:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_complex():
            continue
        values = tensor.detach().flatten()[:: 1 + tensor.numel() // _MOST_VALUES]
        values = values.cpu().double().nan_to_num(0, 0, 0)
        norm, weights = values.norm().item(), torch.arange(len(values), dtype=values.dtype).cos()
        sums += [math.log1p(norm), (values @ weights).item() / (norm or 1)]
    return tuple(sums)
