"""Time to a target accuracy, on the handwritten digits that come with scikit-learn.

scalebench run models/digits.py --gpus 1,8 -b 16 --target-accuracy 0.95
scalebench run models/digits.py --gpus 1,8 -b 16 --target-accuracy 0.95 --lr-scaling linear

`--set fault=same-data` plants a fault: every rank trains on the same samples.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

from scalebench import Context, Workload

HELD_OUT = 450


def digits() -> tuple[TensorDataset, TensorDataset]:
    # Importing scikit-learn for load_digits() would take each rank longer than the training.
    package = find_spec("sklearn")
    if not (package and package.origin):
        raise ModuleNotFoundError("The digits come with scikit-learn: pip install scikit-learn")
    file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    rows = np.loadtxt(file, delimiter=",", dtype=np.float32)
    # One split for every seed, so that all launches are scored on the same samples.
    table = torch.from_numpy(rows[np.random.default_rng(0).permutation(len(rows))])
    pixels, labels = table[:, :-1] / 16, table[:, -1].long()
    return (
        TensorDataset(pixels[HELD_OUT:], labels[HELD_OUT:]),
        TensorDataset(pixels[:HELD_OUT], labels[:HELD_OUT]),
    )


def score(model: nn.Module, batch: list[Tensor]) -> Tensor:
    """One score per sample. scalebench takes the mean over the whole validation set."""
    pixels, labels = batch
    return model(pixels).argmax(1) == labels


def workload(ctx: Context) -> Workload:
    training, validation = digits()
    data: Any = training
    if ctx.options.get("fault") == "same-data":
        # The range should start at ctx.rank. As it is, every rank takes rank 0's share.
        share = Subset(training, range(0, len(training), ctx.world_size))
        order = torch.Generator().manual_seed(ctx.seed)
        data = DataLoader(share, ctx.batch_size, shuffle=True, generator=order, drop_last=True)
    return Workload(
        model=nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)),
        data=data,
        loss=lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]),
        optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.07),
        validation=validation,
        score=score,
    )
