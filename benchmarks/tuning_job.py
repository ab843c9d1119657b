"""A job with costs that a setting removes, as a workload file and as a script.

Options are KEY=VALUE, after `--set` or on the script's line; times are in milliseconds.

    step        device work for each batch, as a sleep
    read        each batch's reading time
    restart     a delay when a worker starts; as a workload, it then has a loader of its own
    batches     batches in one epoch of one rank
    link        a delay for each bucket of gradients that is exchanged
    buffer_mb   a constant buffer
    collect     a full garbage collection every so many batches

The script has settings too: workers, persistent, bucket_mb, accumulate, no_sync, no_broadcast and
freeze.
"""

import gc
import itertools
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from scalebench import Context, Workload

BATCH = 8
Options = dict[str, float]


def sleep(ms: float) -> None:
    time.sleep(ms / 1000)


class Samples(Dataset[torch.Tensor]):
    def __init__(self, options: Options) -> None:
        self.read_ms, self.batches = options["read"], int(options["batches"] or 5000)

    def __len__(self) -> int:
        return self.batches * BATCH * dist.get_world_size()

    def __getitem__(self, index: int) -> torch.Tensor:
        # With noise, as an augmentation adds.
        return torch.randn(64) + index % 7

    def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
        sleep(self.read_ms)
        return [self[index] for index in indices]


def make_model(options: Options) -> torch.nn.Module:
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
    if options["buffer_mb"]:
        model.register_buffer("table", torch.ones(int(options["buffer_mb"] * 250_000)))
    return model


def make_loader(options: Options, workers: int) -> DataLoader[torch.Tensor]:
    data = Samples(options)
    return DataLoader(
        data,
        BATCH,
        sampler=DistributedSampler(data),
        num_workers=workers,
        persistent_workers=bool(options["persistent"]),
        worker_init_fn=lambda _: sleep(options["restart"]),
    )


def make_loss(options: Options) -> Callable[[Any, torch.Tensor], torch.Tensor]:
    calls = itertools.count(1)

    def slow_link(state: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        sleep(options["link"])
        return allreduce_hook(state, bucket)

    def loss(model: Any, batch: torch.Tensor) -> torch.Tensor:
        call = next(calls)
        if call == 1 and options["link"]:
            model.register_comm_hook(None, slow_link)
        if options["collect"] and call % options["collect"] == 0:
            gc.collect()
        sleep(options["step"])
        return model(batch).square().mean()

    return loss


def workload(ctx: Context) -> Workload:
    options = defaultdict(float, {key: float(value) for key, value in ctx.options.items()})
    data = make_loader(options, ctx.workers) if options["restart"] else Samples(options)
    return Workload(model=make_model(options), data=data, loss=make_loss(options))


def train(options: Options) -> None:
    dist.init_process_group("gloo")
    model = DistributedDataParallel(
        make_model(options),
        bucket_cap_mb=options["bucket_mb"] or None,  # type: ignore[arg-type]
        broadcast_buffers=not options["no_broadcast"],
    )
    loader, loss = make_loader(options, int(options["workers"])), make_loss(options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if options["freeze"]:
        gc.freeze()
    for epoch in itertools.count():
        loader.sampler.set_epoch(epoch)  # type: ignore[union-attr]
        for number, batch in enumerate(loader, 1):
            is_last = number % (options["accumulate"] or 1) == 0
            with model.no_sync() if options["no_sync"] and not is_last else nullcontext():
                loss(model, batch).backward()
            if is_last:
                optimizer.step()
                optimizer.zero_grad()


if __name__ == "__main__":
    pairs = (word.split("=") for word in sys.argv[1:])
    train(defaultdict(float, {key: float(value) for key, value in pairs}))
