"""PP-YOLO on ResNet18-vd: two YOLOv3 heads, DropBlock, grid-sensitive centres and an IoU loss."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock
from torchvision.ops import Conv2dNormActivation, DropBlock2d

from scalebench.workload import Context, Workload
from scalebench.workloads import detection, optimizers, options, ppyolo_loss
from scalebench.workloads.detection import ANCHORS_PER_CELL
from scalebench.workloads.pixels import normaliser
from scalebench.workloads.readers.box_augmentation import mixup

neck_conv = partial(Conv2dNormActivation, activation_layer=partial(nn.LeakyReLU, 0.1))


class DropBlock(DropBlock2d):
    def __init__(self) -> None:
        super().__init__(p=0.1, block_size=3)

    def forward(self, x: Tensor) -> Tensor:
        # torchvision counts the kept elements in the input's type, and the count overflows fp16.
        return super().forward(x.float())


def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    """The "vd" shortcut averages before its 1x1 convolution, where ResNet's skips pixels."""
    shortcut = nn.Sequential(
        nn.AvgPool2d(stride) if stride > 1 else nn.Identity(),
        Conv2dNormActivation(inputs, outputs, 1, activation_layer=None),
    )
    return nn.Sequential(
        BasicBlock(inputs, outputs, stride, shortcut), BasicBlock(outputs, outputs)
    )


class PpYolo(nn.Module):
    """The numbers in the names are strides."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        outputs = ANCHORS_PER_CELL * (5 + classes)
        self.to16 = nn.Sequential(
            Conv2dNormActivation(3, 32, stride=2),
            Conv2dNormActivation(32, 32),
            Conv2dNormActivation(32, 64),
            nn.MaxPool2d(3, stride=2, padding=1),
            *stage(64, 64, 1),
            *stage(64, 128, 2),
            *stage(128, 256, 2),
        )
        self.to32 = stage(256, 512, 2)
        self.route32 = nn.Sequential(DropBlock(), neck_conv(512, 256, 1))
        self.head32 = nn.Sequential(neck_conv(256, 512, 3), nn.Conv2d(512, outputs, 1))
        self.transition = neck_conv(256, 256, 1)
        self.route16 = nn.Sequential(DropBlock(), neck_conv(512, 128, 1))
        self.head16 = nn.Sequential(neck_conv(128, 256, 3), nn.Conv2d(256, outputs, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        x16 = self.to16(images)
        x32 = self.route32(self.to32(x16))
        above = F.interpolate(self.transition(x32), scale_factor=2)
        return [self.head16(self.route16(torch.cat([above, x16], dim=1))), self.head32(x32)]


def build(name: str, ctx: Context) -> Workload:
    # DropBlock's 3x3 block must fit the coarsest map.
    size = options.integer(ctx, "image_size", minimum=96, multiple_of=32)
    data, classes = detection.boxed_images(ctx, size, mixup, ppyolo_loss.assign)
    normalise, criterion = normaliser(ctx.device), ppyolo_loss.Loss(size, ctx.device)

    def loss(model: Any, batch: Any) -> Tensor:
        images, targets = batch
        return criterion(model(normalise(images)), targets)

    return Workload(
        PpYolo(classes),
        data,
        loss,
        optimizers.sgd(0.004, weight_decay=5e-4, decay_all=False),
        schedule=optimizers.warm_up(4000),
        pool=ctx.data is None,
        channels_last=True,
    )
