"""Images travel as uint8, a quarter of the bytes of float32, and are converted on the device."""

from collections.abc import Callable

import torch
from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def normaliser(device: torch.device) -> Callable[[Tensor], Tensor]:
    """Maps uint8 images to ImageNet's unit scale. Its constants are copied to the device once."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 1, 3, 1, 1)
    scale, shift = (1 / (255 * std)).to(device), (-mean / std).to(device)
    return lambda images: torch.addcmul(shift, images.float(), scale)
