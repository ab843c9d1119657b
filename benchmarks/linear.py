"""bare_loop.py's `linear` model as a workload: so small that a step is nearly all overhead."""

import time

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from scalebench import Context, Workload


def workload(ctx: Context) -> Workload:
    sleep_s = float(ctx.options.get("sleep_ms", 0)) / 1000
    samples = 10_000 * ctx.batch_size * ctx.world_size

    def loss(model: torch.nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
        if sleep_s:
            time.sleep(sleep_s)
        return cross_entropy(model(batch[0]), batch[1])

    return Workload(
        model=torch.nn.Linear(8, 8),
        data=TensorDataset(torch.randn(samples, 8), torch.randint(8, (samples,))),
        loss=loss,
        optimizer=lambda weights: torch.optim.SGD(weights, 1e-4, momentum=0.9, weight_decay=1e-4),
        pool=True,
    )
