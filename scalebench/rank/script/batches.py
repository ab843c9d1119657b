"""Counts the samples that a script trains on, from the batches that its loaders give it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from scalebench.rank.nests import tensors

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
    iterator: Any = None
    """A weak reference: a strong one would keep the workers alive."""

    def size_of(self, batch: Any) -> int:
        """0 if it cannot be told."""
        if self.asked:
            return self.asked.popleft()
        shapes = [tensor.shape for tensor in tensors(batch) if tensor.dim()]
        # A stream's last batch may be short, and its first dimension need not be the samples.
        full = self.loader.batch_size
        if full and (not shapes or any(full in shape[:2] for shape in shapes)):
            return full
        return shapes[0][0] if shapes else 0


class Ledger:
    """A batch is a training batch once a backward pass follows it."""

    def __init__(self) -> None:
        self.training: Stream | None = None
        self.epoch = 0
        self.samples = self.batches = 0
        """Since the last step."""
        self.counted = False
        """Whether the training batches have a size that can be told."""
        self._candidates: list[Stream] = []

    def is_validation(self, stream: Stream, grad_enabled: bool, in_eval_mode: bool) -> bool:
        if self.training is None or stream is self.training:
            return False
        if stream.loader.dataset is self.training.loader.dataset:
            return not grad_enabled
        return not grad_enabled or in_eval_mode or len(stream.unused) > _LOOKAHEAD

    def drew(self, stream: Stream, size: int) -> None:
        stream.unused.append(size)
        if stream not in self._candidates[-1:]:
            self._candidates.append(stream)

    def saw_evaluation(self) -> None:
        if self._candidates and self._candidates[-1] is not self.training:
            self._candidates[-1].evaluated = True

    def saw_backward(self) -> None:
        candidates, self._candidates = self._candidates, []
        if self.training is None or not self.training.unused:
            fresh = [stream for stream in candidates if not stream.evaluated]
            if fresh and fresh[-1] is not self.training:
                self.training = fresh[-1]
                self.epoch += 1
        self._use(1)

    def _use(self, batches: int) -> None:
        while batches > 0 and self.training and self.training.unused:
            self.samples += self.training.unused.popleft()
            self.counted = self.counted or self.samples > 0
            self.batches += 1
            batches -= 1

    def take(self) -> tuple[int, int]:
        """The samples and the batches of the update that has just ended."""
        if self.training:
            # Several batches may have gone into one backward pass.
            self._use(len(self.training.unused) - _LOOKAHEAD)
        taken = self.samples, self.batches
        self.samples = self.batches = 0
        return taken


class Hold:
    """Lets a loader's prefetch queue run empty once, without losing or reordering a batch.

    Set-up lets the queue fill, which would flatter a slow reader for many steps.
    """

    def __init__(self, stream: Stream) -> None:
        self._iterator = stream.iterator
        self._most = stream.loader.num_workers * stream.loader.prefetch_factor
        self._withheld = 0
        if (iterator := self._iterator()) is not None:
            iterator._try_put_index = self._withhold

    def _withhold(self) -> None:
        self._withheld += 1

    def release_if_empty(self) -> bool:
        """Must be called before every draw. Returns whether the hold is over."""
        iterator = self._iterator()
        if iterator is None:
            return True
        if iterator._rcvd_idx < iterator._send_idx:
            return False
        del iterator._try_put_index
        for _ in range(min(self._withheld, self._most)):
            iterator._try_put_index()
        return True
