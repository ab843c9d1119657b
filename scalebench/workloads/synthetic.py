"""Synthetic data: each sample is a pure function of the seed and its index."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from scalebench.workload import Context

BATCHES_PER_EPOCH = 32


class Synthetic(Dataset):
    """`draw` makes one sample. It is a module's function or a partial, so that it pickles."""

    def __init__(self, ctx: Context, draw: Callable[[np.random.Generator], Any]) -> None:
        self.length = BATCHES_PER_EPOCH * ctx.batch_size * ctx.world_size
        self.seed = ctx.seed % 2**64
        self.draw = draw

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < self.length:
            raise IndexError(index)
        return self.draw(np.random.default_rng([self.seed, index]))


def noise_image(rng: np.random.Generator, size: int) -> torch.Tensor:
    return torch.from_numpy(rng.integers(0, 256, (3, size, size), dtype=np.uint8))
