"""What the YOLO models share: their data, their prediction layout and box overlap.

Boxes are matched to anchors as a sample is read, into arrays of a fixed size. The losses
then need no selection whose size depends on the data, which would stall an accelerator.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from scalebench.workload import Context
from scalebench.workloads import options
from scalebench.workloads.readers.box_augmentation import Augmentation, Objects
from scalebench.workloads.readers.box_dataset import Assign, BoxDataset
from scalebench.workloads.synthetic import Synthetic, noise_image

ANCHORS_PER_CELL = 3
OBJECTNESS = 4
"""A prediction is x, y, width, height, objectness, then a logit for each class."""
MEAN_OBJECTS = 7  # As in COCO.
EPS = 1e-7


def boxed_images(
    ctx: Context, size: int, augment: Augmentation, assign: Assign
) -> tuple[Dataset, int]:
    """The dataset, and the number of classes that a network needs for it."""
    classes = options.integer(ctx, "classes")
    if ctx.data is None:
        return Synthetic(ctx, partial(_draw, size=size, classes=classes, assign=assign)), classes
    data = BoxDataset(ctx.data, size, augment, assign)
    return data, max(classes, data.annotations.classes)


def by_anchor(output: Tensor) -> Tensor:
    """A head's map as (image, row x column x anchor, prediction); a view in channels-last."""
    return output.permute(0, 2, 3, 1).reshape(len(output), -1, output.shape[1] // ANCHORS_PER_CELL)


def anchor_index(cell: np.ndarray, anchor: np.ndarray, side: int) -> np.ndarray:
    """Where `by_anchor` puts an anchor of the cell (column, row)."""
    return (cell[..., 1] * side + cell[..., 0]) * ANCHORS_PER_CELL + anchor


def pick(predictions: Tensor, index: Tensor) -> Tensor:
    """The rows that an (image, slot) index names, in float32."""
    return predictions.gather(1, index[..., None].expand(-1, -1, predictions.shape[2])).float()


def one_hot(labels: Tensor, like: Tensor) -> Tensor:
    # F.one_hot makes int64, and on some devices reads its input back to check the range.
    return torch.zeros_like(like).scatter_(-1, labels[..., None], 1.0)


def corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return centre - half, centre + half


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Of boxes as centre and size, broadcast. torchvision's IoU losses index by a mask."""
    (a_low, a_high), (b_low, b_high) = corners(a), corners(b)
    sides = (torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared + EPS)


def _draw(
    rng: np.random.Generator, size: int, classes: int, assign: Assign
) -> tuple[Tensor, dict[str, Tensor]]:
    count = rng.poisson(MEAN_OBJECTS)
    sides = size * np.exp(rng.uniform(np.log(0.04), np.log(0.8), (count, 2)))
    centres = rng.uniform(sides / 2, size - sides / 2)
    objects = Objects(
        np.hstack([centres, sides]), rng.integers(classes, size=count), np.ones(count)
    )
    return noise_image(rng, size), assign(objects, size)
