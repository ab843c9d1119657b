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
    256: """
        alexnet googlenet mnasnet0_5 mnasnet0_75 mnasnet1_0 mnasnet1_3 mobilenet_v2
        mobilenet_v3_large mobilenet_v3_small regnet_x_1_6gf regnet_x_400mf regnet_x_800mf
        regnet_y_1_6gf regnet_y_400mf regnet_y_800mf resnet18 resnet34 shufflenet_v2_x0_5
        shufflenet_v2_x1_0 shufflenet_v2_x1_5 shufflenet_v2_x2_0 squeezenet1_0 squeezenet1_1
        vgg11 vit_b_32
    """,
    128: """
        convnext_tiny densenet121 densenet169 efficientnet_b0 efficientnet_b1 inception_v3
        regnet_x_3_2gf regnet_x_8gf regnet_y_3_2gf resnet101 resnet50 resnext50_32x4d swin_t
        vgg11_bn vgg13 vgg13_bn vgg16 vgg19 vit_b_16 vit_l_32 wide_resnet50_2
    """,
    64: """
        convnext_base convnext_small densenet161 densenet201 efficientnet_b2 efficientnet_b3
        efficientnet_v2_s regnet_x_16gf regnet_y_16gf regnet_y_8gf resnet152 resnext101_32x8d
        resnext101_64x4d swin_b swin_s swin_v2_t vgg16_bn vgg19_bn wide_resnet101_2
    """,
    32: "convnext_large maxvit_t regnet_x_32gf regnet_y_32gf swin_v2_b swin_v2_s vit_l_16",
    16: "efficientnet_b4 efficientnet_v2_m",
    8: "efficientnet_b5 efficientnet_b6 efficientnet_v2_l",
    4: "efficientnet_b7 regnet_y_128gf vit_h_14",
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
