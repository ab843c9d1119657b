"""A plain PyTorch script that trains slowly. docs/example.md finds out why, and makes it fast.

scalebench run --gpus 1,2 -- models/slow_job.py

Sleeps stand for a network file system and for a GPU, so that it runs alike on any machine.
"""

import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

FEATURES, CLASSES = 256, 10


class RemoteRows(Dataset[tuple[Tensor, int]]):
    def __len__(self) -> int:
        return 100_000

    def fetch(self, index: int) -> Tensor:
        time.sleep(0.015)
        return torch.full((FEATURES,), index % CLASSES / CLASSES)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.fetch(index) + 0.1 * torch.randn(FEATURES), index % CLASSES


class Model(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        time.sleep(0.1)
        return super().forward(input)


def main() -> None:
    dist.init_process_group("gloo")
    data = RemoteRows()
    sampler: DistributedSampler[int] = DistributedSampler(data)
    loader = DataLoader(data, batch_size=16, sampler=sampler)
    model = DistributedDataParallel(Model(FEATURES, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(10):
        sampler.set_epoch(epoch)
        for rows, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(rows), labels).backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
