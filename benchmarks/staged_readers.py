"""Readers with one slow stage of known length. `--set shape=NAME` picks one, and `ms` its length.

It is a workload file, and a script too: `staged_readers.py SHAPE MS WORKERS [START_METHOD]`.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    default_collate,
)
from torchvision import transforms
from torchvision.transforms import v2

from scalebench import Context, Workload

BATCH = 8
# The first releases the GIL during a call, and the second holds it.
_RELEASING, _HOLDING = ctypes.CDLL(None), ctypes.PyDLL(None)


def compute(seconds: float) -> None:
    until_s = time.thread_time() + seconds
    while time.thread_time() < until_s:
        for _ in range(300):
            pass


def releasing_the_gil(seconds: float) -> None:
    _RELEASING.usleep(int(seconds * 1e6))


def holding_the_gil(seconds: float) -> None:
    _HOLDING.usleep(int(seconds * 1e6))


class Slow:
    def __init__(self, spend: Callable[[float], None], seconds: float) -> None:
        self.kind, self.seconds = spend, seconds

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        if self.kind is compute:
            compute(self.seconds)
        elif self.kind is releasing_the_gil:
            releasing_the_gil(self.seconds)
        elif self.kind is holding_the_gil:
            holding_the_gil(self.seconds)
        else:
            time.sleep(self.seconds)
        return image


class Lesser(Slow):
    """A stage of the other kind beside the slow one, which a biased sampler would favour."""


class Images(Dataset[torch.Tensor]):
    def __init__(self, *steps: Any, compose: Any = transforms.Compose, size: int = 4000) -> None:
        self.transform = compose([v2.RandomHorizontalFlip(), *steps, v2.Normalize([0.5], [0.3])])
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(torch.ones(1, 2, 2))


class Inline(Images):
    def __init__(self, seconds: float) -> None:
        super().__init__(Lesser(compute, seconds / 3))
        self.seconds = seconds

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.seconds)
        return super().__getitem__(index)


class Remote(Inline):
    """Each sample comes through a pipe, whose other end answers late."""

    def __getitem__(self, index: int) -> torch.Tensor:
        near, far = os.pipe()
        threading.Timer(self.seconds, os.close, [far]).start()
        with open(near, "rb") as file:
            file.read()
        return torch.ones(1, 2, 2)


class Stream(IterableDataset[torch.Tensor]):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __iter__(self) -> Iterator[torch.Tensor]:
        # Each worker makes its own samples, so the stream need not be shared out.
        getattr(torch.utils.data.get_worker_info(), "num_workers", None)
        return (blur(self.seconds, torch.ones(1, 2, 2)) for _ in range(4000))


class Later(Slow):
    """Slow once its worker has read an epoch."""

    calls = 0

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        if self.calls > 12 * BATCH:
            time.sleep(self.seconds)
        return image


def blur(seconds: float, image: torch.Tensor) -> torch.Tensor:
    compute(seconds)
    return image


def pad(seconds: float, samples: list[torch.Tensor]) -> torch.Tensor:
    time.sleep(seconds * len(samples))
    return default_collate(samples)


def data(shape: str, s: float) -> tuple[Any, Any]:
    """A dataset and its collate function."""
    sleeping, computing = Lesser(time.sleep, s / 3), Lesser(compute, s / 3)
    datasets: dict[str, Callable[[], Any]] = {
        "sleeping": lambda: Images(computing, Slow(time.sleep, s)),
        "computing": lambda: Images(Slow(compute, s), sleeping, compose=v2.Compose),
        "native": lambda: Images(computing, Slow(releasing_the_gil, s)),
        "native-gil": lambda: Images(computing, Slow(holding_the_gil, s), sleeping),
        "function": lambda: Subset(Images(functools.partial(blur, s), sleeping), range(2000)),
        "lambda": lambda: ConcatDataset([Images(v2.Lambda(lambda x: time.sleep(s) or x))] * 2),
        "inline": lambda: Inline(s),
        "open": lambda: Remote(s),
        "stream": lambda: Stream(s),
        "collate": lambda: Images(computing),
        "later": lambda: Images(Slow(time.sleep, s / 4), Later(time.sleep, s), size=12 * BATCH),
    }
    return datasets[shape](), functools.partial(pad, s) if shape == "collate" else None


def workload(ctx: Context) -> Workload:
    dataset, collate = data(ctx.options["shape"], float(ctx.options["ms"]) / 1000)
    model = torch.nn.Linear(2, 2)
    return Workload(model, dataset, lambda model, batch: model(batch).mean(), collate=collate)


def train(shape: str, ms: str, workers: str, start_method: str | None = None) -> None:
    dist.init_process_group("gloo")
    dataset, collate = data(shape, float(ms) / 1000)
    loader = DataLoader(
        dataset,
        BATCH,
        collate_fn=collate,
        num_workers=int(workers),
        persistent_workers=int(workers) > 0,
        multiprocessing_context=start_method,
    )
    model = DistributedDataParallel(torch.nn.Linear(2, 2), broadcast_buffers=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        for batch in loader:
            model(batch).mean().backward()
            optimizer.step()


if __name__ == "__main__":
    train(*sys.argv[1:])
