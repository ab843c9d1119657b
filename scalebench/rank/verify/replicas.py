"""Fingerprints of a rank's parameters. Replicas that train as one stay equal to the last bit."""

from collections.abc import Iterable

import torch

from scalebench.rank import torch_internals
from scalebench.records import Weights


def weights(
    parameters: Iterable[tuple[str, torch.Tensor]], updates: int, where: str | None
) -> Weights:
    """A shard differs from its neighbours by design, so sharded parameters are left out."""
    whole = [(name, p.detach()) for name, p in parameters if not hasattr(p, "device_mesh")]
    sums = {
        name: (p.sum(dtype=torch.float64).item(), p.abs().sum(dtype=torch.float64).item())
        for name, p in whole
        if not torch_internals.is_flat_shard(p) and bool(p.isfinite().all())
    }
    return Weights(updates, sums, where)
