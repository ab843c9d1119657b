"""A folder of images and a folder of masks, with the usual augmentation for segmentation."""

import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from scalebench.errors import ScalebenchError, UsageError
from scalebench.workloads.readers import files, images

LAYOUT = "a folder with images/ and masks/, where images/a.jpg has its mask in masks/a.png"
IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "img_dir")
MASK_FOLDERS = (
    "masks",
    "segmentationclassaug",
    "segmentationclass",
    "annotations",
    "labels",
    "ann_dir",
)
MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff")
IGNORED = 255
SURVEYED_MASKS = 64


class MaskFolders(Dataset):
    def __init__(self, root: Path, size: int, classes: int) -> None:
        pairs = _pairs(root)
        self.images = files.PathList(image for image, _ in pairs)
        self.masks = files.PathList(mask for _, mask in pairs)
        self.size = size
        # Reading every mask in every rank would take minutes, so some are read here and each is
        # checked as it is used.
        spread = np.linspace(0, len(pairs) - 1, min(len(pairs), SURVEYED_MASKS), dtype=int)
        try:
            seen = {value for i in spread for value in _values(load_mask(self.masks[i]))}
        except ScalebenchError as error:
            raise UsageError(error.message, error.remedy) from error
        self.black_and_white = seen == {0, 255}
        self.classes = max(classes, max(seen - {IGNORED}, default=0) + 1)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, mask = images.load_rgb(self.images[index]), load_mask(self.masks[index])
        if self.black_and_white:
            mask = mask.point([*range(255), 1])
        # Left unchecked, this would end as an assertion on the device that names no file.
        highest = max(_values(mask) - {IGNORED}, default=0)
        if highest >= self.classes:
            raise ScalebenchError(
                f"{self.masks[index]} holds class {highest}, "
                f"but the model has {self.classes} classes.",
                f"Give the dataset's number of classes: --set classes={highest + 1} or more.",
            )
        image, mask = augment(image, mask, self.size)
        return pil_to_tensor(image), torch.from_numpy(np.array(mask))


def _pairs(root: Path) -> list[tuple[str, str]]:
    files.require(root, LAYOUT)
    root = files.training_split(root)
    image_folder = files.subfolder(root, *IMAGE_FOLDERS)
    mask_folder = files.subfolder(root, *MASK_FOLDERS)
    if image_folder is None or mask_folder is None:
        lacking = "images" if image_folder is None else "masks"
        raise UsageError(f"{root} has no folder of {lacking}.", f"Give --data {LAYOUT}.")
    masks = files.by_stem(files.training_split(mask_folder), MASK_SUFFIXES)
    pictures = files.by_stem(files.training_split(image_folder), files.IMAGE_SUFFIXES)
    # Images with no mask are left out: in Pascal VOC, that is most of them.
    pairs = [
        (path, mask)
        for stem, path in pictures.items()
        if (mask := masks.get(stem) or masks.get(f"{stem}_mask"))
    ]
    if not pairs:
        raise UsageError(
            f"No image in {image_folder} has a mask of its name in {mask_folder}.",
            f"Give --data {LAYOUT}. A mask cannot be a JPEG file, which would blur its classes.",
        )
    return pairs


def load_mask(path: str) -> Image.Image:
    """An 8-bit image of class numbers. In a palette image they are the indices, not the colours."""
    with images.opened(path) as image:
        values = np.asarray(image.convert("L") if image.mode in ("1", "LA") else image)
    in_colour = values.ndim == 3 and (values[..., :3] != values[..., :1]).any()
    if in_colour or values.max() > IGNORED or values.min() < 0:
        raise ScalebenchError(
            f"The mask {path} holds {'colours' if in_colour else 'values outside 0 to 255'}.",
            "Save each mask as a grey or palette image whose pixels are class numbers.",
        )
    return Image.fromarray((values[..., 0] if values.ndim == 3 else values).astype(np.uint8))


def _values(mask: Image.Image) -> set[int]:
    return {value for value, count in enumerate(mask.histogram()) if count}


def augment(image: Image.Image, mask: Image.Image, size: int) -> tuple[Image.Image, Image.Image]:
    """Scales the shorter side to between half and twice the crop, crops, and flips."""
    zoom = random.uniform(0.5, 2) * size / min(image.size)
    width, height = (round(side * zoom) for side in image.size)
    left, top = (round(random.random() * (size - side)) for side in (width, height))
    where = images.Rectangle(left, top, width, height)
    crop, mask_crop = Image.new("RGB", (size, size)), Image.new("L", (size, size), IGNORED)
    images.paste(crop, image, where)
    images.paste(mask_crop, mask, where, Image.Resampling.NEAREST)
    if random.random() < 0.5:
        flip = Image.Transpose.FLIP_LEFT_RIGHT
        return crop.transpose(flip), mask_crop.transpose(flip)
    return crop, mask_crop
