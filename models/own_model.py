"""Your own model and dataset. Copy this file and replace the two classes.

scalebench run models/own_model.py --gpus 1,2 -b 256 --set width=2048
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Dataset

from scalebench import Context, Workload


class Rows(Dataset):
    """A .npy table whose last column is the value to predict; with no --data, a random one."""

    def __init__(self, path: Path | None, rows: int, seed: int) -> None:
        if path is None:
            inputs = np.random.default_rng(seed).standard_normal((rows, 64), dtype=np.float32)
            self.table = np.column_stack([inputs, inputs[:, 0] * inputs[:, 1]])
        else:
            self.table = np.load(path, mmap_mode="r")

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        row = torch.tensor(self.table[index], dtype=torch.float32)
        return row[:-1], row[-1:]


class Regressor(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(inputs, width),
            nn.GELU(),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Linear(width, 1),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)


def loss(model: Any, batch: Any) -> Tensor:
    # The batch is already on the device. Avoid .item() here: it makes the host wait for it.
    inputs, wanted = batch
    return F.mse_loss(model(inputs).float(), wanted)


def workload(ctx: Context) -> Workload:
    # Every rank builds the whole dataset; scalebench gives each its share.
    data = Rows(ctx.data, rows=32 * ctx.batch_size * ctx.world_size, seed=ctx.seed)
    return Workload(
        model=Regressor(data.table.shape[1] - 1, width=int(ctx.options.get("width", "1024"))),
        data=data,
        loss=loss,
        optimizer=lambda parameters: torch.optim.AdamW(parameters, lr=1e-3),
        # With made-up data there is no reader worth measuring.
        pool=ctx.data is None,
    )
