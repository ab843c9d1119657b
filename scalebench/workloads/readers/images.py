"""Decoding image files."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image, ImageOps

from scalebench.errors import ScalebenchError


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


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)
