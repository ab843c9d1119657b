"""Scores a workload on all of its validation set, each sample once, whatever the size."""

import math
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from scalebench.errors import UsageError
from scalebench.rank.clock import Clock
from scalebench.rank.feed import Batch
from scalebench.rank.group import Group
from scalebench.rank.loaders import validation_loader
from scalebench.rank.runtime import JoinedRank
from scalebench.rank.trainer import with_autocast
from scalebench.records import Validated
from scalebench.settings.goal import Goal
from scalebench.workload import Workload

_PER_SAMPLE = "Return a tensor with one score per sample, such as `logits.argmax(1) == labels`."


def check_can_validate(workload: Workload, rank: JoinedRank, goal: Goal) -> None:
    if workload.validation is None:
        message = "The workload has no `validation`, so it cannot train to a target."
        raise UsageError(message, "Give the Workload validation=, a dataset of held-out samples.")
    if not (goal.is_loss or callable(workload.score)):
        message = "--target-accuracy needs the workload's `score(model, batch)`."
        raise UsageError(message, _PER_SAMPLE)
    if workload.pool:
        message = "A workload with pool=True repeats four batches, so it cannot train to a target."
        raise UsageError(message, "Give it real data, and drop pool.")
    if not next(iter(validation_loader(workload, rank, 0, 1, workers=0)), None):
        raise UsageError("The validation set is empty.", "Give it samples.")


class Validation:
    def __init__(
        self, workload: Workload, model: torch.nn.Module, rank: JoinedRank, clock: Clock, goal: Goal
    ) -> None:
        """`model` is outside DDP, whose forward would wait for ranks that have no batch left."""
        self._workload, self._model, self._rank, self._clock = workload, model, rank, clock
        self._goal = goal
        self._score = with_autocast(workload.loss if goal.is_loss else workload.score, rank)
        self._validated_at = 0
        self.has_reached = False

    def between(self, epochs: Iterable[Iterable[Iterator[Batch]]]) -> Iterator[Iterator[Batch]]:
        """The source of each step, until a validation meets the target."""
        request, rank, samples = self._rank.request, self._rank, 0
        batch = rank.launch.batch_size * rank.trial.devices * request.grad_accum
        for epoch in epochs:
            for source in epoch:
                yield source
                samples += batch
                is_due = request.validate_every and samples % request.validate_every < batch
                if is_due and self.run():
                    return
            if self.run():
                return

    def run(self) -> bool:
        """Validates, if there has been a step since the last time. True once the target is met."""
        self._clock.restart()
        steps, began_s = self._clock.recorded, time.monotonic()
        if steps == self._validated_at:
            return self.has_reached
        with _random_state_kept(self._rank.device.where), self._evaluating(), torch.no_grad():
            own = self._sum_of_shard()
        # Through the store, which unlike the process group's float32 keeps every digit.
        totals, weights = Group.gather(self._rank.group, *own)
        mean = sum(totals) / sum(weights)
        score = mean if math.isfinite(mean) else None
        if self._rank.index == 0:
            self._rank.out.write(Validated(steps, score, time.monotonic() - began_s))
        self._validated_at, self.has_reached = steps, self._goal.is_met(score)
        self._clock.restart()
        return self.has_reached

    def _sum_of_shard(self) -> tuple[float, int]:
        rank, total, weight = self._rank, 0.0, 0
        is_sharded = rank.trial.devices > 1 and rank.request.strategy == "fsdp"
        shard = validation_loader(
            self._workload, rank, rank.index, rank.trial.devices, rank.plan.workers
        )
        for content, samples, units in shard:
            if is_sharded:
                rank.group.most(True)
            scores = self._scores(content)
            if self._goal.is_loss:
                total += scores.mean().item() * (units or samples)
                weight += units or samples
            elif scores.numel() == samples:
                total += scores.sum().item()
                weight += samples
            else:
                message = f"`score` gave {scores.numel()} values for a batch of {samples}."
                raise UsageError(message, _PER_SAMPLE)
        # Each forward of FSDP gathers weights from all ranks, so those that are done keep pace.
        while is_sharded and rank.group.most(False):
            self._scores(next(iter(validation_loader(self._workload, rank, 0, 1, workers=0)))[0])
        return total, weight

    def _scores(self, content: Any) -> torch.Tensor:
        self._rank.alive()
        scores = self._score(self._model, self._rank.device.put(content))
        return torch.as_tensor(scores).cpu().double()

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """In eval mode and with rank 0's buffers, as a checkpoint would be; then as it was."""
        model = self._model
        modes = {module: module.training for module in model.modules()}
        own = {b: b.clone() for b in model.buffers()} if self._rank.trial.devices > 1 else {}
        for buffer in own:
            shared = buffer.contiguous()
            dist.broadcast(shared, 0)
            buffer.copy_(shared)
        model.eval()
        yield
        model.train()
        for module, mode in modes.items():
            module.training = mode
        for buffer, saved in own.items():
            buffer.copy_(saved)


@contextmanager
def _random_state_kept(device: torch.device) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        yield
    random.setstate(python)
    np.random.set_state(numpy)
