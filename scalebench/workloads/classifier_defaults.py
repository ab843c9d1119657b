"""The default input and batch of each torchvision classifier, known without importing torch."""

from typing import NamedTuple


class Defaults(NamedTuple):
    batch_size: int = 64
    image_size: int = 224
    cpu_batch_size: int = 4
    cpu_image_size: int = 64


# By batch: the largest power of two, up to 256, at which weights, optimizer state and the
# activations kept for backward in mixed precision leave room to spare on a 16 GB card.
BATCH_SIZES = {
    128: "resnet50",
}
# The size each was published to train at, where that is not 224.
IMAGE_SIZES = {
    "efficientnet_b1": 240,
    "efficientnet_b2": 288,
    "efficientnet_b3": 300,
    "efficientnet_b4": 380,
    "efficientnet_b5": 456,
    "efficientnet_b6": 528,
    "efficientnet_b7": 600,
    "efficientnet_v2_s": 300,
    "efficientnet_v2_m": 384,
    "efficientnet_v2_l": 384,
    "inception_v3": 299,
    "swin_v2_t": 256,
    "swin_v2_s": 256,
    "swin_v2_b": 256,
}
# Batch and size on CPU, for the models that cannot take 64 px.
ON_CPU = {"inception_v3": (2, 299), "maxvit_t": (2, 224), "vit_h_14": (4, 56)}

DEFAULTS = {
    name: Defaults(batch_size, IMAGE_SIZES.get(name, 224), *ON_CPU.get(name, ()))
    for batch_size, names in BATCH_SIZES.items()
    for name in names.split()
}
