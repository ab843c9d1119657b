"""Decoding image files, and the pixel operations that the readers share."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from scalebench.errors import ScalebenchError


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """An image whose decoding errors name its file, which Pillow's own mostly do not."""
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ScalebenchError(
            f"Cannot decode the image {path}: {error}.", "Replace the file or remove it."
        ) from error


def load_rgb(path: str, *, upright: bool = False) -> Image.Image:
    """`upright` applies the EXIF rotation, as the tools that boxes are drawn in do."""
    with opened(path) as image:
        image.load()
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode == "P":
            # Pillow warns when a palette with transparency goes straight to RGB.
            image = image.convert("RGBA")
        return image if image.mode == "RGB" else image.convert("RGB")


def paste(
    canvas: Image.Image,
    image: Image.Image,
    where: Rectangle,
    resample: Image.Resampling = Image.Resampling.BILINEAR,
) -> None:
    """Stretches an image over a rectangle, resampling only the part that is on the canvas."""
    left, right = max(where.left, 0), min(where.left + where.width, canvas.width)
    top, bottom = max(where.top, 0), min(where.top + where.height, canvas.height)
    if left >= right or top >= bottom:
        return
    x0, x1 = ((x - where.left) * image.width / where.width for x in (left, right))
    y0, y1 = ((y - where.top) * image.height / where.height for y in (top, bottom))
    canvas.paste(
        image.resize((right - left, bottom - top), resample, (x0, y0, x1, y1)), (left, top)
    )


def recolour(image: Image.Image, *, hue: float, saturation: float, value: float) -> Image.Image:
    """A random turn of hue and gain in saturation and value, each up to the given fraction.

    It is one matrix product: Pillow's own HSV conversion costs more than decoding the image.
    """
    angle = 2 * math.pi * random.uniform(-hue, hue)
    grey = np.full((3, 3), 1 / 3)
    across = np.array([(0, -1, 1), (1, 0, -1), (-1, 1, 0)]) / math.sqrt(3)
    colour = math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * across
    colour *= 1 + random.uniform(-saturation, saturation)
    matrix = (1 + random.uniform(-value, value)) * (grey + colour)
    return image.convert("RGB", tuple(np.hstack([matrix, np.zeros((3, 1))]).flat))
