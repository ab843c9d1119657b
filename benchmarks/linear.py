"""bare_loop.py's `linear` model as a workload: so small that a step is nearly all overhead."""

import dataclasses
import itertools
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


BLOCK = 200


def beside_bare(ctx: Context) -> Workload:
    """Every BLOCK steps, stops to time as many bare ones on a twin, and prints their mean.

    A shared machine drifts by more in seconds than scalebench adds, so the two must take turns.
    """
    ours, twin, calls = workload(ctx), workload(ctx), itertools.count(1)
    optimizer = twin.optimizer(twin.model.parameters())
    batch = list(twin.data[: ctx.batch_size])

    def loss(model: torch.nn.Module, given: list[torch.Tensor]) -> torch.Tensor:
        if next(calls) % BLOCK == 0 and torch.is_grad_enabled():
            began_s = time.monotonic()
            for _ in range(BLOCK):
                twin.loss(twin.model, batch).backward()
                optimizer.step()
                optimizer.zero_grad()
            print("bare", (time.monotonic() - began_s) / BLOCK)
        return ours.loss(model, given)

    return dataclasses.replace(ours, loss=loss)
