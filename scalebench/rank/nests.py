"""Batches are nests of tuples, lists, mappings, dataclasses and tensors."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch


def map_tensors(function: Callable[[torch.Tensor], Any], nest: Any) -> Any:
    """A nest of new containers. torch's pytree is several times slower, and this runs each step."""
    # Tensor's metaclass makes isinstance slow, so the usual cases are told by their type.
    kind = type(nest)
    if kind is torch.Tensor or (kind is not list and isinstance(nest, torch.Tensor)):
        return function(nest)
    if isinstance(nest, (tuple, list)):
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


def size_bytes(nest: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors(nest))
