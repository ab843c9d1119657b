"""Walks the tensors in a batch, which may be nested in tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


def map_tensors(function: Callable[[torch.Tensor], Any], nest: Any) -> Any:
    """A nest of new containers. torch's pytree is several times slower, and this runs each step."""
    # Tensor's metaclass makes isinstance slow, so the usual cases are told by their type.
    kind = type(nest)
    if kind is torch.Tensor or (kind is not list and isinstance(nest, torch.Tensor)):
        return function(nest)
    if isinstance(nest, (tuple, list)):
        if kind is PackedSequence:
            # Its batch sizes must stay on the host.
            data, indices = map_tensors(function, (nest[0], nest[2:]))
            return PackedSequence(data, nest[1], *indices)
        items = [map_tensors(function, item) for item in nest]
        if kind is list:
            return items
        return kind(*items) if hasattr(nest, "_fields") else kind(items)
    if isinstance(nest, Mapping):
        mapped = copy.copy(nest) if isinstance(nest, MutableMapping) else {}
        for key, value in nest.items():
            mapped[key] = map_tensors(function, value)
        return mapped
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        fields = (field.name for field in dataclasses.fields(nest) if field.init)
        changes = {name: map_tensors(function, getattr(nest, name)) for name in fields}
        return dataclasses.replace(nest, **changes)
    return nest


def tensors(nest: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []

    def collect(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    map_tensors(collect, nest)
    return found


def pinned(nest: Any) -> Any:
    """Unlike torch's own, it reaches into dataclasses and passes over what cannot be pinned."""

    def pin(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu or tensor.layout != torch.strided:
            return tensor
        # Pinning keeps the strides, and cannot write to the overlapping ones that expand() gives.
        return (tensor.contiguous() if 0 in tensor.stride() else tensor).pin_memory()

    return map_tensors(pin, nest)


def holds_dataclass(nest: Any) -> bool:
    """Whether it has one that a DataLoader would leave unpinned."""
    if isinstance(nest, tuple | list | Mapping):
        return any(map(holds_dataclass, nest.values() if isinstance(nest, Mapping) else nest))
    return dataclasses.is_dataclass(nest) and not hasattr(nest, "pin_memory")


def size_bytes(nest: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors(nest))


def guess_samples(batch: Any, full: int | None) -> int:
    """A batch's samples where only the batch is seen, given how many a full one has; else 0.

    They may lie along the second dimension, as in sequence-first layouts, or be a list's items.
    """
    shapes = [tensor.shape for tensor in tensors(batch) if tensor.dim()]
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    if type(parts) not in (list, tuple):
        parts = ()
    lengths = [len(part) for part in parts if isinstance(part, list | tuple)]
    if full and (not shapes or full in lengths or any(full in shape[:2] for shape in shapes)):
        return full
    if lengths and isinstance(parts[0], list | tuple):
        return lengths[0]
    return shapes[0][0] if shapes else 0
