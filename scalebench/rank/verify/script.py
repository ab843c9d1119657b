"""Verifies a script by watching its N ranks as they train."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import IterableDataset

from scalebench.rank import torch_internals
from scalebench.rank.counting.evidence import settled
from scalebench.rank.loaders import length_of
from scalebench.rank.runtime import Rank
from scalebench.rank.script import inspection
from scalebench.rank.script.batches import Stream
from scalebench.rank.trained import parameters_of, trained_models
from scalebench.rank.verify import replicas
from scalebench.rank.verify.data import DataWatch, ReadAhead
from scalebench.rank.verify.evaluation import EvaluationWatch
from scalebench.rank.verify.follower import Follower
from scalebench.rank.verify.noise import WATCHED_UPDATES, NoiseWatch
from scalebench.rank.verify.operators import Operators
from scalebench.rank.verify.state import StateWatch
from scalebench.records import Evaluated, Finished, RanOut


class Verifier(Follower):
    def __init__(self, rank: Rank) -> None:
        super().__init__(rank)
        self._watch, self._operators = DataWatch(rank.out), Operators()
        self._evaluation = EvaluationWatch(self._operators)
        self._noise: NoiseWatch | None = None
        self._state: StateWatch | None = None
        self.observer.counter.on_epoch = self._on_epoch
        self.observer.before_backward = self._before_backward
        self.observer.around_draw = self._draw
        self._parameters: list[tuple[str, torch.Tensor]] = []
        self._optimized: list[int] = []
        self._are_weights_due = self._may_be_uneven = False
        self._drawn: weakref.WeakKeyDictionary[Stream, int] = weakref.WeakKeyDictionary()
        self._evaluated: set[int] = set()

    def _on_epoch(self) -> None:
        stream = self.observer.counter.training
        assert stream
        if self.observer.counter.epoch <= 2:
            self._watch.record_pass(stream.loader, stream.iterator())

    def _draw(self, stream: Stream, read: Callable[[], Any]) -> Any:
        if stream.threaded:
            return read()
        if self.observer.counter.has_training_loader(stream):
            self._end_evaluation()
        with self._noise.reading() if self._noise else contextlib.nullcontext():
            try:
                batches = [read()]
            except StopIteration:
                batches = []
        drawn = self._drawn[stream] = self._drawn.get(stream, 0) + len(batches)
        if self._may_be_uneven and stream is self.observer.counter.training:
            # The ranks that have more would hang, so the epoch ends for all with the shortest.
            (have_more,) = self._rank.group.gather(bool(batches))
            if not all(have_more):
                self._rank.out.write(RanOut(drawn, has_more=bool(batches)))
                raise StopIteration
        if not batches:
            raise StopIteration
        self._watch_evaluation(stream, drawn)
        return batches[0]

    def _watch_evaluation(self, stream: Stream, drawn: int) -> None:
        ahead, loader = torch_internals.indices_of(stream.iterator()), stream.loader
        is_last = isinstance(ahead, ReadAhead) and drawn == ahead.batches
        if not is_last or id(loader.dataset) in self._evaluated:
            return
        is_validation = self.observer.is_validation(stream) or stream.evaluated
        if not (is_validation and hasattr(loader.dataset, "__len__")):
            return
        self._end_evaluation()
        self._evaluated.add(id(loader.dataset))
        seen = Evaluated(ahead.indices, len(loader.dataset), self._watch.made_at(loader))
        if len(seen.indices) < seen.length < len(seen.indices) * self._rank.trial.devices:
            self._evaluation.begin(seen, ahead.last_batch)
        else:
            self._rank.out.write(seen)

    def _end_evaluation(self) -> None:
        if seen := self._evaluation.end():
            self._rank.out.write(seen)

    def _update_ended(self) -> None:
        observer = self.observer
        if self._noise:
            self._rank.out.write(self._noise.update_ended(observer.counter.latest_size))
        if self._updates == 1:
            self._state = StateWatch(self._operators)
            self._noise = NoiseWatch(self._operators, self._device)
            stream = observer.counter.training
            is_plain = stream is not None and not stream.threaded
            is_map = stream is not None and not isinstance(stream.loader.dataset, IterableDataset)
            length = length_of(stream.loader) if stream and is_map else None
            plain, lengths = self._rank.group.gather(is_plain, length)
            self._may_be_uneven = all(plain) and (None in lengths or len(set(lengths)) > 1)
        elif self._updates > WATCHED_UPDATES:
            self._end_noise()
        if self._course.is_due(self._updates):
            # Now, as the script may take its process group with it when it ends.
            self._seen = inspection.layout_evidence(observer, None)
            self._follow_parameters()
            self._are_weights_due = True

    def _end_noise(self) -> None:
        if self._noise:
            self._noise.close()
            self._noise = None

    def _end_state(self, loss: Any) -> None:
        if self._state:
            self._rank.out.write(self._state.end(loss))
            self._state = None

    def _before_backward(self, loss: Any) -> None:
        """The weights are those that this update computes with.

        As the optimizer's step ends, a sharded optimizer has yet to send out its share of them.
        """
        self._end_evaluation()
        self._end_state(loss)
        if self._are_weights_due:
            self._are_weights_due = False
            self._record_weights()

    def _record_weights(self) -> None:
        self._rank.out.write(replicas.weights(self._parameters, self._updates, self._stepped_at))

    def _follow_parameters(self) -> None:
        """A script may give its optimizer more parameters as it goes."""
        optimized = [id(each) for each in parameters_of(self.observer.lead())]
        (changes,) = self._rank.group.gather(optimized != self._optimized)
        if any(changes):
            self._optimized, self._parameters = optimized, self._find_parameters()

    def _find_parameters(self) -> list[tuple[str, torch.Tensor]]:
        """The model's parameters that any rank updates, by names that all ranks share."""
        optimizer = self.observer.lead()
        optimized = parameters_of(optimizer)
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
        self._end_evaluation()
        self._end_noise()
        self._end_state(None)
        finished = super().finish()
        if self._updates == 1:
            # Later weights may be a checkpoint that one rank has loaded after training.
            self._record_weights()
        self._rank.out.write(settled(self._rank, self.observer.tallies, None, self._seen))
        if stream := self.observer.counter.training:
            if self.observer.counter.epoch == 1:
                self._watch.record_later_epoch(stream.loader)
            # A dataset whose keys are not numbers cannot be probed, and its indices must do.
            with contextlib.suppress(LookupError, TypeError):
                self._watch.record_contents(stream.loader)
        return finished
