"""Verifies a script by watching the start of two epochs, each of them cut short."""

import contextlib

from scalebench.errors import UsageError
from scalebench.rank.clock import Facts, HostClock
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


class Verifier:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._watch = DataWatch(rank.out)
        clock = HostClock(rank.out.write)
        self.observer = ControllingObserver(clock, self._on_step, rank.alive)
        self.observer.counter.on_epoch = self._on_epoch
        self._updates = 0
        self._names: dict[int, str] = {}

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
        observer.end_step(Facts("between", observer.counter.epoch, update.samples, 0, 0.0), update)
        if self._updates == 1 or self._updates >= UPDATES_PER_EPOCH or observer.counter.epoch > 1:
            self._record_weights()
        stream = observer.counter.training
        if self._updates < UPDATES_PER_EPOCH:
            return
        if stream is None or observer.counter.epoch > 1 or self._updates >= _MOST_UPDATES:
            raise StopScript
        observer.cut = stream

    def _record_weights(self) -> None:
        optimizer = self.observer.lead()
        if self._updates == 1:
            models = trained_models(optimizer)
            self._names = {id(p): name for m in models for name, p in m.named_parameters()}
        own = inspection.parameters_of(optimizer)
        named = [(self._names.get(id(p), f"parameter {n}"), p) for n, p in enumerate(own)]
        self._rank.out.write(replicas.weights(named, self._updates, users_line()))

    def finish(self) -> Finished:
        if not self._updates:
            raise UsageError(*inspection.NO_STEP)
        if stream := self.observer.counter.training:
            # A dataset whose keys are not numbers cannot be probed, and its indices must do.
            with contextlib.suppress(LookupError, TypeError):
                self._watch.record_contents(stream.loader)
        return Finished(steps=self.observer.clock.recorded)
