"""A plain PyTorch script that trains slowly. docs/example.md finds out why, and makes it fast.

scalebench run --gpus 1,2 -- models/slow_job.py
"""

import io
import time

import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler
from torchvision import transforms

CLASSES = 10


class RemoteImages(Dataset[tuple[Tensor, int]]):
    """Made-up JPEGs, with a sleep in place of a network file system's latency."""

    def __init__(self) -> None:
        self.files = [io.BytesIO() for _ in range(CLASSES)]
        for label, file in enumerate(self.files):
            Image.effect_noise((40, 40), 10 * label).convert("RGB").save(file, "JPEG")
        self.transform = transforms.Compose([transforms.RandomCrop(32), transforms.ToTensor()])

    def __len__(self) -> int:
        return 100_000

    def fetch(self, index: int) -> bytes:
        time.sleep(0.008)
        return self.files[index % CLASSES].getvalue()

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = Image.open(io.BytesIO(self.fetch(index)))
        return self.transform(image), index % CLASSES


def main() -> None:
    dist.init_process_group("gloo")
    data = RemoteImages()
    sampler: DistributedSampler[int] = DistributedSampler(data)
    loader = DataLoader(data, batch_size=16, sampler=sampler)
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()]
    model = DistributedDataParallel(
        nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(10):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
