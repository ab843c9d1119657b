"""Keeps the real window's own batches on the device, or a fair sample of them, for replay."""

import itertools
import random
from collections.abc import Iterator

import torch

from scalebench.rank.feed import Batch
from scalebench.rank.group import Group
from scalebench.rank.nested_tensors import map_tensors, size_bytes, tensors

MAX_BYTES = 2 << 30
SHARE_OF_FREE = 0.25


def reserve_pinned(batches: list[Batch], steps: int) -> None:
    """Has torch get pinned blocks now, for keeping `steps` steps of a script's batches like these.

    A kept batch never returns its block, so the loader would have to pin new pages in every
    measured step. Blocks freed here stay in torch's cache.
    """
    sizes = [t.nbytes for t in tensors([b.content for b in batches]) if t.is_cpu and t.is_pinned()]
    _held = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for size in sizes * steps]


def _unshared(tensor: torch.Tensor) -> torch.Tensor:
    # A worker's tensor holds a descriptor and a piece of /dev/shm, and both are scarce.
    return tensor.clone() if tensor.is_cpu and tensor.is_shared() else tensor


class Cache:
    """A reservoir sample. Ranks share the seed, so they keep the same steps."""

    def __init__(self, steps: int, seed: int, from_workers: bool) -> None:
        self._capacity = steps
        self._random = random.Random(seed)
        self.from_workers = from_workers
        self._kept: list[tuple[int, list[Batch]]] = []
        self._aside: list[Batch] = []
        self._seen = 0

    def resize(self, steps: int, step_bytes: int, free_bytes: int | None, group: Group) -> int:
        """Returns how many of the steps fit on every rank."""
        room = MAX_BYTES if free_bytes is None else min(MAX_BYTES, int(free_bytes * SHARE_OF_FREE))
        self._capacity = int(group.least(min(steps, max(1, room // max(step_bytes, 1)))))
        return self._capacity

    def offer(self, batches: list[Batch]) -> None:
        self._seen += 1
        full = len(self._kept) >= self._capacity
        slot = int(self._random.random() * self._seen) if full else len(self._kept)
        if slot < self._capacity:
            self._kept[slot : slot + 1] = [(self._seen, self._own(batches))]

    def set_aside(self, batches: list[Batch]) -> None:
        """Keeps one step's batches apart from the sample."""
        self._aside = self._own(batches)

    def _own(self, batches: list[Batch]) -> list[Batch]:
        if not self.from_workers:
            return batches
        return [b._replace(content=map_tensors(_unshared, b.content)) for b in batches]

    @property
    def is_empty(self) -> bool:
        return not self._kept

    def size_bytes(self) -> int:
        kept = [batch for _, batches in self._kept for batch in batches]
        return size_bytes([batch.content for batch in kept + self._aside])

    def replay(self, first: int | None = 0) -> Iterator[Batch]:
        """From that kept step on, round and round. None replays the step that was set aside."""
        if first is None:
            return itertools.cycle(self._aside)
        steps = sorted(self._kept, key=lambda kept: kept[0])
        first %= len(steps)
        steps = steps[first:] + steps[:first]
        return itertools.cycle([batch for _, batches in steps for batch in batches])
