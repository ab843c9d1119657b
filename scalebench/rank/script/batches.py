"""Counts the samples that a script trains on, from the batches that its loaders give it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from scalebench.rank.nested_tensors import guess_samples

# Frameworks fetch this many batches ahead at most. More than that have been used.
_LOOKAHEAD = 2


@dataclass(eq=False)
class Stream:
    """One pass over one DataLoader."""

    loader: Any
    asked: deque[int] = field(default_factory=deque)
    """The sizes of the batches that the loader has asked its dataset for."""
    unused: deque[int] = field(default_factory=deque)
    """The sizes of the batches that the script has been given and has not trained on."""
    evaluated: bool = False
    last_size: int = 0
    inputs: tuple[str, ...] | None = None
    """The types and shapes in its first batch."""
    is_pinnable: bool = True
    iterator: Any = None
    """A weak reference: a strong one would keep the workers alive."""

    exhausted: bool = False
    threaded: bool = False
    """Whether another thread reads it, which may be any number of batches ahead."""

    def size_of(self, batch: Any) -> int:
        """0 if it cannot be told."""
        return self.asked.popleft() if self.asked else guess_samples(batch, self.loader.batch_size)

    @property
    def is_over(self) -> bool:
        return self.exhausted or self.iterator() is None


class BatchCounter:
    """A batch is a training batch once a backward pass follows it."""

    def __init__(self) -> None:
        self.training: Stream | None = None
        self.epoch = 0
        self.on_epoch: Callable[[], None] = lambda: None
        self.samples = self.batches = 0
        """Since the last step."""
        self.counted = False
        """Whether the training batches have a size that can be told."""
        self._candidates: list[Stream] = []

    def has_training_loader(self, stream: Stream) -> bool:
        return self.training is not None and stream.loader is self.training.loader

    def is_validation(self, stream: Stream, grad_enabled: bool, in_eval_mode: bool) -> bool:
        if self.training is None or stream is self.training:
            return False
        if stream.evaluated or not grad_enabled:
            return True
        if stream.loader.dataset is self.training.loader.dataset:
            return False
        return in_eval_mode or (len(stream.unused) > _LOOKAHEAD and not stream.threaded)

    def drew(self, stream: Stream, size: int, grad_enabled: bool) -> None:
        stream.last_size = size
        stream.unused.append(size)
        # Prefetching wrappers may read the training loader without gradients too.
        stream.evaluated |= not grad_enabled and not self.has_training_loader(stream)
        if stream not in self._candidates[-1:]:
            self._candidates.append(stream)

    def ended(self, stream: Stream) -> None:
        stream.exhausted = True
        # A whole pass went by with no backward pass.
        unlike_training = not self.has_training_loader(stream) or len(stream.unused) > _LOOKAHEAD
        stream.evaluated |= stream is not self.training and unlike_training and not stream.threaded

    def saw_evaluation(self) -> bool:
        """Whether a forward pass in eval mode is validation, and not a part of a training step."""
        latest = self._candidates[-1] if self._candidates else None
        if latest and self.has_training_loader(latest) and len(latest.unused) <= _LOOKAHEAD:
            return False
        if latest and latest is not self.training:
            latest.evaluated = True
        return True

    def saw_backward(self) -> None:
        fresh = [stream for stream in self._candidates if not stream.evaluated]
        self._candidates, current = [], self.training
        if fresh and fresh[-1] is not current:
            # A loop that breaks out of its epoch has drawn a batch that it never uses.
            abandoned = current and not current.exhausted and self.has_training_loader(fresh[-1])
            if current is None or not current.unused or abandoned:
                self.training = fresh[-1]
                self.epoch += 1
                self.on_epoch()
        self._use(1)

    def _use(self, batches: int) -> None:
        while batches > 0 and self.training and self.training.unused:
            self.samples += self.training.unused.popleft()
            self.counted = self.counted or self.samples > 0
            self.batches += 1
            batches -= 1

    def take(self) -> tuple[int, int]:
        """The samples and the batches of the update that has just ended."""
        if self.training and not self.training.threaded:
            # Several batches may have gone into one backward pass.
            self._use(len(self.training.unused) - _LOOKAHEAD)
        taken = self.samples, self.batches
        self.samples = self.batches = 0
        return taken
