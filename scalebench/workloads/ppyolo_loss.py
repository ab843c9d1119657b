"""PP-YOLO's matching of boxes to anchors, and its loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scalebench.workloads import detection
from scalebench.workloads.detection import ANCHORS_PER_CELL, OBJECTNESS
from scalebench.workloads.readers.box_augmentation import Objects

STRIDES = (16, 32)
ANCHORS_PX = np.array([(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)])
SLOTS = 50
"""Boxes kept for each image."""
GRID_SCALE = 1.05
IGNORE_ABOVE_IOU = 0.7
IOU_GAIN = 2.5
MAX_LOG_SIDE = 10.0
"""Keeps exp() finite early in training, when predictions can be huge."""


def assign(objects: Objects, size: int) -> dict[str, Tensor]:
    """Each box goes to the one anchor nearest its shape. Its weight is 0 at the other stride."""
    boxes, labels, weights = (part[:SLOTS] for part in objects)
    count = len(boxes)
    shared = np.minimum(boxes[:, None, 2:], ANCHORS_PX).prod(axis=2)
    union = boxes[:, None, 2:].prod(axis=2) + ANCHORS_PX.prod(axis=1) - shared
    best_level, kind = np.divmod((shared / union).argmax(axis=1), ANCHORS_PER_CELL)

    # An empty slot holds a box outside the image, which overlaps no prediction enough to count.
    box = np.tile(np.array([-size, -size, 1, 1], np.float32), (SLOTS, 1))
    label = np.zeros(SLOTS, np.int64)
    box[:count], label[:count] = boxes, labels
    index = np.zeros((len(STRIDES), SLOTS), np.int64)
    weight = np.zeros((len(STRIDES), SLOTS), np.float32)
    for level, stride in enumerate(STRIDES):
        side = size // stride
        cell = (boxes[:, :2] // stride).astype(np.int64).clip(0, side - 1)
        index[level, :count] = detection.anchor_index(cell, kind, side)
        # An anchor predicts one box, so of those that claim the same anchor the last has it.
        owners = {index[level, slot]: slot for slot in np.flatnonzero(best_level == level)}
        weight[level, list(owners.values())] = weights[list(owners.values())]
    arrays = {"box": box, "label": label, "index": index, "weight": weight}
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


class Loss:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.priors = [_priors(size, level).to(device) for level in range(len(STRIDES))]

    def __call__(self, outputs: list[Tensor], targets: dict[str, Tensor]) -> Tensor:
        fine, coarse = (
            self._level(level, detection.by_anchor(output), targets)
            for level, output in enumerate(outputs)
        )
        return (fine + coarse) / len(outputs[0])

    def _level(self, level: int, predictions: Tensor, targets: dict[str, Tensor]) -> Tensor:
        stride, priors, truth = STRIDES[level], self.priors[level], targets["box"]
        index, weight = targets["index"][:, level], targets["weight"][:, level]
        matched, matched_priors = detection.pick(predictions, index), priors[index]

        boxes = _decode(matched, matched_priors, stride)
        centre_error = (boxes[..., :2] - truth[..., :2]).abs().sum(-1) / stride
        log_sides = (truth[..., 2:] / matched_priors[..., 2:]).log()
        side_error = (matched[..., 2:4] - log_sides).abs().sum(-1)
        overlap_error = IOU_GAIN * (1 - detection.iou(boxes, truth).square())
        small_box_gain = 2 - truth[..., 2] * truth[..., 3] / self.size**2
        box_error = small_box_gain * (centre_error + side_error + overlap_error)

        logits = matched[..., OBJECTNESS + 1 :]
        wanted = detection.one_hot(targets["label"], logits)
        class_error = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(-1)
        missed = F.softplus(-matched[..., OBJECTNESS])
        objects = (weight * (box_error + class_error + missed)).sum()

        # An anchor is background unless it has a box or already predicts one well.
        with torch.no_grad():
            every_box = _decode(predictions[..., :4].float(), priors, stride)
            best = detection.iou(every_box[:, :, None], truth[:, None]).amax(dim=2)
            claimed = torch.zeros_like(best).scatter_add_(1, index, weight)
            background = (best <= IGNORE_ABOVE_IOU) & (claimed == 0)
        return objects + (F.softplus(predictions[..., OBJECTNESS].float()) * background).sum()


def _priors(size: int, level: int) -> Tensor:
    """Each anchor as a box at the middle of its cell, in pixels, in `by_anchor`'s order."""
    middles = np.arange(STRIDES[level] / 2, size, STRIDES[level])
    anchors = ANCHORS_PX.reshape(len(STRIDES), ANCHORS_PER_CELL, 2)[level]
    priors = [(x, y, *anchor) for y in middles for x in middles for anchor in anchors]
    return torch.from_numpy(np.array(priors, np.float32))


def _decode(predictions: Tensor, priors: Tensor, stride: int) -> Tensor:
    centres = priors[..., :2] + stride * GRID_SCALE * (predictions[..., :2].sigmoid() - 0.5)
    sides = priors[..., 2:] * predictions[..., 2:4].clamp(max=MAX_LOG_SIDE).exp()
    return torch.cat([centres, sides], dim=-1)
