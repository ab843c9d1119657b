"""What the stacks' scripts share: a model whose work is a sleep, and a count of their own."""

import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

BATCH, FEATURES, FORWARD_S = 6, 16, 0.03
EPOCHS = 1000
Batch = dict[str, torch.Tensor]


class Rows(Dataset):
    def __init__(self, count: int = BATCH * 48) -> None:
        generator = torch.Generator().manual_seed(count)
        self.x = torch.randn(count, FEATURES, generator=generator)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> Batch:
        return {"x": self.x[index], "labels": self.x[index, :1]}


class Work(nn.Module):
    """Stands in for the device's time."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        time.sleep(FORWARD_S if self.training else FORWARD_S / 10)
        return x


def layers(outputs: int = 1) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), Work(), nn.Linear(32, outputs))


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = layers()

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": nn.functional.mse_loss(self.layers(x), labels)}


def batches(loader_class: type[DataLoader] = DataLoader, shared: bool = False) -> Iterator[Batch]:
    """Epoch after epoch. With `shared`, every rank reads the same samples."""
    rows = Rows()
    sampler = DistributedSampler(rows, 1, 0) if shared else DistributedSampler(rows)
    loader = loader_class(rows, BATCH, sampler=sampler)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        yield from loader


def print_update(samples: int, shared: bool = False) -> None:
    """The script's own count and clock. Samples that all ranks share are rank 0's to count."""
    if shared and dist.get_rank() > 0:
        samples = 0
    print(f"\nupdate of {samples} samples at {time.monotonic()}", flush=True)
