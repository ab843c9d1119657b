"""Leads a script along verify's course. It is all that runs on one device."""

import json
import time
from collections.abc import Callable
from typing import Any

from scalebench.errors import UsageError
from scalebench.rank.clock import Facts, HostClock
from scalebench.rank.loaders import length_of
from scalebench.rank.runtime import Rank
from scalebench.rank.script import inspection
from scalebench.rank.script.batches import Stream
from scalebench.rank.script.controls import ControllingObserver, StopScript
from scalebench.rank.script.observer import Update
from scalebench.rank.trained import parameters_of
from scalebench.rank.verify import replicas
from scalebench.rank.verify.course import Course, Followed
from scalebench.rank.verify.data import handover
from scalebench.rank.verify.rates import RateWatch
from scalebench.records import Finished
from scalebench.text.stack_frames import users_line

_FOLLOWED = "followed.json"


class _Observer(ControllingObserver):
    before_backward: Callable[[Any], None]
    around_draw: Callable[[Stream, Callable[[], Any]], Any]
    backward_at: str | None = None

    def backward_begins(self, loss: Any) -> None:
        self.before_backward(loss)
        self.backward_at = self.backward_at or users_line()
        super().backward_begins(loss)

    def draw(self, stream: Stream, read: Callable[[], Any]) -> Any:
        return super().draw(stream, lambda: self.around_draw(stream, read))


class Follower:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self.observer = _Observer(HostClock(rank.out.write), self._on_step, rank.alive)
        self.observer.before_backward = lambda loss: None
        self.observer.around_draw = lambda stream, read: read()
        self._like = None
        if rank.trial.task == "alone":
            self._like = Followed(*json.loads((handover(rank) / _FOLLOWED).read_text()))
        self._course = Course(rank.request.steps, self._like)
        self._rates = RateWatch()
        self._updates = self._global_batch = 0
        self._began_s = 0.0
        self._stepped_at: str | None = None
        self._was_stopped = False

    def _on_step(self, update: Update) -> None:
        observer = self.observer
        self._updates += 1
        if self._updates == 1:
            self._began_s = time.monotonic()
            self._device = inspection.device_in_use(self._rank, observer.lead()).where
            self._rank.out.write(inspection.describe(observer, update))
            self._global_batch = sum(self._rank.group.gather(update.samples)[0])
        observer.end_step(Facts("between", observer.counter.epoch, update.samples, 0, 0.0), update)
        self._stepped_at = users_line()
        self._rates.update_ended(observer.lead())
        if self._like and self._like.global_batch != self._global_batch:
            raise StopScript
        if self._updates == 1 and self._rank.index == 0:
            parameters = parameters_of(observer.lead())
            self._rank.out.write(replicas.slope(parameters, observer.backward_at))
        self._update_ended()
        if self._course.is_due(self._updates):
            self._steer()

    def _update_ended(self) -> None:
        return

    def _steer(self) -> None:
        stream = self.observer.counter.training
        # Another thread may be any number of batches ahead, so its reading is cut only once.
        own = 0 if stream is None else 2 if stream.threaded else None
        elapsed_s, epochs, limits = self._rank.group.gather(
            time.monotonic() - self._began_s, self.observer.counter.epoch, own
        )
        limit = min((each for each in limits if each is not None), default=None)
        order = self._course.after(self._updates, max(epochs), max(elapsed_s), limit)
        if order == "stop":
            self._was_stopped = True
            raise StopScript
        if order == "cut":
            self.observer.cut = stream

    def finish(self) -> Finished:
        if not self._updates:
            raise UsageError(*inspection.NO_STEP)
        if self._rank.index == 0:
            stream = self.observer.counter.training
            batches = length_of(stream.loader) if stream else None
            # A script whose epochs were cut has not reached the end of its schedule.
            would_go_on = self._was_stopped or self.observer.cut is not None
            self._rank.out.write(
                self._rates.record(self._global_batch, batches, self._stepped_at, would_go_on)
            )
            followed = self._global_batch, self._course.uncut or self._updates, self._updates
            (handover(self._rank) / _FOLLOWED).write_text(json.dumps(followed))
        return Finished(steps=self.observer.clock.recorded)
