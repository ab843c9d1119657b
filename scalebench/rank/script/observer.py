"""Turns what the hooks see into steps: which phase the script is in, and when an update ends.

It only records. What changes a script's course is in controls.py.
"""

import gc
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scalebench.protection.inside import first_step_ended
from scalebench.rank import fingerprint, torch_internals
from scalebench.rank.clock import (
    DATA,
    FORWARD,
    OPTIMIZER,
    OTHER,
    SYNC,
    TRANSFER,
    VALIDATION,
    Clock,
    Facts,
)
from scalebench.rank.nested_tensors import holds_dataclass
from scalebench.rank.script.batches import BatchCounter, Stream

_ALIVE_EVERY_S = 0.5
# After this many updates with no new batch, the script is taken to train on its last one again.
_REUSE_AFTER = 3
# It takes more while the loader is still open, as a critic may be updated many times per batch.
_REUSE_AFTER_WHILE_OPEN = 64
# Another optimizer leads once it has trained this often without the first.
_HAND_OVER_AFTER = 16


class Update:
    """What was seen between the ends of two steps."""

    def __init__(self) -> None:
        self.backwards = 0
        self.adversarial = False
        """Whether another optimizer stepped on backward passes of its own, as in a GAN."""
        self.will_sync = False
        self.synced_backwards = 0
        self.host_wait_s = 0.0
        self.loss: torch.Tensor | None = None
        self.first_loss: Any = None
        """With its graph, in the script's first update only."""
        self.samples = self.passes = 0


class Observer:
    def __init__(
        self, clock: Clock, on_step: Callable[[Update], None], on_alive: Callable[[], None]
    ) -> None:
        self.clock = clock
        self._on_step, self._on_alive = on_step, on_alive
        self.active = True
        self.counter = BatchCounter()
        self.update = Update()
        self.lead: Any = None
        """The first optimizer to step. Its steps are the script's; others' fall within them."""
        self.models: list[weakref.ref[nn.Module]] = []
        self.wrappers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.scales_loss = False
        self.on_accelerator = False
        self.phase = OTHER
        self.resting_phase = OTHER
        self._begun = False
        self._last = (0, 0)
        self._idle_updates = self._steps_without_lead = self._backwards_seen = 0
        self._alive_s = 0.0
        self._thread = threading.get_ident()

    def enter(self, phase: int) -> None:
        """Charges the time so far to the phase that ends here."""
        if threading.get_ident() != self._thread:
            return
        if not self._begun:
            # Everything before the first sign of training is set-up.
            self._begun = True
            self.clock.restart()
        self.clock.mark(self.phase)
        self.phase = phase

    def _validating(self) -> None:
        self.enter(VALIDATION)
        if (now_s := time.monotonic()) - self._alive_s > _ALIVE_EVERY_S:
            self._alive_s = now_s
            self._on_alive()

    def is_validation(self, stream: Stream) -> bool:
        if stream is self.counter.training:
            return False
        models = [model for ref in self.models if (model := ref()) is not None]
        in_eval_mode = bool(models) and not any(model.training for model in models)
        return self.counter.is_validation(stream, torch.is_grad_enabled(), in_eval_mode)

    def read(self, stream: Stream, read: Callable[[], Any]) -> Any:
        """Times a loader's start, or one of its batches."""
        if self.is_validation(stream):
            self._validating()
            try:
                return read()
            except StopIteration:
                self.enter(OTHER)
                raise
        self.enter(DATA)
        asked_s = time.monotonic()
        try:
            return read()
        finally:
            self.update.host_wait_s += time.monotonic() - asked_s
            self.enter(TRANSFER if self.on_accelerator else OTHER)

    def draw(self, stream: Stream, read: Callable[[], Any]) -> Any:
        stream.threaded = threading.get_ident() != self._thread
        try:
            content = self.read(stream, read)
        except StopIteration:
            self.counter.ended(stream)
            raise
        if stream.inputs is None:
            stream.inputs = fingerprint.inputs_of(content)
            stream.is_pinnable = not holds_dataclass(content)
        self.counter.drew(stream, stream.size_of(content), torch.is_grad_enabled())
        return content

    def wrapper_begins(self, wrapper: Any) -> None:
        self.wrappers.add(wrapper)
        if torch.is_grad_enabled():
            self.enter(FORWARD)
            self.update.will_sync = wrapper.require_backward_grad_sync

    def forward_begins(self, model: nn.Module) -> None:
        if torch.is_grad_enabled():
            if self.phase != SYNC:
                self.enter(FORWARD)
        elif not model.training and self.phase != FORWARD:
            if self.counter.saw_evaluation():
                self._validating()
            else:
                self.enter(FORWARD)

    def backward_begins(self, loss: Any) -> None:
        self.counter.saw_backward()
        update = self.update
        update.backwards += 1
        if self.lead is None:
            update.first_loss = loss
        update.synced_backwards += update.will_sync
        if isinstance(loss, torch.Tensor) and loss.numel() == 1 and not self.scales_loss:
            same_place = update.loss is not None and update.loss.device == loss.device
            loss = loss.detach().reshape(())
            update.loss = update.loss + loss if same_place else loss
        # A model that is not called as a module shows no start of its forward pass.
        if self.phase in (OTHER, TRANSFER, OPTIMIZER):
            self.phase = FORWARD

    def optimizer_begins(self) -> None:
        self.enter(OPTIMIZER)
        # A closure runs forward and backward inside the optimizer's step.
        self.resting_phase = OPTIMIZER

    def optimizer_ends(self, optimizer: Any) -> None:
        self.enter(OTHER)
        self.resting_phase = OTHER
        first_step_ended()
        if self.lead is None or self.lead() is None or self._steps_without_lead >= _HAND_OVER_AFTER:
            self.lead, self.update.adversarial = weakref.ref(optimizer), False
        if optimizer is not self.lead():
            self.update.adversarial |= self.update.backwards > 0
            self._steps_without_lead += self.update.backwards > self._backwards_seen
            self._backwards_seen = self.update.backwards
            return
        self._steps_without_lead = self._backwards_seen = 0
        update = self.update
        update.samples, batches = self.counter.take()
        update.passes = min(batches, update.backwards)
        if self.counter.training and not update.passes:
            # A second update from one batch belongs to the next step.
            self._idle_updates += 1
            limit = _REUSE_AFTER if self.counter.training.is_over else _REUSE_AFTER_WHILE_OPEN
            if self._idle_updates < limit:
                return
            update.samples, update.passes = self._last
        else:
            self._idle_updates, self._last = 0, (update.samples, update.passes)
        self.update = Update()
        self._on_step(update)

    def end_step(self, facts: Facts, update: Update) -> None:
        self.clock.end_step(facts, None if self.scales_loss else update.loss)


def trained_models(optimizer: Any) -> list[nn.Module]:
    """The outermost modules that hold the optimizer's parameters.

    Found once by a walk of the heap: a global forward hook would slow every layer of every step.
    """
    own = {id(p) for group in optimizer.param_groups for p in group["params"]}
    modules = [o for o in gc.get_objects() if nn.Module in type(o).__mro__]
    modules = [module for module in modules if torch_internals.children_of(module) is not None]
    inner = {id(child) for m in modules for child in torch_internals.children_of(m).values()}
    outer = (module for module in modules if id(module) not in inner)
    # Scripts put the model itself into eval mode, and validate without its wrapper.
    outer = (m.module if isinstance(m, DistributedDataParallel) else m for m in outer)
    return [module for module in outer if any(id(p) in own for p in module.parameters())]
