"""Turns a loader into an endless stream of counted batches."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from scalebench.errors import UsageError
from scalebench.rank import torch_internals
from scalebench.rank.built_at import built_at, reading_line
from scalebench.rank.loaders import CountingCollate, is_map_style, length_of, samples_by_shape
from scalebench.rank.nested_tensors import holds_dataclass, pinned
from scalebench.rank.runtime import JoinedRank, Rank
from scalebench.records import Loader
from scalebench.workload import Workload

POOL_BATCHES = 4


class Batch(NamedTuple):
    content: Any
    samples: int
    units: int
    epoch: int = 0
    placed: bool = False
    """Whether it is on the device already."""


class _ToPin:
    """torch pins nothing inside a dataclass, but it does call an object's own `pin_memory`."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def pin_memory(self) -> Any:
        return pinned(self.item)


def _collate_to_pin(collate: Callable[[Any], Any], samples: Any) -> Any:
    item = collate(samples)
    return _ToPin(item) if holds_dataclass(item) else item


class Feed:
    """A loader's batches, one epoch after another."""

    def __init__(self, loader: DataLoader[Any], workload: Workload, rank: Rank) -> None:
        self._workload = workload
        self._expected = rank.launch.batch_size
        self._loader = loader
        # A subclass with its own iteration expects its own batches, so those are counted later.
        plain = type(loader).__iter__ is DataLoader.__iter__
        self._counted = plain and loader.batch_sampler is not None
        if plain:
            collate = (
                CountingCollate(loader, workload.count) if self._counted else loader.collate_fn
            )
            if loader.pin_memory:
                collate = functools.partial(_collate_to_pin, collate)
            self._loader = copy.copy(loader)
            self._loader.collate_fn = collate
            # Persistent workers that the workload has started have the old collate function.
            torch_internals.forget_workers(self._loader)
        self.epoch = 0
        self.running: Any = None
        self._pool: list[Batch] = []
        self._batches: Iterator[Batch] = iter(())
        if workload.pool:
            self._pool = list(itertools.islice(self._read(), POOL_BATCHES))
            if isinstance(rank, JoinedRank) and rank.device.pins_memory:
                self._pool = [b._replace(content=pinned(b.content)) for b in self._pool]

    @property
    def guesses(self) -> bool:
        """Whether the loader batches in its own way, so that its batches' counts are guesses."""
        return not self._counted

    @property
    def batch_size(self) -> int | None:
        return self._loader.batch_size

    def describe(self) -> Loader:
        loader, data = self._loader, self._workload.data
        ready = isinstance(data, DataLoader)
        dataset: Any = loader.dataset if ready else data
        kind: Any = "ready" if ready else "map" if is_map_style(data) else "iterable"
        return Loader(
            kind="pool" if self._workload.pool else kind,
            samples=len(dataset) if is_map_style(dataset) else None,
            batches=self.batches_per_epoch(),
            workers=loader.num_workers,
            prefetch=loader.prefetch_factor or 0,
            persistent=loader.persistent_workers,
            pinned=loader.pin_memory,
            dataset_where=reading_line(dataset),
            where=built_at(loader),
        )

    def batches_per_epoch(self) -> int | None:
        is_stream = isinstance(self._loader.dataset, IterableDataset)
        return None if is_stream else length_of(self._loader)

    def _read(self) -> Iterator[Batch]:
        self.running = iter(self._loader)
        count = self._workload.count
        for item in self.running:
            if type(item) is _ToPin:
                # With no accelerator, torch pins nothing.
                item = item.item
            if self._counted:
                yield Batch(item[0], item[1], item[2], self.epoch)
            else:
                size = samples_by_shape(item, self._loader.batch_size or self._expected)
                yield Batch(item, size, int(count(item)) if count else 0, self.epoch)

    def next_epoch(self) -> Iterator[Batch]:
        """Lazy, so that the restart is timed as the wait for the epoch's first batch."""
        loader = self._loader
        inner = getattr(loader.batch_sampler, "sampler", None)
        dataset = getattr(loader.dataset, "stream", loader.dataset)
        parts = {id(part): part for part in (loader.sampler, loader.batch_sampler, inner, dataset)}
        for part in parts.values():
            if hasattr(part, "set_epoch"):
                part.set_epoch(self.epoch)  # type: ignore[union-attr]
        self.epoch += 1
        if self._pool:
            pool = [batch._replace(epoch=self.epoch) for batch in self._pool]
            yield from itertools.islice(
                itertools.cycle(pool), self.batches_per_epoch() or len(pool)
            )
        else:
            yield from self._read()

    def __iter__(self) -> Iterator[Batch]:
        return self

    def __next__(self) -> Batch:
        batch = next(self._batches, None)
        if batch is None:
            self._batches = self.next_epoch()
            batch = next(self._batches, None)
        if batch is None:
            raise UsageError(
                f"The data gave no whole batch in epoch {self.epoch}.",
                "Use more data or a smaller batch; a stream must be able to start again.",
            )
        return batch

    def close(self) -> None:
        """Ends the workers now, or their prefetching would take cores from the next window."""
        torch_internals.end_workers(self.running)
        if self._loader.num_workers:
            # So that a later batch begins an epoch, with new workers.
            torch_internals.forget_workers(self._loader)
            self._batches = iter(())
