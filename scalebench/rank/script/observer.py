"""Turns what the hooks see into steps: which phase the script is in, and when an update ends.

It only records. What changes a script's course is in controls.py.
"""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from scalebench.protection.inside import first_step_ended
from scalebench.rank import fingerprint, places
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
from scalebench.rank.counting.calls import Call, excerpt_of, main_input
from scalebench.rank.counting.evidence import Traffic
from scalebench.rank.counting.forwards import ForwardWatch
from scalebench.rank.counting.tallies import Drawn, Tally, leading, tally_of
from scalebench.rank.nested_tensors import holds_dataclass
from scalebench.rank.script.batches import BatchCounter, Stream
from scalebench.rank.trained import trained_models
from scalebench.records import INPUT_STEPS

_ALIVE_EVERY_S = 0.5
# After this many updates with no new batch, the script is taken to train on its last one again.
_REUSE_AFTER = 3
# It takes more while the loader is still open, as a critic may be updated many times per batch.
_REUSE_AFTER_WHILE_OPEN = 64
# Another optimizer leads once it has trained this often without the first.
_HAND_OVER_AFTER = 16
# How often to look for the model again after a step that called none of the known modules.
_MOST_SEARCHES = 3
# So many like updates in a row are a routine.
_ROUTINE_AFTER = 3
_NO_TALLY = Tally()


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
        self.calls: list[Call] = []
        self.inputs: tuple[str, ...] | None = None
        """The types and shapes that its last forward pass was fed, in the first steps only."""
        self.tally = _NO_TALLY
        self.samples = self.passes = 0
        """Provisional: the count is settled from the tallies of all steps."""


