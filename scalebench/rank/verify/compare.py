"""Relative distances between two sets of named tensors. NaN stands for one that is undefined."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

Tensors = dict[str, torch.Tensor]

# A gradient that should be zero is all rounding, so it is judged against the model's typical one.
_FLOOR = 0.01
_ROUNDINGS = 4


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """Under FSDP this is a collective, so every rank must ask."""
    gather = getattr(tensor, "full_tensor", None)
    return (gather() if gather else tensor).detach().to("cpu", copy=True)


def whole_state(model: nn.Module) -> Tensors:
    return {k: _whole(v) if torch.is_tensor(v) else v for k, v in model.state_dict().items()}


def weights(model: nn.Module) -> Tensors:
    return {name: _whole(p) for name, p in model.named_parameters() if p.requires_grad}


def gradients(model: nn.Module) -> Tensors:
    return {
        name: torch.zeros(p.shape) if p.grad is None else _whole(p.grad).to_dense().float()
        for name, p in model.named_parameters()
        if p.requires_grad
    }


def _dot(first: Tensors, second: Tensors) -> float:
    return sum(float((first[name] * second[name]).sum(dtype=torch.float64)) for name in second)


def _norm(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))


def _over(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def distance(found: Tensors, expected: Tensors, scale: float = 1.0) -> float:
    apart = math.hypot(*(_norm(found[name] - scale * expected[name]) for name in expected))
    return _over(apart, abs(scale) * math.hypot(*map(_norm, expected.values())))


def by_parameter(found: Tensors, expected: Tensors) -> dict[str, float]:
    elements = sum(tensor.numel() for tensor in expected.values())
    typical = math.hypot(*map(_norm, expected.values())) / math.sqrt(elements)
    return {
        name: _over(_norm(found[name] - t), max(_norm(t), _FLOOR * typical * t.numel() ** 0.5))
        for name, t in expected.items()
        if t.numel()
    }


def best_factor(found: Tensors, expected: Tensors) -> tuple[float, float]:
    """The multiple of `expected` that is nearest to `found`, and the distance that is left."""
    factor = _over(_dot(found, expected), _dot(expected, expected))
    return factor, distance(found, expected, factor)


def mean(parts: Sequence[Tensors]) -> Tensors:
    return _mixture(parts, [1 / len(parts)] * len(parts))


def _mixture(parts: Sequence[Tensors], shares: Sequence[float]) -> Tensors:
    return {
        name: sum((s * p[name] for s, p in zip(shares, parts, strict=True)), torch.zeros(()))
        for name in parts[0]
    }


def best_mixture(parts: Sequence[Tensors], whole: Tensors) -> tuple[tuple[float, ...], float]:
    """The weights under which the parts come nearest to the whole, and the distance left."""
    gram = np.array([[_dot(first, second) for second in parts] for first in parts])
    target = np.array([_dot(part, whole) for part in parts])
    if not (np.isfinite(gram).all() and np.isfinite(target).all()):
        return (), math.nan
    shares = tuple(map(float, np.linalg.lstsq(gram, target, rcond=None)[0]))
    return shares, distance(_mixture(parts, shares), whole)


def update_error(start: Tensors, found: Tensors, expected: Tensors) -> float:
    """How far apart the weights ended, beyond rounding, over how far they moved."""
    apart = math.hypot(*(_norm(found[name] - expected[name]) for name in expected))
    moved = math.hypot(*(_norm(expected[name] - start[name]) for name in expected))
    rounding = math.hypot(*(torch.finfo(t.dtype).eps * _norm(t) for t in expected.values()))
    return _over(max(0.0, apart - _ROUNDINGS * rounding), max(moved, rounding))
