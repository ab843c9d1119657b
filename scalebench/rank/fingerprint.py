"""Says what a rank trained, from its first step."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import torch

from scalebench.rank import torch_internals
from scalebench.rank.nested_tensors import tensors
from scalebench.records import Fingerprint

_NARROW = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_WIDE = {torch.float32: "fp32", torch.float64: "fp64"}
# These nodes stand for a part of the graph whose types cannot be seen.
_OPAQUE = ("CompiledFunctionBackward", "CheckpointFunctionBackward")


def inputs_of(batch: Any) -> tuple[str, ...]:
    dense = [tensor for tensor in tensors(batch) if not tensor.is_nested]
    return tuple(f"{str(t.dtype).removeprefix('torch.')}{list(t.shape)}" for t in dense)


def precision_of(loss: Any) -> str | None:
    """The narrowest floating-point type in the loss's graph."""
    waiting, nodes = [getattr(loss, "grad_fn", None)], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting.extend(earlier for earlier, _ in node.next_functions)
    seen = {dtype for node in nodes for dtype in torch_internals.gradient_types(node)}
    names = _NARROW if any(node.name() in _OPAQUE for node in nodes) else _NARROW | _WIDE
    return next((name for dtype, name in names.items() if dtype in seen), None)


def take(
    parameters: list[Any],
    inputs: tuple[str, ...] | None,
    loss: Any,
    optimizer: Any,
    models: Sequence[torch.nn.Module] = (),
) -> Fingerprint:
    # ZeRO 3 leaves its parameters empty between uses, and notes their shapes on them.
    whole = [list(getattr(parameter, "ds_shape", parameter.shape)) for parameter in parameters]
    is_whole = not any(map(torch_internals.is_flat_shard, parameters))
    count = sum(map(math.prod, whole)) if is_whole else torch_internals.flattened_count(models)
    frozen = (shape for shape, p in zip(whole, parameters, strict=True) if not p.requires_grad)
    return Fingerprint(
        parameter_shapes_sha256=hashlib.sha256(str(whole).encode()).hexdigest()
        if is_whole
        else None,
        parameters=count,
        inputs=inputs or None,
        precision=precision_of(loss),
        optimizer=type(optimizer).__name__,
        frozen_parameters=sum(map(math.prod, frozen)) if is_whole else None,
    )
