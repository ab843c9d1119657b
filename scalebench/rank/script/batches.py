"""Follows the batches that a script's loaders give it: which are trained on, and in which epoch."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import IterableDataset

from scalebench.rank.counting.calls import Shape, arrays_in
from scalebench.rank.counting.settling import LOOKAHEAD
from scalebench.rank.counting.tallies import Batches, Drawn
from scalebench.rank.nested_tensors import guess_samples

# Batches of varying length would add shapes for ever.
_REMEMBERED_SHAPES = 4096
# With no backward pass, every loader that was read would be kept alive, with its workers.
_MOST_CANDIDATES = 16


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
    excerpt: Any = None
    """The shape of its first batch's main tensor, and some of its values."""
    looks: "_Looks | None" = None
    """Shared by all the passes over its loader."""
    is_pinnable: bool = True
    iterator: Callable[[], Any] = lambda: None
    """A weak reference: a strong one would keep the workers alive."""
    is_generated: bool = False
    """Whether the script gets its batches from a generator in a subclass's `__iter__`."""
    exhausted: bool = False
    threaded: bool = False
    """Whether another thread reads it, which may be any number of batches ahead."""

    def size_of(self, batch: Any) -> int:
        """0 if the loader does not batch, so that an item may be one sample or many."""
        if self.asked:
            asked = self.asked.popleft()
            is_rebatched = self.is_generated and guess_samples(batch, asked) != asked
            return 0 if is_rebatched else asked
        full = self.loader.batch_size
        is_batched_stream = full and isinstance(self.loader.dataset, IterableDataset)
        return guess_samples(batch, full) if is_batched_stream else 0

    @property
    def is_over(self) -> bool:
        return self.exhausted or not (self.is_generated or self.iterator() is not None)


class _Looks:
    """The sizes and shapes that one loader's batches have had."""

    def __init__(self) -> None:
        self.sizes: set[int] = set()
        self.shapes: set[Shape] = set()
        self.sample_shapes: set[Shape] = set()

    def add(self, size: int, content: Any) -> None:
        if len(self.shapes) > _REMEMBERED_SHAPES:
            self.shapes, self.sample_shapes = set(), set()
        shapes = [tuple(tensor.shape) for tensor in arrays_in(content)]
        self.shapes.update(shapes)
        if size:
            self.sizes.add(size)
            self.sample_shapes.update(shape[1:] for shape in shapes if shape[0] == size)
        else:
            self.sample_shapes.update(shapes)


class BatchCounter:
    """A batch is a training batch once a backward pass follows it."""

    def __init__(self) -> None:
        self.training: Stream | None = None
        self.epoch = 0
        self.on_epoch: Callable[[], None] = lambda: None
        self.latest_size = 0
        """Of the batch that was trained on last."""
        self._samples = self._batches = self._beside = 0
        self._candidates: list[Stream] = []
        self._looks: weakref.WeakKeyDictionary[Any, _Looks] = weakref.WeakKeyDictionary()

    def has_training_loader(self, stream: Stream) -> bool:
        return self.training is not None and stream.loader is self.training.loader

    def is_validation(self, stream: Stream, grad_enabled: bool, in_eval_mode: bool) -> bool:
        if self.training is None or stream is self.training:
            return False
        if stream.evaluated or not grad_enabled:
            return True
        if stream.loader.dataset is self.training.loader.dataset:
            return False
        return in_eval_mode or (len(stream.unused) > LOOKAHEAD and not stream.threaded)

    def drew(self, stream: Stream, content: Any, grad_enabled: bool, is_routine: bool) -> None:
        """In a routine, a batch of the usual size is taken to look as the others did."""
        stream.last_size = size = stream.size_of(content)
        stream.unused.append(size)
        # Prefetching wrappers may read the training loader without gradients too.
        stream.evaluated |= not grad_enabled and not self.has_training_loader(stream)
        is_usual = is_routine and stream.looks and size == self.latest_size
        if not (stream.evaluated or is_usual):
            stream.looks = stream.looks or self._looks.setdefault(stream.loader, _Looks())
            stream.looks.add(size, content)
        if stream not in self._candidates[-1:]:
            self._candidates.append(stream)
            del self._candidates[:-_MOST_CANDIDATES]

    def ended(self, stream: Stream) -> None:
        stream.exhausted = True
        # A whole pass went by with no backward pass.
        unlike_training = not self.has_training_loader(stream) or len(stream.unused) > LOOKAHEAD
        stream.evaluated |= stream is not self.training and unlike_training and not stream.threaded

    def saw_evaluation(self) -> bool:
        """Whether a forward pass in eval mode is validation, and not a part of a training step."""
        latest = self._candidates[-1] if self._candidates else None
        if latest and self.has_training_loader(latest) and len(latest.unused) <= LOOKAHEAD:
            return False
        if latest and latest is not self.training:
            latest.evaluated = True
        return True

    def saw_backward(self) -> None:
        if self._candidates == [self.training]:
            self._candidates.clear()
            self._use(1)
            return
        fresh = [stream for stream in self._candidates if not stream.evaluated]
        self._candidates, current = [], self.training
        if fresh and fresh[-1] is not current:
            # A loop that breaks out of its epoch has drawn a batch that it never uses.
            abandoned = current and not current.exhausted and self.has_training_loader(fresh[-1])
            if current is None or not current.unused or abandoned:
                self.training = fresh[-1]
                self.epoch += 1
                self.on_epoch()
        if self.training in fresh:
            for stream in fresh:
                if stream.unused and not self.has_training_loader(stream):
                    self._beside += stream.unused.popleft()
        self._use(1)

    def _use(self, batches: int) -> None:
        while batches > 0 and self.training and self.training.unused:
            self.latest_size = self.training.unused.popleft()
            self._samples += self.latest_size
            self._batches += 1
            batches -= 1

    def looks(self) -> Batches:
        looks = self.training.looks if self.training else None
        return Batches(looks.sizes, looks.shapes, looks.sample_shapes) if looks else Batches()

    def take_if(self, usual: Drawn) -> bool:
        """Takes what was drawn for the update that has just ended, if it is just that."""
        is_usual = (self._samples, self._batches, self._beside, False) == usual
        if not is_usual or (self.training and len(self.training.unused) > LOOKAHEAD):
            return False
        self._samples = self._batches = self._beside = 0
        return True

    def take(self, are_whole: bool) -> Drawn:
        """What was drawn for the update that has just ended."""
        if self.training and not are_whole:
            self._use(len(self.training.unused))
        elif self.training and self.training.unused and not self.training.threaded:
            # Several batches may have gone into one backward pass.
            self._use(len(self.training.unused) - LOOKAHEAD)
        taken = Drawn(self._samples, self._batches, self._beside)
        self._samples = self._batches = self._beside = 0
        return taken
