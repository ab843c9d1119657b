"""DBNet on ResNet-18: text detection by differentiable binarisation."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet18

from scalebench.workload import Context, Workload
from scalebench.workloads import optimizers, options
from scalebench.workloads.pixels import normaliser
from scalebench.workloads.readers import text_maps
from scalebench.workloads.readers.icdar import TextImages
from scalebench.workloads.synthetic import Synthetic, noise_image

WIDTH = 256
STEEPNESS = 50
NEGATIVES_PER_POSITIVE = 3
THRESHOLD_GAIN = 10
THRESHOLD_FAR, THRESHOLD_AT_EDGE = 0.3, 0.7


class Head(nn.Sequential):
    """From the fused map, at a quarter of the image's size, to one logit for each pixel."""

    def __init__(self) -> None:
        narrow = WIDTH // 4
        super().__init__(
            nn.Conv2d(WIDTH, narrow, 3, padding=1, bias=False),
            nn.BatchNorm2d(narrow),
            nn.ReLU(inplace=True),
            nn.ConvTranspose2d(narrow, narrow, 2, stride=2),
            nn.BatchNorm2d(narrow),
            nn.ReLU(inplace=True),
            nn.ConvTranspose2d(narrow, 1, 2, stride=2),
        )


class DbNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        resnet = resnet18(weights=None)
        self.stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool)
        self.stages = nn.ModuleList([resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4])
        self.lateral = nn.ModuleList(
            nn.Conv2d(channels, WIDTH, 1, bias=False) for channels in (64, 128, 256, 512)
        )
        self.smooth = nn.ModuleList(
            nn.Conv2d(WIDTH, WIDTH // 4, 3, padding=1, bias=False) for _ in range(4)
        )
        self.text, self.threshold = Head(), Head()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        x, pyramid = self.stem(images), []
        for stage, lateral in zip(self.stages, self.lateral, strict=True):
            x = stage(x)
            pyramid.append(lateral(x))
        for i in (2, 1, 0):
            pyramid[i] = pyramid[i] + F.interpolate(pyramid[i + 1], scale_factor=2)
        finest, *rest = (smooth(x) for smooth, x in zip(self.smooth, pyramid, strict=True))
        fused = torch.cat([finest, *(F.interpolate(x, finest.shape[2:]) for x in rest)], dim=1)
        return self.text(fused), self.threshold(fused)


def map_loss(text_logits: Tensor, threshold_logits: Tensor, maps: Tensor) -> Tensor:
    text_logits, threshold = text_logits[:, 0].float(), threshold_logits[:, 0].float().sigmoid()
    text, counted, nearness, near_text = (maps.float() / 255).unbind(dim=1)

    text_error = F.binary_cross_entropy_with_logits(text_logits, text, reduction="none")
    binary_logits = STEEPNESS * (text_logits.sigmoid() - threshold)
    binary_error = F.binary_cross_entropy_with_logits(binary_logits, text, reduction="none")
    sampled = hard_examples(text_error.detach(), text * counted, (1 - text) * counted)

    wanted = THRESHOLD_FAR + (THRESHOLD_AT_EDGE - THRESHOLD_FAR) * nearness
    threshold_error = _mean_over((threshold - wanted).abs(), near_text)
    return _mean_over(text_error + binary_error, sampled) + THRESHOLD_GAIN * threshold_error


def hard_examples(error: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """A mask of all positives and the worst negatives. topk would need their count on the host."""
    order = (error * negative).flatten().argsort(descending=True)
    within_quota = torch.arange(len(order), device=order.device) < (
        NEGATIVES_PER_POSITIVE * positive.sum().long()
    )
    worst = torch.zeros_like(within_quota).scatter_(0, order, within_quota)
    return positive + negative * worst.view(error.shape)


def _mean_over(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def build(name: str, ctx: Context) -> Workload:
    size = options.image_size_for_stride_32(ctx)
    data = (
        Synthetic(ctx, partial(_draw, size=size))
        if ctx.data is None
        else TextImages(ctx.data, size)
    )
    normalise = normaliser(ctx.device)

    def loss(model: Any, batch: Any) -> Tensor:
        images, maps = batch
        text_logits, threshold_logits = model(normalise(images))
        return map_loss(text_logits, threshold_logits, maps)

    return Workload(
        DbNet(),
        data,
        loss,
        optimizers.sgd(0.007, weight_decay=1e-4),
        pool=ctx.data is None,
        channels_last=True,
    )


def _draw(rng: np.random.Generator, size: int) -> tuple[Tensor, Tensor]:
    words = []
    for _ in range(rng.integers(2, 9)):
        height = rng.uniform(12, 12 + size / 16)
        sides = np.array([min(height * rng.uniform(1, 6), size / 2), height])
        outline = rng.uniform(0, size - sides) + sides * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        words.append(text_maps.Word(outline, legible=True))
    return noise_image(rng, size), text_maps.draw(words, size)