class Observer:
    def __init__(
        self, clock: Clock, on_step: Callable[[Update], None], on_alive: Callable[[], None]
    ) -> None:
        self.clock = clock
        self._on_step, self._on_alive = on_step, on_alive
        self.forwards = ForwardWatch(self._call_begins)
        self.traffic = Traffic()
        self.tallies: list[Tally] = []
        self.steps = 0
        self.last_tally = _NO_TALLY
        self.fed: Call | None = None
        """An early call, with an excerpt of its input."""
        self.first_batch: Any = None
        """The `excerpt` of the first stream that was trained on."""
        self.has_synced = self.is_shared = False
        self.is_split = False
        """Whether DTensor splits the model's layers between ranks."""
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
        self._begun = self._trains_in_train_mode = False
        self._last = Drawn()
        self._may_read, self._searches = True, 0
        self._alike, self._last_counts = 0, (0, 0)
        self._idle_updates = self._steps_without_lead = self._backwards_seen = 0
        self._alive_s = 0.0
        self._thread = threading.get_ident()

    @property
    def active(self) -> bool:
        return self.forwards.active

    @active.setter
    def active(self, active: bool) -> None:
        self.forwards.active = active

    def is_in_own_thread(self) -> bool:
        """Only one thread's phases are timed."""
        return threading.get_ident() == self._thread

    def adopt_models(self) -> None:
        """After the first step, so that their calls are seen when they validate."""
        for model in trained_models(self.lead()):
            self.forwards.adopt(model)
            self.models.append(weakref.ref(model))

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
        if self.phase != VALIDATION:
            places.note("validation", "")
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
        if stream is not self.counter.training and self.is_validation(stream):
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
            if not self.steps and (main := main_input((content,), {})) is not None:
                stream.excerpt = tuple(main.shape), excerpt_of(main)
        self.counter.drew(stream, content, torch.is_grad_enabled(), bool(self.forwards.usual))
        return content

    def _call_begins(self, target: Any, is_trained: bool) -> None:
        if self._may_read and self.phase == OTHER and self.steps and not self.counter.training:
            # With no DataLoader, what precedes the forward pass is the reader's to answer for.
            self.phase = DATA
            self.enter(OTHER)
        self._may_read = False
        if is_trained and isinstance(target, nn.Module):
            self.forward_begins(target)

    def wrapper_begins(self, wrapper: Any) -> None:
        if not self.forwards.usual:
            self.wrappers.add(wrapper)
        if self.phase != FORWARD and self._is_training_pass(wrapper.module):
            self.enter(FORWARD)
        if torch.is_grad_enabled():
            self.update.will_sync = wrapper.require_backward_grad_sync

    def forward_begins(self, model: nn.Module) -> None:
        if self._is_training_pass(model):
            self._trains_in_train_mode |= model.training
            if self.phase != SYNC:
                self.enter(FORWARD)
            return
        training = self.counter.training
        is_between_batches = training and not (training.unused or self.update.backwards)
        if self.phase != FORWARD and (is_between_batches or not model.training):
            if self.counter.saw_evaluation():
                self._validating()
            else:
                self.enter(FORWARD)

    def _is_training_pass(self, model: nn.Module) -> bool:
        """Some scripts validate with gradients on, and some train in eval mode."""
        may_train = model.training or not self._trains_in_train_mode or self.update.backwards > 0
        return may_train and torch.is_grad_enabled()

    def backward_begins(self, loss: Any) -> None:
        self.counter.saw_backward()
        self.forwards.backward_begins()
        update = self.update
        update.backwards += 1
        if self.lead is None:
            update.first_loss = loss
        update.synced_backwards += update.will_sync
        self.has_synced |= update.will_sync
        if self.first_batch is None and self.counter.training:
            self.first_batch = self.counter.training.excerpt
        # To read a DTensor would take a collective.
        if type(loss) is torch.Tensor and loss.numel() == 1 and not self.scales_loss:
            if update.loss is not None and update.loss.device == loss.device:
                update.loss = update.loss + loss.detach()
            else:
                update.loss = loss.detach()
        # A model that is not called as a module shows no start of its forward pass.
        # And a pass in eval mode that is trained on was no validation.
        if self.phase in (OTHER, TRANSFER, OPTIMIZER, VALIDATION):
            self.phase = FORWARD

    def backward_ends(self) -> None:
        self.enter(self.resting_phase)
        self._may_read = True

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
        update, calls, usual = self.update, self.forwards.take(), self.forwards.usual
        if usual and calls and calls[0] is usual and self._is_routine(update, len(calls)):
            update.tally, (update.samples, update.passes) = self.last_tally, self._last_counts
            update.calls = calls
        elif not self._count(update, calls):
            return
        self.traffic.update_ended()
        self.update, self._may_read = Update(), True
        self._on_step(update)
        if self.counter.training is None:
            # Our own bookkeeping is not the reader's.
            self.enter(OTHER)

    def _is_routine(self, update: Update, calls: int) -> bool:
        """Whether an update with the usual call was like the last; if so, its batch is taken."""
        is_plain = calls == update.backwards == 1 and not (update.adversarial or update.calls)
        return is_plain and self.counter.take_if(self.last_tally.drawn)

    def _count(self, update: Update, calls: list[Call]) -> bool:
        """False if the update is no step of its own, and belongs to the next."""
        update.calls += calls
        looks, size = self.counter.looks(), self.counter.latest_size
        tally = tally_of(calls, looks, size)
        are_whole = not calls or tally.whole > 0
        drawn = self.counter.take(are_whole and bool(looks.sizes))
        if are_whole and self.counter.training and looks.sizes:
            if drawn.batches and update.backwards:
                self._idle_updates, self._last = 0, drawn
            elif self.counter.training.threaded and calls and not calls[0].is_repeat:
                # The thread may be whole passes ahead, so its batches cannot be told apart.
                drawn = self._last
            elif (reused := self._reused(self.counter.training)) is None:
                return False
            else:
                drawn = reused
        if len(update.calls) > len(calls):
            tally = tally_of(update.calls, looks, size)
        update.tally = tally = tally.with_update(update.backwards, update.adversarial, drawn)
        is_split = self.traffic.has_received or self.traffic.activation_peers or self.is_split
        update.samples = 0 if is_split else tally.provisional
        update.passes = min(drawn.batches, update.backwards) if are_whole else tally.passes
        self._last_counts = update.samples, update.passes
        self._follow_forwards(update)
        return True

    def _reused(self, stream: Stream) -> Drawn | None:
        """An update that drew no batch belongs to the next step, unless that goes on and on."""
        self._idle_updates += 1
        limit = _REUSE_AFTER if stream.is_over else _REUSE_AFTER_WHILE_OPEN
        if self._idle_updates < limit:
            return None
        updates = limit if self._idle_updates == limit else 1
        samples, batches = self._last.samples * updates, self._last.batches * updates
        return Drawn(samples, batches, is_guess=not stream.is_over)

    def _follow_forwards(self, update: Update) -> None:
        forwards, steps = self.forwards, self.steps + 1
        if forwards.keeps_inputs and (own := leading(update.calls)):
            update.inputs = own[-1].inputs
            if own[-1].excerpt is not None:
                self.fed = own[-1]
        forwards.keeps_inputs = steps < INPUT_STEPS
        # A pipeline's first step feeds its stages dummies, to learn their shapes.
        forwards.keeps_excerpts = steps < 2
        # Counting is most of what a step pays for its hooks, so a routine is counted only once.
        is_alike = update.tally == self.last_tally and len(update.calls) == update.backwards == 1
        self._alike = self._alike + 1 if is_alike else 0
        is_routine = self._alike >= _ROUTINE_AFTER and not forwards.keeps_inputs
        is_reached = is_routine and update.calls[0].backward is not None
        forwards.usual = update.calls[0] if is_reached else None
        if forwards.is_searching:
            forwards.end_search()
        elif not update.calls and self._searches < _MOST_SEARCHES:
            self._searches += 1
            forwards.search()

    def end_step(self, facts: Facts, update: Update) -> None:
        self.steps, self.last_tally = self.steps + 1, update.tally
        self.tallies.append(update.tally)
        self.clock.end_step(facts, None if self.scales_loss else update.loss)
