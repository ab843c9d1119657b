"""YOLOv5's matching of boxes to anchors, and its loss."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from scalebench.workloads import detection
from scalebench.workloads.detection import ANCHORS_PER_CELL, EPS, OBJECTNESS
from scalebench.workloads.readers.box_augmentation import Objects

STRIDES = (8, 16, 32)
ANCHORS_PX = np.array(
    [
        [(10, 13), (16, 30), (33, 23)],
        [(30, 61), (62, 45), (59, 119)],
        [(116, 90), (156, 198), (373, 326)],
    ]
)
MAX_SIDE_RATIO = 4
SLOTS = 512
"""Matches kept for each image and stride. A box makes at most nine."""
OBJECTNESS_BALANCE = (4.0, 1.0, 0.4)
BOX_GAIN, CLASS_GAIN = 0.05, 0.5
NOMINAL_BATCH = 64
"""The published learning rate is for a loss summed over a batch of this size."""


def assign(objects: Objects, size: int) -> dict[str, Tensor]:
    """Arrays by (stride, slot). Boxes and anchors are in cells, from the matched cell's corner."""
    shape = (len(STRIDES), SLOTS)
    index, label = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    box, anchor = np.ones((*shape, 4), np.float32), np.ones((*shape, 2), np.float32)
    used = np.zeros(shape, np.float32)
    for level, stride in enumerate(STRIDES):
        side, anchors, boxes = size // stride, ANCHORS_PX[level] / stride, objects.boxes / stride
        which, kind, cell = (part[:SLOTS] for part in _matches(boxes, anchors, side))
        count = len(which)
        # Empty slots point at different rows, or backward's atomic adds would contend for one.
        index[level] = np.arange(SLOTS) % (side * side * ANCHORS_PER_CELL)
        index[level, :count] = detection.anchor_index(cell, kind, side)
        box[level, :count] = np.hstack([boxes[which, :2] - cell, boxes[which, 2:]])
        anchor[level, :count] = anchors[kind]
        label[level, :count] = objects.labels[which]
        used[level, :count] = 1
    arrays = {"index": index, "box": box, "anchor": anchor, "label": label, "used": used}
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def _matches(boxes: np.ndarray, anchors: np.ndarray, side: int) -> tuple[np.ndarray, ...]:
    """Box, anchor and cell: each anchor of a like shape, in its cell and the two nearest."""
    ratio = boxes[:, None, 2:] / anchors
    alike = ((ratio < MAX_SIDE_RATIO) & (ratio > 1 / MAX_SIDE_RATIO)).all(axis=2)
    own = boxes[:, :2].astype(np.int64).clip(0, side - 1)
    towards = np.where(boxes[:, :2] - own < 0.5, -1, 1)
    cells = own[:, None] + towards[:, None] * np.array([(0, 0), (1, 0), (0, 1)])
    inside = ((cells >= 0) & (cells < side)).all(axis=2)
    which, kind, neighbour = np.nonzero(alike[:, :, None] & inside[:, None, :])
    return which, kind, cells[which, neighbour]


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less penalties for the distance between centres and for unlike proportions."""
    overlap = detection.iou(a, b)
    (a_low, a_high), (b_low, b_high) = detection.corners(a), detection.corners(b)
    diagonal = (torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low)).square().sum(-1)
    distance = (a[..., :2] - b[..., :2]).square().sum(-1)
    angle = torch.atan(a[..., 2] / (a[..., 3] + EPS)) - torch.atan(b[..., 2] / (b[..., 3] + EPS))
    unlike = (angle * (2 / math.pi)).square()
    trade_off = (unlike / (1 - overlap + unlike + EPS)).detach()
    return overlap - distance / (diagonal + EPS) - trade_off * unlike


def loss(outputs: list[Tensor], targets: dict[str, Tensor]) -> Tensor:
    levels = [detection.by_anchor(output) for output in outputs]
    index, used = targets["index"], targets["used"]
    matched = torch.stack([detection.pick(p, index[:, i]) for i, p in enumerate(levels)], dim=1)
    # Weights that give the mean over each stride's matches, and zero where it has none.
    share = used / used.sum(dim=(0, 2), keepdim=True).clamp(min=1)

    doubled = 2 * matched[..., :4].sigmoid()
    boxes = torch.cat([doubled[..., :2] - 0.5, doubled[..., 2:].square() * targets["anchor"]], -1)
    overlap = complete_iou(boxes, targets["box"])
    total = BOX_GAIN * ((1 - overlap) * share).sum()

    logits = matched[..., OBJECTNESS + 1 :]
    classes = logits.shape[-1]
    if classes > 1:
        wanted = detection.one_hot(targets["label"], logits)
        wrong = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(-1)
        total = total + CLASS_GAIN * classes / 80 * (wrong * share).sum()

    quality = overlap.detach().clamp(min=0) * used
    area_gain = (outputs[0].shape[-1] * STRIDES[0] / 640) ** 2
    for i, balance in enumerate(OBJECTNESS_BALANCE):
        logits = levels[i][..., OBJECTNESS].float()
        wanted = torch.zeros_like(logits).scatter_reduce_(1, index[:, i], quality[:, i], "amax")
        total = total + area_gain * balance * F.binary_cross_entropy_with_logits(logits, wanted)
    return NOMINAL_BATCH * total
