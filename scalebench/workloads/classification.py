"""The data and the loss of image classification, for any network."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from scalebench.workload import Context
from scalebench.workloads import options
from scalebench.workloads.pixels import normaliser
from scalebench.workloads.synthetic import Synthetic, noise_image


def labelled_images(ctx: Context, size: int) -> tuple[Dataset, Dataset | None, int]:
    """The data to train and to validate on, and the number of outputs that a network needs."""
    classes = options.integer(ctx, "classes", minimum=2)
    if ctx.data is None:
        return Synthetic(ctx, partial(_draw, size=size, classes=classes)), None, classes
    # Imported on use: it brings in torchvision, which takes longer than a whole trial of `tiny`.
    from scalebench.workloads.readers.class_folders import ClassFolders, HeldOut

    data = ClassFolders(ctx.data, size)
    return data, HeldOut(data, size), max(classes, len(data.classes))


def cross_entropy(
    device: torch.device, auxiliary_weight: float = 0.0
) -> Callable[[Any, Any], Tensor]:
    normalise = normaliser(device)

    def loss(model: Any, batch: Any) -> Tensor:
        images, labels = batch
        output = model(normalise(images))
        main, *auxiliary = output if isinstance(output, tuple) else (output,)
        total = F.cross_entropy(main.float(), labels)
        for logits in auxiliary:
            total = total + auxiliary_weight * F.cross_entropy(logits.float(), labels)
        return total

    return loss


def top_1(device: torch.device) -> Callable[[Any, Any], Tensor]:
    normalise = normaliser(device)
    return lambda model, batch: model(normalise(batch[0])).argmax(1) == batch[1]


def _draw(rng: np.random.Generator, size: int, classes: int) -> tuple[Tensor, int]:
    return noise_image(rng, size), int(rng.integers(classes))
