"""Beyond a batch of 5 it asks the device's own allocator for more than any device has."""

import torch

from scalebench import Workload


def workload(ctx):
    def loss(model, batch):
        if len(batch) > 5:
            torch.empty(1 << 50, dtype=torch.uint8, device=ctx.device)
        return model(batch).square().mean()

    return Workload(torch.nn.Linear(2, 2), torch.ones(4096, 2), loss)
