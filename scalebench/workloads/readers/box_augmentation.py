"""The augmentation of the detectors: YOLOv5's mosaic and PP-YOLO's mixup."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from scalebench.workloads.readers import images
from scalebench.workloads.readers.box_annotations import BoxAnnotations
from scalebench.workloads.readers.images import Rectangle

MIN_SIDE_PX = 2
MIN_VISIBLE_SHARE = 0.1
GREY = (114, 114, 114)


class Objects(NamedTuple):
    boxes: np.ndarray
    """Centre x, centre y, width and height, in pixels."""
    labels: np.ndarray
    weights: np.ndarray


Augmentation = Callable[[BoxAnnotations, int, int], tuple[Image.Image, Objects]]


def mosaic(annotations: BoxAnnotations, index: int, size: int) -> tuple[Image.Image, Objects]:
    """Four images that meet at a random point, zoomed, shifted, recoloured and flipped."""
    members = [index, *random.choices(range(len(annotations)), k=3)]
    random.shuffle(members)
    zoom = random.uniform(0.5, 1.5)
    x, y = (size * (random.uniform(0.4, 0.6) + zoom * random.uniform(-0.5, 0.5)) for _ in range(2))
    canvas, parts = Image.new("RGB", (size, size), GREY), []
    for member, (left, above) in zip(members, [(1, 1), (0, 1), (1, 0), (0, 0)], strict=True):
        path, corners, labels = annotations[member]
        image = images.load_rgb(path, upright=True)
        width, height = (round(side * zoom * size / max(image.size)) for side in image.size)
        where = Rectangle(round(x) - left * width, round(y) - above * height, width, height)
        images.paste(canvas, image, where)
        parts.append(_visible(corners, labels, where, size, weight=1.0))
    return _flip(images.recolour(canvas, hue=0.015, saturation=0.7, value=0.4), parts)


def mixup(annotations: BoxAnnotations, index: int, size: int) -> tuple[Image.Image, Objects]:
    """Two images blended, then shrunk into a border, cropped, recoloured and flipped."""
    share = random.betavariate(1.5, 1.5)
    expansion = random.uniform(1, 4) if random.random() < 0.5 else 1
    crop, aspect = random.uniform(0.3, 1), math.sqrt(random.uniform(0.5, 2))
    width, height = (round(size / expansion / min(1, crop * a)) for a in (aspect, 1 / aspect))
    left, top = (round(random.random() * (size - side)) for side in (width, height))
    where = Rectangle(left, top, width, height)
    layers, parts = [], []
    for member, weight in ((index, share), (random.randrange(len(annotations)), 1 - share)):
        path, corners, labels = annotations[member]
        layers.append(Image.new("RGB", (size, size), GREY))
        images.paste(layers[-1], images.load_rgb(path, upright=True), where)
        parts.append(_visible(corners, labels, where, size, weight))
    blended = Image.blend(layers[1], layers[0], share)
    return _flip(images.recolour(blended, hue=0.05, saturation=0.5, value=0.5), parts)


def _visible(
    corners: np.ndarray, labels: np.ndarray, where: Rectangle, size: int, weight: float
) -> Objects:
    whole = corners.reshape(-1, 2, 2) * (where.width, where.height) + (where.left, where.top)
    shown = whole.clip(0, size)
    sides = shown[:, 1] - shown[:, 0]
    keep = (sides > MIN_SIDE_PX).all(axis=1) & (
        sides.prod(axis=1) > MIN_VISIBLE_SHARE * (whole[:, 1] - whole[:, 0]).prod(axis=1)
    )
    boxes = np.hstack([shown.mean(axis=1), sides])[keep]
    return Objects(boxes, labels[keep], np.full(len(boxes), weight))


def _flip(image: Image.Image, parts: list[Objects]) -> tuple[Image.Image, Objects]:
    objects = Objects(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        objects.boxes[:, 0] = image.width - objects.boxes[:, 0]
    return image, objects
