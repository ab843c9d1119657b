"""Fingerprints of a rank's parameters. Replicas that train as one stay equal to the last bit."""

import math
from collections.abc import Iterable, Sequence

import torch

from scalebench.rank import torch_internals
from scalebench.records import Slope, Weights

_MOST_PARAMETERS = 64
_ELEMENTS_OF_EACH = 16


def sums_of(tensor: torch.Tensor) -> tuple[float, float] | None:
    """None unless they are finite."""
    sums = tensor.sum(dtype=torch.float64).item(), tensor.abs().sum(dtype=torch.float64).item()
    return sums if math.isfinite(sums[1]) else None


def slope(parameters: Sequence[torch.Tensor], where: str | None) -> Slope:
    """Elements from all over the gradient. Shards and sparse gradients give none."""
    values: list[float] = []
    for parameter in parameters[:: 1 + len(parameters) // _MOST_PARAMETERS]:
        gradient = parameter.grad
        if type(gradient) is torch.Tensor and gradient.layout == torch.strided:
            flat = gradient.detach().flatten().real
            values += flat[:: 1 + len(flat) // _ELEMENTS_OF_EACH].tolist()
    size = sum(parameter.numel() for parameter in parameters)
    return Slope(size, tuple(values) if all(map(math.isfinite, values)) else (), where)


def weights(
    parameters: Iterable[tuple[str, torch.Tensor]], updates: int, where: str | None
) -> Weights:
    """A shard differs from its neighbours by design, so sharded parameters are left out."""
    sums, not_finite, frozen = {}, [], []
    for name, parameter in parameters:
        if not parameter.requires_grad:
            frozen.append(name)
        # ZeRO 3 keeps a parameter's shard beside it.
        zero_shard = getattr(parameter, "ds_tensor", None)
        p = (parameter if zero_shard is None else zero_shard).detach()
        is_split = zero_shard is not None or hasattr(p, "device_mesh")
        is_shard = is_split or torch_internals.is_flat_shard(parameter)
        if not bool(getattr(p, "to_local", p.detach)().isfinite().all()):
            # A frozen one may well be a mask that holds infinities.
            if parameter.requires_grad:
                not_finite.append(name)
        elif not is_shard and (found := sums_of(p)):
            sums[name] = found
    return Weights(updates, sums, where, tuple(not_finite), tuple(frozen))
