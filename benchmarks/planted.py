"""A workload whose costs are sleeps of known length, standing in for a device and a disk.

Every option is set with `--set`; times are in milliseconds.

    step, per_sample     device work: for each batch, and for each sample in it
    spin                 work on the CPU for each batch, which other load can slow
    lengths              each batch's work is longer by a random amount up to this
    slow, slow_rank      extra work on one rank; in backward if slow_in=backward
    slow_ranks           how many ranks from slow_rank on are slow, if not one
    gradient_mb          megabytes of gradients, which take next to no computing
    crowd                extra work whenever there is more than one rank
    link                 a delay in the gradient all-reduce
    read                 each batch's reading time in a worker; read_later from epoch 2 on
    disk                 the same, on one disk that all workers share (a lock on --data)
    burn                 the same, spent on the CPU
    restart              a delay when a worker starts an epoch; needs loader=ready
    stall, stall_every   a pause on slow_rank every so many steps
    garbage_every        a full garbage collection on slow_rank every so many steps
    luck                 the standard deviation of each launch's speed, in percent
    batches              batches in one epoch of one rank
"""

import fcntl
import gc
import itertools
import random
import time
from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from scalebench import Context, Workload


def sleep(ms: float) -> None:
    if ms:
        time.sleep(ms / 1000)


def spin(ms: float) -> None:
    until_s = time.thread_time() + ms / 1000
    while time.thread_time() < until_s:
        pass


class Samples(Dataset[torch.Tensor]):
    def __init__(self, ctx: Context, set_: dict[str, float]) -> None:
        self.ctx, self.set = ctx, set_
        # Shared, so that persistent workers see it change.
        self.epoch = torch.zeros(1).share_memory_()

    def __len__(self) -> int:
        return int(self.set["batches"] or 5000) * self.ctx.batch_size * self.ctx.world_size

    def set_epoch(self, epoch: int) -> None:
        self.epoch.fill_(epoch)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor([random.Random(index).random()])

    def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
        later = self.epoch.item() and self.set["read_later"]
        sleep(later or self.set["read"])
        if self.set["disk"]:
            with open(str(self.ctx.data)) as disk:
                fcntl.flock(disk, fcntl.LOCK_EX)
                sleep(self.set["disk"])
        spin(self.set["burn"])
        return [self[index] for index in indices]


class Model(torch.nn.Module):
    def __init__(self, parameters: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(max(2, parameters)))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return batch * self.weight[0] + self.weight[1]


def workload(ctx: Context) -> Workload:
    words = {key: value for key, value in ctx.options.items() if key in ("slow_in", "loader")}
    set_ = defaultdict(float, {k: float(v) for k, v in ctx.options.items() if k not in words})
    is_slow = ctx.world_size > 1 and 0 <= ctx.rank - set_["slow_rank"] < (set_["slow_ranks"] or 1)
    in_backward = words.get("slow_in") == "backward"
    stalls = ctx.rank == min(set_["slow_rank"], ctx.world_size - 1)
    luck = torch.tensor(1 + random.SystemRandom().gauss(0, set_["luck"] / 100))
    dist.broadcast(luck, 0)
    work = set_["step"] + set_["per_sample"] * ctx.batch_size
    work += set_["crowd"] * (ctx.world_size > 1) + set_["slow"] * (is_slow and not in_backward)
    calls = itertools.count(1)

    def slow_link(state: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        return allreduce_hook(state, bucket).then(lambda done: sleep(set_["link"]) or done.value())

    def loss(model: Any, batch: torch.Tensor) -> torch.Tensor:
        call = next(calls)
        if call == 1 and set_["link"] and isinstance(model, DistributedDataParallel):
            model.register_comm_hook(None, slow_link)
        output = model(batch)
        sleep(work * luck.item() + set_["lengths"] * batch[0].item())
        spin(set_["spin"])
        if stalls and set_["stall_every"] and call % set_["stall_every"] == 0:
            sleep(set_["stall"])
        if stalls and set_["garbage_every"] and call % set_["garbage_every"] == 0:
            gc.collect()
        if is_slow and in_backward and output.requires_grad:
            output.register_hook(lambda _: sleep(set_["slow"]))
        return output.square().mean()

    data: Any = Samples(ctx, set_)
    if words.get("loader") == "ready":
        data = DataLoader(
            data,
            ctx.batch_size,
            sampler=DistributedSampler(data),
            num_workers=ctx.workers,
            worker_init_fn=lambda _: sleep(set_["restart"]),
        )
    return Workload(model=Model(int(set_["gradient_mb"] * 250_000)), data=data, loss=loss)
