"""One training step, with a mark on the clock after each of its phases."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from scalebench.protection.inside import first_step_ended
from scalebench.rank import torch_internals
from scalebench.rank.clock import (
    BACKWARD,
    DATA,
    FORWARD,
    OPTIMIZER,
    OTHER,
    SYNC,
    TRANSFER,
    Clock,
    Facts,
)
from scalebench.rank.feed import Batch
from scalebench.rank.nested_tensors import map_tensors, tensors
from scalebench.rank.runtime import JoinedRank
from scalebench.rank.wrap import Replica
from scalebench.records import Sync, Window
from scalebench.workload import Workload
from scalebench.workloads.optimizers import sgd

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


def with_autocast(function: Any, rank: JoinedRank) -> Callable[[Any, Any], torch.Tensor]:
    dtype = _AUTOCAST.get(rank.plan.precision)
    return torch.autocast(rank.device.where.type, dtype)(function) if dtype else function


def optimizer_for(workload: Workload, model: torch.nn.Module) -> torch.optim.Optimizer:
    return (workload.optimizer or sgd(lr=1e-3, weight_decay=0))(list(model.parameters()))


def _in_new_containers(batch: Any) -> Any:
    # The usual batch, a flat list, is spared the general walk, as this runs in every step.
    if type(batch) is list:
        for item in batch:
            if type(item) is not torch.Tensor:
                break
        else:
            return batch[:]
    return map_tensors(lambda tensor: tensor, batch)


class Trainer:
    def __init__(
        self, workload: Workload, replica: Replica, rank: JoinedRank, clock: Clock
    ) -> None:
        self.replica = replica
        self.clock = clock
        self._device = rank.device
        self._copies = rank.device.where.type != "cpu"
        self._group = rank.group
        self._accumulate = rank.request.grad_accum
        self._countdown = tuple(reversed(range(self._accumulate)))
        self.optimizer = optimizer_for(workload, replica.plain)
        self._schedule = workload.schedule(self.optimizer) if workload.schedule else None
        self.loss = with_autocast(workload.loss, rank)
        self._prepare: Callable[[Any], Any] | None = None
        self._scaler = rank.device.grad_scaler() if rank.plan.precision == "fp16" else None
        self._steps = 0
        self._engine = torch_internals.ENGINE.get()
        self.first_loss: torch.Tensor | None = None
        """Its graph shows the precision that was really used."""

    def step(
        self, window: Window, source: Iterator[Batch], sync: Sync = "gradients", round: int = 0
    ) -> list[Batch]:
        """One optimizer update. Returns its batches as they lie on the device."""
        clock, mark = self.clock, self.clock.mark
        self._steps += 1
        if self._steps == 2:
            self._device.forget_peak()
        if graphs := self.replica.graphs:
            graphs.step_begins()
        batches = []
        samples = units = 0
        host_wait_s = 0.0
        total = None
        for remaining in self._countdown:
            mark(OTHER)
            asked_s = time.monotonic()
            batch = next(source)
            host_wait_s += time.monotonic() - asked_s
            mark(DATA)
            content, size, count, epoch, placed = batch
            if self._copies and not placed:
                content = self._device.put(content)
                batch = Batch(content, size, count, epoch, True)
                mark(TRANSFER)
            if not self.replica.shares_gradients:
                loss = self._forward_and_backward(content, False)
            elif sync == "gradients" and not remaining:
                loss = self._forward_and_backward(content, True)
            else:
                with self.replica.no_sync():
                    loss = self._forward_and_backward(content, False)
            total = loss if total is None else total + loss
            samples += size
            units += count
            batches.append(batch)
        if sync == "steps":
            self._group.hold_in_step()
            mark(SYNC)
        # A schedule of fixed length has no room for the controlled windows' steps.
        self._update(follow_schedule=window in ("real", "warmup"))
        mark(OPTIMIZER)
        if graphs:
            graphs.step_ended(window)
        if self._steps == 1:
            first_step_ended()
        clock.end_step(Facts(window, epoch, samples, units, host_wait_s, round), total)
        return batches

    def _forward_and_backward(self, content: Any, share: bool) -> torch.Tensor:
        mark = self.clock.mark
        if self._prepare:
            loss = self.loss(self.replica.model, self._prepare(content))
        else:
            loss = self._first_forward(content)
        if self._accumulate > 1:
            loss = loss / self._accumulate
        mark(FORWARD)
        if share:
            loss.register_hook(self._on_backward_start)
        (self._scaler.scale(loss) if self._scaler else loss).backward()
        mark(SYNC if share else BACKWARD)
        return loss.detach() if self._accumulate > 1 else loss

    def _first_forward(self, content: Any) -> torch.Tensor:
        """Batches are used again, so a loss gets new containers, and copies if it writes."""
        copied = map_tensors(torch.Tensor.clone, content)
        watched = tensors(copied)
        versions = [torch_internals.version_of(tensor) for tensor in watched]
        loss = self.first_loss = self.loss(self.replica.model, copied)
        writes = versions != [torch_internals.version_of(tensor) for tensor in watched]
        self._prepare = partial(map_tensors, torch.Tensor.clone) if writes else _in_new_containers
        return loss

    def _on_backward_start(self, _: torch.Tensor) -> None:
        # Queued before the wrapper's own callback, so it runs after the last gradient is ready
        # and before the wait for the reductions. A comm hook would change how DDP averages.
        self._engine.queue_callback(self._on_gradients_ready)

    def _on_gradients_ready(self) -> None:
        self.clock.mark(BACKWARD)

    def _update(self, follow_schedule: bool) -> None:
        if self._scaler:
            self._scaler.step(self.optimizer)
            self._scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        if self._schedule and follow_schedule:
            self._schedule.step()
