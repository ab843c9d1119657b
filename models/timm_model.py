"""A timm classifier, with random weights, on random images or a folder of classes. Needs `timm`.

scalebench run models/timm_model.py --gpus 1,2 -b 128 --set model=convnext_tiny --data train/
"""

from typing import Any

import timm
import torch
from torch.nn import functional as F
from torchvision import datasets, transforms

from scalebench import Context, Workload


def loss(model: Any, batch: Any) -> torch.Tensor:
    # Images arrive as uint8, a quarter of the bytes of float32, and are scaled on the device.
    images, labels = batch
    return F.cross_entropy(model(images.float() / 127.5 - 1).float(), labels)


def workload(ctx: Context) -> Workload:
    name = ctx.options.get("model", "resnet10t")
    model: Any = timm.create_model(name, pretrained=False)
    size = int(ctx.options.get("image_size", model.pretrained_cfg["input_size"][-1]))
    if ctx.data is None:
        samples = 32 * ctx.batch_size * ctx.world_size
        data = datasets.FakeData(
            samples, (3, size, size), model.num_classes, transforms.PILToTensor()
        )
    else:
        augment = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
        data = datasets.ImageFolder(
            ctx.data, transforms.Compose([*augment, transforms.PILToTensor()])
        )
        if len(data.classes) > model.num_classes:
            model.reset_classifier(len(data.classes))
    return Workload(
        model=model,
        data=data,
        loss=loss,
        optimizer=lambda parameters: torch.optim.AdamW(
            parameters, lr=1e-3, fused=ctx.device.type == "cuda" or None
        ),
        # With made-up data there is no reader worth measuring.
        pool=ctx.data is None,
        channels_last=True,
    )
