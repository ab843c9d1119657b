"""Text boxes in ICDAR's format, with DBNet's augmentation."""

import math
import os
import random
import re
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from scalebench.errors import UsageError
from scalebench.workloads.readers import files, images, text_maps
from scalebench.workloads.readers.text_maps import Word

LAYOUT = "a folder with images, such as img_1.jpg, and a text file for each, such as gt_img_1.txt"
COORDINATE = re.compile(r"[-+]?\d{1,6}(\.\d*)?([eE][-+]?0?[0-4])?")
ILLEGIBLE = "###"
SURVEYED_FILES = 2000
MIN_POLYGON_NUMBERS = 12
"""Fewer are four corners and a transcription that happens to be a number, such as 1,000."""


class TextImages(Dataset):
    def __init__(self, root: Path, size: int) -> None:
        files.require(root, LAYOUT)
        pictures = _by_name(root, files.IMAGE_SUFFIXES)
        labels = _by_name(root, (".txt",))
        pairs = [(path, labels[name]) for name, path in pictures.items() if name in labels]
        if not pairs:
            raise UsageError(
                f"{root} holds no image with a text file of its name.", f"Give --data {LAYOUT}."
            )
        namesakes = next((paths for pair in pairs for paths in pair if len(paths) > 1), None)
        if namesakes:
            raise UsageError(
                f"{namesakes[0]} and {namesakes[1]} have the same name, "
                "so images and boxes cannot be paired.",
                "Give --data a folder that holds one split only.",
            )
        self.paths = files.PathList(picture[0] for picture, _ in pairs)
        self.labels = files.PathList(label[0] for _, label in pairs)
        self.size = size
        # Boxes are parsed as they are read. This finds a fault before training starts: in any
        # file of a set the size of ICDAR's, and in an even sample of a much larger one.
        for index in range(0, len(pairs), math.ceil(len(pairs) / SURVEYED_FILES)):
            parse(self.labels[index])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = images.load_rgb(self.paths[index], upright=True)
        image, words = augment(image, parse(self.labels[index]), self.size)
        return pil_to_tensor(image), text_maps.draw(words, self.size)


def _by_name(root: Path, suffixes: tuple[str, ...]) -> dict[str, list[str]]:
    """img_1.jpg, img_1.txt, gt_img_1.txt and img_1.jpg.txt all have the name img_1."""
    found: dict[str, list[str]] = {}
    for path in files.prefer_training(files.walk(root, suffixes), root):
        name = os.path.splitext(os.path.basename(path))[0].lower().removeprefix("gt_")
        if name.endswith(files.IMAGE_SUFFIXES):
            name = os.path.splitext(name)[0]
        found.setdefault(name, []).append(path)
    return found


def parse(path: str | Path) -> list[Word]:
    words = []
    for number, line in files.numbered_lines(path):
        # Between semicolons, a comma is a decimal mark.
        separated = line.replace(",", ".") if re.match(r"(-?[\d.,]+; *){7}", line) else line
        fields = [field for field in re.split(r"[,;\s]+", separated) if field]
        outline = _outline(fields) if fields else None
        if outline is None:
            raise UsageError(
                f"{path}, line {number}: {line[:80]!r} is not a text box.",
                "Write four corners in pixels, then the text: x1,y1,x2,y2,x3,y3,x4,y4,text",
            )
        words.append(Word(outline, legible=fields[-1].strip('"') != ILLEGIBLE))
    return words


def _outline(fields: list[str]) -> np.ndarray | None:
    # A spreadsheet may quote every field; otherwise quotes mark the text, even if it is a number.
    bare = [field.strip('"') for field in fields] if fields[0].startswith('"') else fields
    numbers = [float(field) for field in takewhile(COORDINATE.fullmatch, bare)]
    if len(numbers) >= 8:
        count = len(numbers) // 2 * 2 if len(numbers) >= MIN_POLYGON_NUMBERS else 8
        return np.array(numbers[:count], np.float32).reshape(-1, 2)
    # ICDAR 2013 gives two corners of an upright box, and the text in quotes.
    if len(numbers) == 4 and len(fields) > 4 and fields[4].startswith('"'):
        left, top, right, bottom = numbers
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float32)
    return None


def augment(image: Image.Image, words: list[Word], size: int) -> tuple[Image.Image, list[Word]]:
    """Flips, turns by up to 10 degrees, zooms by 0.5 to 3, and crops near a word."""
    angle, zoom = math.radians(random.uniform(-10, 10)), random.uniform(0.5, 3)
    cos, sin = math.cos(angle), math.sin(angle)
    matrix = zoom * np.array([(cos, -sin), (sin, cos)]) * (random.choice((-1, 1)), 1)
    legible = [word.outline.mean(axis=0) for word in words if word.legible]
    focus = random.choice(legible) if legible else np.array(image.size) / 2
    shift = [size * random.uniform(0.2, 0.8) for _ in range(2)] - matrix @ focus
    # Pillow wants the map from the output back to the input.
    back = np.linalg.inv(matrix)
    coefficients = np.column_stack([back, -back @ shift]).flatten().tolist()
    image = image.transform(
        (size, size), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    return image, [Word(word.outline @ matrix.T + shift, word.legible) for word in words]
