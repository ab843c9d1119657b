"""A folder of images for each class, with ImageNet's usual training augmentation."""

from pathlib import Path

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from scalebench.errors import UsageError
from scalebench.workloads.readers import files, images

LAYOUT = "a folder that holds one folder of images for each class, such as train/cat/1.jpg"


class ClassFolders(Dataset):
    """Unlike torchvision's ImageFolder, it passes over hidden files and folders of no images."""

    def __init__(self, root: Path, size: int) -> None:
        files.require(root, LAYOUT)
        # With no folders inside it, train/ is the class of that name, as in CIFAR-100.
        if any(entry.is_dir() for entry in files.entries(files.training_split(root))):
            root = files.training_split(root)
        found = {
            entry.name: list(files.walk(entry.path, files.IMAGE_SUFFIXES))
            for entry in files.entries(root)
            if entry.is_dir()
        }
        self.classes = [name for name, paths in found.items() if paths]
        if not self.classes:
            raise UsageError(f"{root} has no class folder with images.", f"Give --data {LAYOUT}.")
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
