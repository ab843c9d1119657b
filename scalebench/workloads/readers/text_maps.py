"""DBNet's training targets, drawn from the outlines of words."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

SHRINK_RATIO = 0.4
MIN_TEXT_PX = 8


class Word(NamedTuple):
    outline: np.ndarray
    """The corners, as rows of x and y in pixels."""
    legible: bool


def draw(words: Iterable[Word], size: int) -> torch.Tensor:
    """Four uint8 maps, in which 255 stands for 1.

    They are: the shrunk text; the pixels that count in its loss; nearness to an outline; and
    the grown text, within which nearness counts.
    """
    maps = np.zeros((4, size, size), np.uint8)
    maps[1] = 255
    for outline, legible in words:
        offset = _offset(outline)
        low = np.floor(outline.min(axis=0) - offset).clip(0, size).astype(int)
        high = np.ceil(outline.max(axis=0) + offset + 1).clip(0, size).astype(int)
        if (high <= low).any():
            continue
        text, counted, nearness, near_text = maps[:, low[1] : high[1], low[0] : high[0]]
        inside = _inside(outline - low, text.shape)
        if not legible or offset < 0.5 or np.ptp(outline, axis=0).min() < MIN_TEXT_PX:
            counted[inside] = 0
            continue
        # One distance map gives the shrunk and the grown outline too, with no polygon clipping.
        distance = _distance(outline - low, text.shape) / offset
        text[inside & (distance >= 1)] = 255
        near_text[inside | (distance <= 1)] = 255
        np.maximum(nearness, (255 * (1 - distance).clip(0, 1)).astype(np.uint8), out=nearness)
    return torch.from_numpy(maps)


def _offset(outline: np.ndarray) -> float:
    """How far an outline is shrunk and grown: area x (1 - ratio squared) / perimeter."""
    after = np.roll(outline, -1, axis=0)
    area = abs((outline[:, 0] * after[:, 1] - outline[:, 1] * after[:, 0]).sum()) / 2
    perimeter = np.linalg.norm(after - outline, axis=1).sum()
    return float(area * (1 - SHRINK_RATIO**2) / max(perimeter, 1))


def _inside(outline: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    image = Image.new("1", (shape[1], shape[0]))
    ImageDraw.Draw(image).polygon(outline.flatten().tolist(), fill=1)
    return np.asarray(image)


def _distance(outline: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From each pixel to the nearest edge."""
    rows, columns = np.indices(shape, np.float32, sparse=True)
    nearest = np.full(shape, np.inf, np.float32)
    edges = np.roll(outline, -1, axis=0) - outline
    for (x0, y0), (dx, dy) in zip(outline.tolist(), edges.tolist(), strict=True):
        x, y = columns - x0, rows - y0
        along = ((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-6)).clip(0, 1)
        np.minimum(nearest, (x - along * dx) ** 2 + (y - along * dy) ** 2, out=nearest)
    return np.sqrt(nearest)
