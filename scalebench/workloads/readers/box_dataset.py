"""Images with boxes, in either format, augmented and matched to a model's anchors."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from scalebench.errors import UsageError
from scalebench.workloads.readers import coco, files, yolo_folders
from scalebench.workloads.readers.box_annotations import LAYOUT, BoxAnnotations
from scalebench.workloads.readers.box_augmentation import Augmentation, Objects

Assign = Callable[[Objects, int], dict[str, Tensor]]
"""Matches the boxes of an image of that size to a model's anchors."""


def read_annotations(path: Path) -> BoxAnnotations:
    files.require(path, LAYOUT, folder=path.suffix.lower() != ".json")
    if not path.is_dir():
        return coco.read(path)
    if (annotations := yolo_folders.read(path)) is not None:
        return annotations
    if (document := coco.find(path)) is not None:
        return coco.read(document)
    raise UsageError(
        f"{path} holds no COCO JSON file, and no image with a YOLO label file of the same name.",
        f"Give --data {LAYOUT}.",
    )


class BoxDataset(Dataset):
    def __init__(self, path: Path, size: int, augment: Augmentation, assign: Assign) -> None:
        self.annotations = read_annotations(path)
        self.size, self.augment, self.assign = size, augment, assign

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        image, objects = self.augment(self.annotations, index, self.size)
        return pil_to_tensor(image), self.assign(objects, self.size)
