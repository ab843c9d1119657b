"""torchvision's DeepLabv3 on ResNet-50, with its auxiliary head."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset
from torchvision.models.segmentation import deeplabv3_resnet50

from scalebench.errors import UsageError
from scalebench.workload import Context, Workload
from scalebench.workloads import optimizers, options
from scalebench.workloads.pixels import normaliser
from scalebench.workloads.readers.mask_folders import IGNORED, MaskFolders
from scalebench.workloads.synthetic import Synthetic, noise_image

AUXILIARY_WEIGHT = 0.5


def build(name: str, ctx: Context) -> Workload:
    if ctx.batch_size < 2:
        raise UsageError(
            f"{name} cannot train on a batch of 1: it batch-normalises a map pooled to one pixel.",
            "Use a batch of 2 or more per device.",
        )
    size = options.integer(ctx, "image_size", minimum=16)
    classes = options.integer(ctx, "classes", minimum=2, maximum=IGNORED)
    data: Dataset
    if ctx.data is None:
        data = Synthetic(ctx, partial(_draw, size=size, classes=classes))
    else:
        data = folders = MaskFolders(ctx.data, size, classes)
        classes = folders.classes
    normalise = normaliser(ctx.device)

    def loss(model: Any, batch: Any) -> Tensor:
        images, masks = batch
        output, labels = model(normalise(images)), masks.long()
        main, auxiliary = (
            F.cross_entropy(output[key].float(), labels, ignore_index=IGNORED, reduction="none")
            for key in ("out", "aux")
        )
        # The built-in mean is NaN for a batch in which every pixel is ignored.
        return (main + AUXILIARY_WEIGHT * auxiliary).sum() / (masks != IGNORED).sum().clamp(min=1)

    return Workload(
        deeplabv3_resnet50(weights=None, weights_backbone=None, num_classes=classes, aux_loss=True),
        data,
        loss,
        optimizers.sgd(0.01, weight_decay=1e-4),
        pool=ctx.data is None,
        channels_last=True,
    )


def _draw(rng: np.random.Generator, size: int, classes: int) -> tuple[Tensor, Tensor]:
    regions = rng.integers(classes, size=(4, 4), dtype=np.uint8)
    region_of = np.arange(size) * 4 // size
    return noise_image(rng, size), torch.from_numpy(regions[np.ix_(region_of, region_of)])
