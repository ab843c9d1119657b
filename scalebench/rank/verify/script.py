"""Verifies a script by watching the start of two epochs, each of them cut short."""

import contextlib

from scalebench.errors import UsageError
from scalebench.rank.clock import Facts, HostClock
from scalebench.rank.job import BareJob
from scalebench.rank.script import inspection
from scalebench.rank.script.director import Measured
from scalebench.rank.script.observer import Observer, Update, trained_models
from scalebench.rank.verify import replicas
from scalebench.rank.verify.data import DataWatch
from scalebench.records import Alive, Finished
from scalebench.text.stack_frames import users_line

UPDATES_PER_EPOCH = 4
_MOST_UPDATES = 3 * UPDATES_PER_EPOCH


class Verifier:
    def __init__(self, job: BareJob) -> None:
        self._job = job
        self._watch = DataWatch(job.out)
        clock = HostClock(job.out.write)
        self.observer = Observer(clock, self._on_step, lambda: job.out.write(Alive()))
        self.observer.ledger.on_epoch = self._on_epoch
        self._updates = 0
        self._names: dict[int, str] = {}

    def _on_epoch(self) -> None:
        stream = self.observer.ledger.training
        assert stream
        self._watch.record_pass(stream.loader, stream.iterator())

    def _on_step(self, update: Update) -> None:
        observer, out = self.observer, self._job.out
        self._updates += 1
        if self._updates == 1:
            inspection.device_in_use(self._job, observer.lead())
            out.write(inspection.describe(observer, update))
        observer.end_step(Facts("between", observer.ledger.epoch, update.samples, 0, 0.0), update)
        if self._updates == 1 or self._updates >= UPDATES_PER_EPOCH or observer.ledger.epoch > 1:
            self._record_weights()
        stream = observer.ledger.training
        if self._updates < UPDATES_PER_EPOCH:
            return
        if stream is None or observer.ledger.epoch > 1 or self._updates >= _MOST_UPDATES:
            raise Measured
        stream.cut = True

    def _record_weights(self) -> None:
        optimizer = self.observer.lead()
        if self._updates == 1:
            models = trained_models(optimizer)
            self._names = {id(p): name for m in models for name, p in m.named_parameters()}
        own = inspection.parameters_of(optimizer)
        named = [(self._names.get(id(p), f"parameter {n}"), p) for n, p in enumerate(own)]
        self._job.out.write(replicas.weights(named, self._updates, users_line()))

    def finish(self) -> Finished:
        if not self._updates:
            raise UsageError(*inspection.NO_STEP)
        if stream := self.observer.ledger.training:
            # A dataset whose keys are not numbers cannot be probed, and its indices must do.
            with contextlib.suppress(LookupError, TypeError):
                self._watch.record_contents(stream.loader)
        return Finished(steps=self.observer.clock.recorded)
