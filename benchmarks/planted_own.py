"""planted.py, with costs of the job's own on top. It is a workload file and a script.

As a script it takes `name=value` arguments. Times are in milliseconds, and each is a sleep.

    gather, gather_every   all_gather_object of metrics, each of which takes this long to unpickle
    garbage                a collection that takes this long, in one step of four on each rank
    compile, shapes        a compilation for a new shape, likewise; no more after so many shapes
    leak_mb, leak_batches  what the dataset keeps of each batch; no more after so many batches
    validate               a validation after every 8 batches of all ranks together; scripts only
    validate_on            rank0, all (each rank takes the whole set) or shares
"""

import dataclasses
import gc
import itertools
import sys
from collections import defaultdict
from typing import Any

import planted
import torch
import torch.distributed as dist
from planted import sleep
from torch.utils.data import DataLoader, DistributedSampler

from scalebench import Context, Workload

PAUSE_EVERY = 4
VALIDATE_EVERY = 8
VALIDATION_BATCHES = 4


class Metrics:
    def __init__(self, ms: float) -> None:
        self.ms = ms

    def __reduce__(self) -> Any:
        return sleep, (self.ms,)


class Garbage:
    """A cycle, so that only the collector frees it."""

    def __init__(self, ms: float) -> None:
        self.ms, self.itself = ms, self

    def __del__(self) -> None:
        sleep(self.ms)


class Hoard(planted.Samples):
    def __init__(self, ctx: Context, set_: dict[str, float]) -> None:
        super().__init__(ctx, set_)
        self.kept: list[bytes] = []

    def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
        if len(self.kept) < self.set.get("leak_batches", sys.maxsize):
            self.kept.append(b"x" * int(self.set["leak_mb"] * 2**20))
        return super().__getitems__(indices)


def workload(ctx: Context) -> Workload:
    numbers = {name: value for name, value in ctx.options.items() if name != "validate_on"}
    set_ = defaultdict(float, {name: float(value) for name, value in numbers.items()})
    plain = planted.workload(dataclasses.replace(ctx, options=numbers))
    calls = itertools.count(1)
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000

    def slow_compiler(graph: Any, _: Any) -> Any:
        sleep(set_["compile"])
        return graph

    compiled = torch.compile(lambda x: x + 1, backend=slow_compiler, dynamic=False)

    def loss(model: Any, batch: torch.Tensor) -> torch.Tensor:
        call = next(calls)
        turn, due = divmod(call + ctx.rank, PAUSE_EVERY)
        if set_["compile"]:
            compiled(torch.zeros(2 + (call % int(set_["shapes"]) if set_["shapes"] else turn)))
        if set_["garbage"] and due == 0:
            Garbage(set_["garbage"])
            gc.collect(1)
        if set_["gather"] and call % (set_["gather_every"] or 1) == 0:
            dist.all_gather_object([None] * ctx.world_size, Metrics(set_["gather"]))
        return plain.loss(model, batch)

    return Workload(model=plain.model, data=Hoard(ctx, set_), loss=loss)


def validate(model: torch.nn.Module, options: dict[str, str]) -> None:
    batches = VALIDATION_BATCHES
    if options["validate_on"] == "shares":
        batches //= dist.get_world_size()
    if options["validate_on"] != "rank0" or dist.get_rank() == 0:
        model.eval()
        with torch.inference_mode():
            for _ in range(batches):
                model(torch.zeros(1, 1))
                sleep(float(options["validate"]) / VALIDATION_BATCHES)
        model.train()
    dist.barrier()


def main() -> None:
    options = dict(word.split("=") for word in sys.argv[1:])
    workers = int(options.pop("workers"))
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    job = workload(Context(torch.device("cpu"), rank, ranks, 1, workers, 0, None, options))
    data: Any = job.data
    model = torch.nn.parallel.DistributedDataParallel(job.model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(data, sampler=DistributedSampler(data), num_workers=workers)
    for step, batch in enumerate(loader, 1):
        job.loss(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        if "validate" in options and step * ranks % VALIDATE_EVERY == 0:
            validate(job.model, options)


if __name__ == "__main__":
    main()
