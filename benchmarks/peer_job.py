"""A DDP script with one planted fault: peer_job.py CASE [traceml]. A step is 40 ms of work."""

import contextlib
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

case, BATCH, STEPS, EPOCHS = sys.argv[1], 8, 30, 3
traced: Any = contextlib.nullcontext
if "traceml" in sys.argv:
    import traceml_ai

    traceml_ai.init(mode="auto")
    traced = traceml_ai.trace_step


class Samples(Dataset[torch.Tensor]):
    read_s = 0.0

    def __len__(self) -> int:
        return BATCH * STEPS * 2

    def __getitem__(self, index: int) -> torch.Tensor:
        if self.read_s:
            time.sleep(self.read_s / BATCH)
        return torch.ones(4)


class Net(torch.nn.Linear):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(0.1 if case == "slow-rank" and dist.get_rank() == 1 else 0.04)
        return super().forward(batch)


def slow_link(_: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    done = dist.all_reduce(bucket.buffer().div_(2), async_op=True).get_future()
    return done.then(lambda reduced: time.sleep(0.06) or reduced.value()[0])


dist.init_process_group("gloo")
model, samples = DistributedDataParallel(Net(4, 1)), Samples()
if case == "slow-link":
    model.register_comm_hook(None, slow_link)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
sampler = DistributedSampler(samples)
for epoch in range(EPOCHS):
    sampler.set_epoch(epoch)
    samples.read_s = {"slow-data": 0.06, "later-data": 0.08 if epoch else 0.04}.get(case, 0)
    for batch in DataLoader(samples, BATCH, sampler=sampler):
        with traced(model):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        if case == "logging":
            time.sleep(0.06)
dist.barrier()
dist.destroy_process_group()
