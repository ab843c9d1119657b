"""--lr-scaling: a factor on top of whatever rate the workload and its own schedule set."""

from dataclasses import replace
from typing import Any

import torch

from scalebench.rank.runtime import JoinedRank
from scalebench.workload import Workload

_POWERS = {"none": 0, "sqrt": 0.5, "linear": 1}
_MOST_WARMUP_STEPS = 500
_STREAM_WARMUP_STEPS = 100


class ScaledRate:
    """A scheduler whose factor climbs in a line from 1."""

    def __init__(self, optimizer: Any, own: Any, factor: float, warmup_steps: int) -> None:
        self._groups, self._own = optimizer.param_groups, own
        self._factor, self._warmup_steps, self._steps = factor, warmup_steps, 0
        self._unscaled = self._rates()

    def step(self) -> None:
        self._steps += 1
        if self._own:
            # Many schedulers work from the group's current rate, so they must see their own.
            self._scale(1)
            self._own.step()
            self._unscaled = self._rates()
        self._scale(1 + (self._factor - 1) * min(1, self._steps / self._warmup_steps))

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self._groups]

    def _scale(self, factor: float) -> None:
        for group, rate in zip(self._groups, self._unscaled, strict=True):
            if isinstance(group["lr"], torch.Tensor):
                group["lr"].fill_(rate * factor)
            else:
                group["lr"] = rate * factor


def with_scaled_rate(workload: Workload, rank: JoinedRank, epoch_batches: int | None) -> Workload:
    """The workload's rate is taken to suit one device. The warm-up lasts the first epoch."""
    request = rank.request
    factor = (1 if request.global_batch_size else rank.trial.devices) ** _POWERS[request.lr_scaling]
    if factor == 1:
        return workload
    # Ranks whose rates differed would drift apart.
    steps = int(rank.group.least(epoch_batches or 0)) // request.grad_accum or _STREAM_WARMUP_STEPS

    def schedule(optimizer: torch.optim.Optimizer) -> ScaledRate:
        own = workload.schedule(optimizer) if workload.schedule else None
        return ScaledRate(optimizer, own, factor, min(steps, _MOST_WARMUP_STEPS))

    return replace(workload, schedule=schedule)
