"""All that changes a script's course: replaying batches, withholding gradients, stopping it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from scalebench.rank.emulation.readers import OtherReaders
from scalebench.rank.feed import Batch
from scalebench.rank.loaders import queued_batches
from scalebench.rank.nested_tensors import map_tensors
from scalebench.rank.script.batches import Stream
from scalebench.rank.script.observer import Observer
from scalebench.rank.torch_internals import PrefetchPause


class StopScript(BaseException):
    """Unwinds the script, so that its `finally` blocks run. `except Exception` lets it pass."""


class ControllingObserver(Observer):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.cut: Stream | None = None
        """A pass that the script is to be told has ended."""
        self.replay: Iterator[Batch] | None = None
        self.keeps_batches = False
        self.batches: list[Batch] = []
        self.other_readers: OtherReaders | None = None
        self._pause: PrefetchPause | None = None
        self._local_gradients = False

    def pause_prefetching(self) -> None:
        stream = self.counter.training
        if stream and stream.loader.num_workers:
            self._pause = PrefetchPause(stream.iterator, queued_batches(stream.loader))
            if self.other_readers:
                self.other_readers.pause_prefetching()

    def draw(self, stream: Stream, read: Callable[[], Any]) -> Any:
        if stream is self.cut:
            raise StopIteration
        if self._pause and self._pause.resume_if_empty():
            self._pause = None
        others = self.other_readers
        if others and (stream is self.counter.training or stream.loader is others.loader):
            read = partial(others.beside, read)
        if not (self.replay or self.keeps_batches) or self.is_validation(stream):
            return super().draw(stream, read)
        # Replay never ends, so a pass that might be validation gets one batch of it at most.
        is_fresh = self.counter.has_training_loader(stream) and not stream.unused
        if self.replay and (stream is self.counter.training or is_fresh):
            read = partial(_replayed, self.replay, stream)
        content = super().draw(stream, read)
        if self.keeps_batches:
            # Containers of its own, as the script may pop from the ones that it is given.
            kept = map_tensors(torch.Tensor.detach, content)
            self.batches.append(Batch(kept, stream.last_size, 0))
        return content

    def keep_gradients_local(self, local: bool) -> None:
        self._local_gradients = local
        for wrapper in self.wrappers:
            wrapper.require_backward_grad_sync = not local

    def wrapper_begins(self, wrapper: Any) -> None:
        # In every forward pass, as a script may set it too.
        if self._local_gradients:
            wrapper.require_backward_grad_sync = False
        super().wrapper_begins(wrapper)


def _replayed(replay: Iterator[Batch], stream: Stream) -> Any:
    batch = next(replay)
    stream.asked.appendleft(batch.samples)
    return map_tensors(torch.Tensor.detach, batch.content)
