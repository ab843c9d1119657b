"""The optimizers and the warm-up that the built-in models share."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn import Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

OptimizerFactory = Callable[[Iterable[Parameter]], Optimizer]

FUSED_DEVICES = ("cuda", "xpu", "cpu")


def sgd(
    lr: float,
    weight_decay: float,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    decay_all: bool = True,
) -> OptimizerFactory:
    def make(parameters: Iterable[Parameter]) -> Optimizer:
        listed = list(parameters)
        # FSDP's sharded tensors, a subclass, have a rule for fused AdamW but none for fused SGD.
        fused = _can_fuse(listed) and all(type(p) is Parameter for p in listed)
        optimizer = torch.optim.SGD(
            listed if decay_all else _spare_biases_and_norms(listed),
            lr=lr,
            momentum=momentum,
            weight_decay=weight_decay,
            nesterov=nesterov,
            fused=fused or None,
        )
        # Fused SGD leaves its momentum uninitialised when fp16 loss scaling skips the first step.
        for parameter in listed:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

    return make


def adamw(
    lr: float, weight_decay: float, *, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
) -> OptimizerFactory:
    def make(parameters: Iterable[Parameter]) -> Optimizer:
        listed = list(parameters)
        return torch.optim.AdamW(
            _spare_biases_and_norms(listed),
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            fused=_can_fuse(listed) or None,
        )

    return make


def warm_up(steps: int) -> Callable[[Optimizer], LambdaLR]:
    """A rate that climbs in a line to the optimizer's own, and stays there."""
    return lambda optimizer: LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / steps))


def _can_fuse(parameters: list[Parameter]) -> bool:
    return all(p.device.type in FUSED_DEVICES for p in parameters)


def _spare_biases_and_norms(parameters: list[Parameter]) -> list[dict[str, Any]]:
    return [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
