"""Pictures that cost as much to store and decode as photographs, with the objects in them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

# ImageNet's commonest sizes, the commonest twice.
SIZES = ((500, 375), (500, 375), (500, 333), (375, 500), (333, 500), (500, 400), (640, 480))
TEXTURE_SIDE = 1024
CLASSES = 10


class Shape(NamedTuple):
    label: int
    left: int
    top: int
    right: int
    bottom: int


class Photo(NamedTuple):
    image: Image.Image
    shapes: list[Shape]


def photos(count: int) -> Iterator[Photo]:
    """The same pictures on every call."""
    rng = np.random.default_rng(0)
    texture = _texture(rng)
    for _ in range(count):
        width, height = SIZES[rng.integers(len(SIZES))]
        shapes = [_shape(rng, width, height) for _ in range(rng.integers(2, 13))]
        flat = Image.new("RGB", (width, height), _colour(rng))
        pen = ImageDraw.Draw(flat)
        for shape in shapes:
            pen.rectangle(shape[1:], fill=_colour(rng))
        x, y = rng.integers(TEXTURE_SIDE - width), rng.integers(TEXTURE_SIDE - height)
        detail = texture[y : y + height, x : x + width] * np.float32(rng.uniform(15, 45))
        pixels = (np.asarray(flat) + detail).clip(0, 255).astype(np.uint8)
        yield Photo(Image.fromarray(pixels), shapes)


def _texture(rng: np.random.Generator) -> np.ndarray:
    """Noise that weakens with frequency as natural scenes do, in brightness more than colour."""
    frequency = np.hypot(np.fft.fftfreq(TEXTURE_SIDE)[:, None], np.fft.rfftfreq(TEXTURE_SIDE))
    white = np.fft.rfft2(rng.standard_normal((4, TEXTURE_SIDE, TEXTURE_SIDE)))
    fields = np.fft.irfft2(white / np.maximum(frequency, 1 / 256))
    fields /= fields.std()
    return np.dstack(tuple(fields[0] + 0.3 * fields[1:])).astype(np.float32)


def _shape(rng: np.random.Generator, width: int, height: int) -> Shape:
    across, down = int(width * rng.uniform(0.08, 0.5)), int(height * rng.uniform(0.04, 0.3))
    left, top = int(rng.integers(width - across)), int(rng.integers(height - down))
    return Shape(int(rng.integers(CLASSES)), left, top, left + across, top + down)


def _colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple((rng.integers(70, 186) + rng.integers(-35, 36, size=3)).tolist())
