"""Fingerprints of a rank's parameters. Replicas that train as one stay equal to the last bit."""

from collections.abc import Iterable

import torch

from scalebench.rank import torch_internals
from scalebench.records import Weights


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
        elif not is_shard:
            sums[name] = p.sum(dtype=torch.float64).item(), p.abs().sum(dtype=torch.float64).item()
    return Weights(updates, sums, where, tuple(not_finite), tuple(frozen))
