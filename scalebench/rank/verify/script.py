"""Verifies a script by watching the start of two epochs, each of them cut short."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from scalebench.errors import UsageError
from scalebench.rank.clock import Facts, HostClock
from scalebench.rank.counting.evidence import settled
from scalebench.rank.runtime import Rank
from scalebench.rank.script import inspection
from scalebench.rank.script.controls import ControllingObserver, StopScript
from scalebench.rank.script.observer import Update, trained_models
from scalebench.rank.verify import replicas
from scalebench.rank.verify.data import DataWatch
from scalebench.records import Finished
from scalebench.text.stack_frames import users_line

UPDATES_PER_EPOCH = 4
_MOST_UPDATES = 3 * UPDATES_PER_EPOCH


class _Observer(ControllingObserver):
    before_backward: Callable[[], None]

    def backward_begins(self, loss: Any) -> None:
        self.before_backward()
        super().backward_begins(loss)


class Verifier:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._watch = DataWatch(rank.out)
        self.observer = _Observer(HostClock(rank.out.write), self._on_step, rank.alive)
        self.observer.counter.on_epoch = self._on_epoch
        self.observer.before_backward = self._record_weights
        self._updates = 0
        self._parameters: list[tuple[str, torch.Tensor]] = []
        self._are_weights_due = False
        self._stepped_at: str | None = None

    def _on_epoch(self) -> None:
        stream = self.observer.counter.training
        assert stream
        self._watch.record_pass(stream.loader, stream.iterator())

    def _on_step(self, update: Update) -> None:
        observer, out = self.observer, self._rank.out
        self._updates += 1
        if self._updates == 1:
            inspection.device_in_use(self._rank, observer.lead())
            out.write(inspection.describe(observer, update))
            self._parameters = self._find_parameters()
        observer.end_step(Facts("between", observer.counter.epoch, update.samples, 0, 0.0), update)
        # Now, as the script may take its process group with it when it ends.
        self._seen = inspection.layout_evidence(observer, None)
        self._stepped_at = users_line()
        is_late = self._updates >= UPDATES_PER_EPOCH
        self._are_weights_due = self._updates == 1 or is_late or observer.counter.epoch > 1
        stream = observer.counter.training
        has_seen_all = stream is None or observer.counter.epoch > 1
        if self._updates >= _MOST_UPDATES or (has_seen_all and self._updates > UPDATES_PER_EPOCH):
            self._are_weights_due = False
            raise StopScript
        if is_late:
            observer.cut = stream

    def _record_weights(self) -> None:
        """Those that the next update computes with.

        As the optimizer's step ends, a sharded optimizer has yet to send out its share of them.
        """
        if self._are_weights_due:
            self._are_weights_due = False
            self._rank.out.write(
                replicas.weights(self._parameters, self._updates, self._stepped_at)
            )

    def _find_parameters(self) -> list[tuple[str, torch.Tensor]]:
        """The model's parameters that any rank updates, by names that all ranks share."""
        optimizer = self.observer.lead()
        optimized = inspection.parameters_of(optimizer)
        own = {id(parameter) for parameter in optimized}
        # In the order of their calls. An optimizer of master copies is in no model at all.
        called = self.observer.forwards.trained_modules()
        models = called or trained_models(optimizer)
        named: dict[int, tuple[str, torch.Tensor]] = {}
        for number, model in enumerate(models, 1):
            for name, parameter in model.named_parameters(f"model {number}" if number > 1 else ""):
                named.setdefault(id(parameter), (name.removeprefix("module."), parameter))
        (by_rank,) = self._rank.group.gather([named[key][0] for key in own & named.keys()])
        if updated := {name for names in by_rank for name in names}:
            others = [(f"parameter {n}", p) for n, p in enumerate(optimized) if id(p) not in named]
            return [pair for pair in named.values() if pair[0] in updated] + others
        trained = [pair for pair in named.values() if pair[1].requires_grad]
        return trained or [(f"parameter {n}", p) for n, p in enumerate(optimized)]

    def finish(self) -> Finished:
        if not self._updates:
            raise UsageError(*inspection.NO_STEP)
        self._record_weights()
        self._rank.out.write(settled(self._rank, self.observer.tallies, None, self._seen))
        if stream := self.observer.counter.training:
            if self.observer.counter.epoch == 1:
                self._watch.record_later_epoch(stream.loader)
            # A dataset whose keys are not numbers cannot be probed, and its indices must do.
            with contextlib.suppress(LookupError, TypeError):
                self._watch.record_contents(stream.loader)
        return Finished(steps=self.observer.clock.recorded)
