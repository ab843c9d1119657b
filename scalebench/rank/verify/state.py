"""Follows buffers and frozen parameters through one forward pass, to see which the loss rests on.

No gradient keeps those equal between ranks. Others may differ and do no harm, as a metric's do.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from scalebench.rank import torch_internals
from scalebench.rank.nested_tensors import tensors
from scalebench.rank.trained import outermost_modules
from scalebench.rank.verify.operators import Operators
from scalebench.rank.verify.replicas import sums_of
from scalebench.records import Held, State
from scalebench.text.stack_frames import users_line

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_RANDOM = -1
_NOTHING: frozenset[int] = frozenset()


def _is_plain(tensor: Any) -> bool:
    is_dense = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_dense and not (tensor.is_meta or tensor.is_nested) and tensor.numel() > 0


def _storages(nest: Any) -> list[torch.UntypedStorage]:
    """By storage, so that views and `.data` count as their tensor."""
    return [tensor.untyped_storage() for tensor in tensors(nest) if _is_plain(tensor)]


def _untrained() -> Iterator[tuple[str, torch.Tensor]]:
    for root in outermost_modules():
        for path, module in root.named_modules(prefix=type(root).__name__):
            # Running statistics differ by design.
            if isinstance(module, torch_internals.BATCH_NORM.get().__base__):
                continue
            for name, tensor in (
                *module.named_buffers("", False),
                *module.named_parameters("", False),
            ):
                is_shard = torch_internals.is_flat_shard(tensor) or hasattr(tensor, "ds_tensor")
                # Integers are indices, which may well depend on the rank.
                is_state = _is_plain(tensor) and tensor.dtype in _FLOATS
                if is_state and not (is_shard or tensor.requires_grad):
                    yield f"{path}.{name}", tensor


class StateWatch:
    def __init__(self, operators: Operators) -> None:
        self._operators = operators
        self._own: Any = WeakIdKeyDictionary()
        self._sources: Any = WeakIdKeyDictionary()
        """For each storage, the numbers of the watched tensors that it was computed from."""
        self._watched = [] if operators.is_compiled else list(_untrained())
        self._before = [sums_of(tensor) for _, tensor in self._watched]
        self._read_at: dict[int, str | None] = {}
        """The last line to use each, since the first is often DDP's broadcast."""
        self._noise: set[int] = set()
        for number, (_, tensor) in enumerate(self._watched):
            self._own[tensor.untyped_storage()] = number
        if self._watched:
            operators.listen(self._on_operator)

    def _on_operator(self, operator: Any, args: Any, kwargs: Any) -> Callable[[Any], None]:
        name, given = operator.name(), [list(args), kwargs]
        is_random = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        sources = _NOTHING
        overwrites = name == "aten::copy_" or (is_random and name.partition(".")[0].endswith("_"))
        # What has been through a collective is shared on purpose.
        is_collective = name.startswith("c10d::")
        inputs = [] if is_collective else _storages(args[1:] if overwrites else given)
        for storage in inputs:
            sources |= self._sources.get(storage, _NOTHING)
            if (number := self._own.get(storage)) is not None:
                sources |= {number}
                self._read_at[number] = users_line()
        if is_random:
            sources |= {_RANDOM}
        elif not all(_RANDOM in self._sources.get(storage, _NOTHING) for storage in inputs):
            # Noise that has met data is no longer noise alone.
            sources -= {_RANDOM}

        def mark(result: Any) -> None:
            for storage in _storages(args[:1] if is_collective else result):
                if (number := self._own.get(storage)) is None:
                    # A copy may fill only a part of its storage.
                    kept = self._sources.get(storage, _NOTHING) if overwrites else _NOTHING
                    self._sources[storage] = sources | kept
                elif overwrites and sources == {_RANDOM}:
                    self._noise.add(number)

        return mark

    def end(self, loss: Any) -> State:
        if self._watched:
            self._operators.stop(self._on_operator)
        used = _NOTHING.union(*(self._sources.get(each, _NOTHING) for each in _storages(loss)))
        held = []
        for number in sorted(used - self._noise - {_RANDOM}):
            name, tensor = self._watched[number]
            if (sums := sums_of(tensor)) and self._before[number]:
                changes, where = sums != self._before[number], self._read_at.get(number)
                held.append(Held(name, tensor.numel(), sums, changes, where))
        return State(tuple(held))
