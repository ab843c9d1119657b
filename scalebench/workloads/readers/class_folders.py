"""A folder of images for each class, with ImageNet's usual training augmentation."""

from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from scalebench.errors import UsageError
from scalebench.workloads.readers import files, images

LAYOUT = "a folder that holds one folder of images for each class, such as train/cat/1.jpg"


def _images_by_class(root: Path) -> dict[str, list[str]]:
    found = {
        entry.name: paths
        for entry in files.entries(root)
        if entry.is_dir() and (paths := list(files.walk(entry.path, files.IMAGE_SUFFIXES)))
    }
    if not found:
        raise UsageError(f"{root} has no class folder with images.", f"Give --data {LAYOUT}.")
    return found


class ClassFolders(Dataset):
    """Unlike torchvision's ImageFolder, it passes over hidden files and folders of no images."""

    def __init__(self, root: Path, size: int) -> None:
        files.require(root, LAYOUT)
        # With no folders inside it, train/ is the class of that name, as in CIFAR-100.
        if any(entry.is_dir() for entry in files.entries(files.training_split(root))):
            root = files.training_split(root)
        found = _images_by_class(root)
        self.root, self.classes = root, list(found)
        self.paths = files.PathList(path for name in self.classes for path in found[name])
        self.labels = np.repeat(range(len(self.classes)), [len(found[c]) for c in self.classes])
        self.augment = transforms.Compose(
            [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self.augment(images.load_rgb(self.paths[index]))
        return pil_to_tensor(image), int(self.labels[index])


class HeldOut(Dataset):
    """The val folder beside the training images, centre-cropped. It is listed on first use."""

    def __init__(self, training: ClassFolders, size: int) -> None:
        self.training = training
        self.crop = transforms.Compose(
            [transforms.Resize(round(size * 256 / 224)), transforms.CenterCrop(size)]
        )

    @cached_property
    def listing(self) -> tuple[files.PathList, np.ndarray]:
        train = self.training.root.absolute()
        folder = files.subfolder(train.parent, "val", "valid", "validation")
        if folder is None or files.training_split(train.parent) != train:
            message = f"{train} is not a train folder with a val folder beside it."
            raise UsageError(message, "Lay the data out as train/cat/1.jpg and val/cat/2.jpg.")
        found = _images_by_class(folder)
        numbers = {name: number for number, name in enumerate(self.training.classes)}
        if unknown := found.keys() - numbers.keys():
            message = f"{folder} has the class {min(unknown)}, which {train} lacks."
            raise UsageError(message, "Give each class's folder the same name in both.")
        labels = np.repeat([numbers[name] for name in found], list(map(len, found.values())))
        return files.PathList(path for paths in found.values() for path in paths), labels

    def __len__(self) -> int:
        return len(self.listing[0])

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        paths, labels = self.listing
        return pil_to_tensor(self.crop(images.load_rgb(paths[index]))), int(labels[index])
