"""What a model is fed in one call, read from shapes and types alone."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

Shape = tuple[int, ...]
_IDS = (torch.int64, torch.int32)
_DEEPEST = 4
_EXCERPT = 4096


@dataclass(slots=True)
class Call:
    """One call of a module that no other module's call encloses."""

    owner: int
    shape: Shape
    """Of its main input."""
    items: int = 0
    """The length of the list that holds that input, as detectors take their images."""
    axis: int | None = None
    """The dimension that holds the samples, where the model or the type tells."""
    is_data: bool = True
    """False for an input that needs a gradient: an earlier module or stage computed it."""
    tokens: int = 0
    is_repeat: bool = False
    """Whether the module's last call had this very tensor."""
    output: Literal["unseen", "constant", "watched"] = "unseen"
    backward: int | None = None
    """Which backward pass reached its output."""
    inputs: tuple[str, ...] | None = None
    excerpt: torch.Tensor | None = None


def tensors_in(nest: Any, depth: int = _DEEPEST) -> list[torch.Tensor]:
    """It rebuilds no container, so it is safe with any class that a script may pass around."""
    # Tensor's metaclass makes isinstance slow, so the usual case is told by its type.
    if type(nest) is torch.Tensor or isinstance(nest, torch.Tensor):
        return [nest]
    parts = _parts(nest) if depth else ()
    return [tensor for part in parts for tensor in tensors_in(part, depth - 1)]


def _parts(nest: Any) -> Any:
    if isinstance(nest, (tuple, list)):
        return nest
    if isinstance(nest, Mapping):
        return nest.values()
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        return [getattr(nest, field.name, None) for field in dataclasses.fields(nest)]
    return ()


def arrays_in(nest: Any) -> list[torch.Tensor]:
    """Those with a shape that can hold samples."""
    return [tensor for tensor in tensors_in(nest) if tensor.ndim and not tensor.is_nested]


def named_ids(args: Any, kwargs: Mapping[str, Any]) -> torch.Tensor | None:
    """Hugging Face's name for token ids, which also promises that the batch comes first."""
    for holder in (kwargs, *args[:1]):
        is_mapping = type(holder) is dict or (
            type(holder) is not torch.Tensor and isinstance(holder, Mapping)
        )
        ids = holder.get("input_ids") if is_mapping else None
        if ids is not None and isinstance(ids, torch.Tensor):
            return ids
    return None


def main_input(args: Any, kwargs: Mapping[str, Any]) -> torch.Tensor | None:
    """The largest tensor of the first argument that has any; masks and targets come later."""
    for argument in (*args, kwargs):
        if arrays := arrays_in(argument):
            return max(arrays, key=torch.Tensor.numel) if len(arrays) > 1 else arrays[0]
    return None


def items_in(args: Any) -> int:
    first: Any = args[0] if args else None
    if type(first) in (list, tuple) and all(isinstance(item, torch.Tensor) for item in first):
        # Three dimensions are one image. With two items, the list may as well be a pair.
        return len(first) if {item.dim() for item in first} == {3} else 0
    return 0


def are_ids(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _IDS and tensor.dim() == 2


def usual_axis(tensor: torch.Tensor) -> int | None:
    """Rows and images come first. Sequences come in both layouts."""
    if are_ids(tensor):
        return 0 if tensor.shape[0] < tensor.shape[1] else None
    return None if tensor.dim() == 3 else 0


def excerpt_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """Evenly spread values, left on the device, by which to tell whether two ranks got the same."""
    if tensor.layout != torch.strided or tensor.is_meta:
        return None
    local = tensor.detach()
    flat = (local.to_local() if hasattr(local, "to_local") else local).flatten()
    # An odd stride does not fall on the same column of every row.
    return flat[:: (len(flat) // _EXCERPT) | 1].clone()
