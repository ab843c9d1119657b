"""YOLOv5 in its 6.0 form: a CSP backbone, SPPF, a path-aggregation neck and three heads."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import Conv2dNormActivation

from scalebench.workload import Context, Workload
from scalebench.workloads import detection, optimizers, options, yolov5_loss
from scalebench.workloads.detection import ANCHORS_PER_CELL, OBJECTNESS
from scalebench.workloads.readers.box_augmentation import mosaic

STEM_WIDTHS = {"yolov5n": 16, "yolov5s": 32}

conv = partial(
    Conv2dNormActivation,
    norm_layer=partial(nn.BatchNorm2d, eps=1e-3, momentum=0.03),
    activation_layer=nn.SiLU,
)


class Bottleneck(nn.Module):
    def __init__(self, width: int, residual: bool) -> None:
        super().__init__()
        self.reduce, self.spread = conv(width, width, 1), conv(width, width, 3)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.spread(self.reduce(x))
        return x + y if self.residual else y


class CrossStage(nn.Module):
    """Half of the channels pass through the bottlenecks, and half go round them."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.through = nn.Sequential(
            conv(inputs, half, 1), *(Bottleneck(half, residual) for _ in range(depth))
        )
        self.around = conv(inputs, half, 1)
        self.join = conv(outputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.through(x), self.around(x)], dim=1))


class PyramidPooling(nn.Module):
    """Three 5x5 pools in a row see as far as pools of 5, 9 and 13 side by side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce, self.join = conv(width, width // 2, 1), conv(2 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        scales = [self.reduce(x)]
        for _ in range(3):
            scales.append(F.max_pool2d(scales[-1], 5, stride=1, padding=2))
        return self.join(torch.cat(scales, dim=1))


def stage(inputs: int, depth: int) -> list[nn.Module]:
    return [conv(inputs, 2 * inputs, 3, 2), CrossStage(2 * inputs, 2 * inputs, depth, True)]


def head(width: int, classes: int, stride: int) -> nn.Conv2d:
    layer = nn.Conv2d(width, ANCHORS_PER_CELL * (5 + classes), 1)
    # Start from the odds of about eight objects in a 640 px image, not from even odds.
    assert layer.bias is not None
    bias = layer.bias.detach().view(ANCHORS_PER_CELL, -1)
    bias[:, OBJECTNESS] += math.log(8 * (stride / 640) ** 2)
    bias[:, OBJECTNESS + 1 :] += math.log(0.6 / max(classes - 1, 1))
    return layer


class YoloV5(nn.Module):
    """The numbers in the names are strides."""

    def __init__(self, stem: int, classes: int) -> None:
        super().__init__()
        w8, w16, w32 = 4 * stem, 8 * stem, 16 * stem
        self.to8 = nn.Sequential(conv(3, stem, 6, 2, 2), *stage(stem, 1), *stage(2 * stem, 2))
        self.to16 = nn.Sequential(*stage(w8, 3))
        self.to32 = nn.Sequential(*stage(w16, 1), PyramidPooling(w32), conv(w32, w16, 1))
        self.up16 = nn.Sequential(CrossStage(2 * w16, w16), conv(w16, w8, 1))
        self.out8 = CrossStage(2 * w8, w8)
        self.down16, self.out16 = conv(w8, w8, 3, 2), CrossStage(2 * w8, w16)
        self.down32, self.out32 = conv(w16, w16, 3, 2), CrossStage(2 * w16, w32)
        self.heads = nn.ModuleList(
            head(width, classes, stride)
            for width, stride in zip((w8, w16, w32), yolov5_loss.STRIDES, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x8 = self.to8(images)
        x16 = self.to16(x8)
        x32 = self.to32(x16)
        x16 = self.up16(torch.cat([F.interpolate(x32, scale_factor=2), x16], dim=1))
        x8 = self.out8(torch.cat([F.interpolate(x16, scale_factor=2), x8], dim=1))
        x16 = self.out16(torch.cat([self.down16(x8), x16], dim=1))
        x32 = self.out32(torch.cat([self.down32(x16), x32], dim=1))
        return [layer(x) for layer, x in zip(self.heads, (x8, x16, x32), strict=True)]


def build(name: str, ctx: Context) -> Workload:
    size = options.image_size_for_stride_32(ctx)
    data, classes = detection.boxed_images(ctx, size, mosaic, yolov5_loss.assign)

    def loss(model: Any, batch: Any) -> Tensor:
        images, targets = batch
        return yolov5_loss.loss(model(images.float() / 255), targets)

    return Workload(
        YoloV5(STEM_WIDTHS[name], classes),
        data,
        loss,
        optimizers.sgd(0.01, weight_decay=5e-4, momentum=0.937, nesterov=True, decay_all=False),
        schedule=optimizers.warm_up(1000),
        pool=ctx.data is None,
        channels_last=True,
    )
