"""Turns a workload's data into an endless stream of counted batches."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

from scalebench.errors import UsageError
from scalebench.rank import overrides, torch_internals
from scalebench.rank.built_at import built_at, reading_line
from scalebench.rank.nested_tensors import guess_samples, holds_dataclass, pinned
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


class _Counted:
    """Counts samples where they are still a list: a batch's first dimension need not be them."""

    def __init__(self, loader: DataLoader[Any], count: Callable[[Any], int] | None) -> None:
        self._collate = loader.collate_fn
        self._full = loader.batch_size
        self._fetches_batches = hasattr(loader.dataset, "__getitems__")
        self._count = count

    def __call__(self, samples: Any) -> tuple[Any, int, int]:
        content = self._collate(samples)
        size = len(samples) if isinstance(samples, list) else 0
        # __getitems__ may return a whole batch's columns, and not a list of its samples.
        if not size or (self._fetches_batches and size != self._full):
            size = _guess(content, self._full)
        return content, size, int(self._count(content)) if self._count else 0


class _ToPin:
    """torch pins nothing inside a dataclass, but it does call an object's own `pin_memory`."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def pin_memory(self) -> Any:
        return pinned(self.item)


def _collate_to_pin(collate: Callable[[Any], Any], samples: Any) -> Any:
    item = collate(samples)
    return _ToPin(item) if holds_dataclass(item) else item


def _guess(content: Any, full: int | None) -> int:
    if size := guess_samples(content, full):
        return size
    raise UsageError(
        "A batch holds no tensor, so its samples cannot be counted.",
        "Pass the dataset as `data`, and scalebench will batch and count it.",
    )


class _WatchedInfo:
    """A worker's info that notes whether the stream asks how many workers there are."""

    def __init__(self, info: Any) -> None:
        self.info, self.asked = info, False

    def __getattr__(self, name: str) -> Any:
        self.asked = self.asked or name == "num_workers"
        return getattr(self.info, name)


class _Shard(IterableDataset[Any]):
    """Every n-th item of a stream, for one worker of one rank."""

    def __init__(self, stream: Iterable[Any], rank: int, ranks: int) -> None:
        self.stream, self._rank, self._ranks = stream, rank, ranks

    def __iter__(self) -> Iterator[Any]:
        info: Any = get_worker_info()
        watched = _WatchedInfo(info)
        with torch_internals.worker_info_as(watched if info else None):
            items = iter(self.stream)
            head = list(itertools.islice(items, 1))
        # A stream that has shared itself out among the workers must not be divided again.
        own, workers = (info.id, info.num_workers) if info and not watched.asked else (0, 1)
        first = own * self._ranks + self._rank
        return itertools.islice(itertools.chain(head, items), first, None, workers * self._ranks)


def make_loader(workload: Workload, rank: JoinedRank) -> DataLoader[Any]:
    data = workload.data
    if isinstance(data, DataLoader):
        overrides.adjust_loader(data, rank)
        return data
    sampler: Any = None
    if _is_map_style(data):
        sampler = DistributedSampler(
            data, rank.trial.devices, rank.index, seed=rank.launch_seed, drop_last=True
        )
    elif isinstance(data, Iterable):
        data = _Shard(data, rank.index, rank.trial.devices)
    else:
        message = f"The workload's data is {type(data).__name__}."
        raise UsageError(message, "Pass a map-style or iterable dataset, or a DataLoader.")
    workers = 0 if workload.pool else rank.plan.workers
    loader = DataLoader(
        data,
        rank.launch.batch_size,
        sampler=sampler,
        drop_last=True,
        collate_fn=workload.collate,
        num_workers=workers,
        prefetch_factor=rank.request.prefetch if workers else None,
        persistent_workers=workers > 0,
        pin_memory=rank.device.pins_memory and not workload.pool,
    )
    if not workload.pool:
        overrides.adjust_loader(loader, rank)
    return loader


def validation_loader(
    workload: Workload, rank: JoinedRank, shard: int, shards: int, workers: int
) -> DataLoader[Any]:
    """Counted batches of every n-th sample. DistributedSampler would pad the shards."""
    data, sampler = workload.validation, None
    if _is_map_style(data):
        sampler = range(shard, len(data), shards)
    elif isinstance(data, Iterable) and not isinstance(data, DataLoader):
        data = _Shard(data, shard, shards)
    else:
        message = f"The workload's validation is {type(data).__name__}."
        raise UsageError(message, "Pass the dataset itself, which scalebench shards and batches.")
    loader = DataLoader(
        data,
        rank.launch.batch_size,
        sampler=sampler,
        num_workers=workers,
        collate_fn=workload.collate,
    )
    loader.collate_fn = _Counted(loader, workload.count)
    return loader


def _start_worker(threads: int, then: Callable[[int], None] | None, number: int) -> None:
    torch.set_num_threads(threads)
    if then:
        then(number)


def with_workers(
    loader: DataLoader[Any], workers: int, prefetch: int, threads: int, collate: Any = None
) -> DataLoader[Any]:
    """The same pipeline under other settings."""
    batching: dict[str, Any]
    if isinstance(loader.dataset, IterableDataset):
        batching = {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    elif loader.batch_sampler is not None:
        batching = {"batch_sampler": loader.batch_sampler}
    else:
        batching = {"batch_size": None, "sampler": loader.sampler}
    return DataLoader(
        loader.dataset,
        collate_fn=collate or loader.collate_fn,
        num_workers=workers,
        prefetch_factor=prefetch if workers else None,
        persistent_workers=workers > 0,
        worker_init_fn=functools.partial(_start_worker, threads, loader.worker_init_fn),
        **batching,
    )


def length_of(loader: DataLoader[Any]) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def _is_map_style(data: Any) -> bool:
    sized = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return sized and not isinstance(data, IterableDataset | str)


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
            collate = _Counted(loader, workload.count) if self._counted else loader.collate_fn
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
        kind: Any = "ready" if ready else "map" if _is_map_style(data) else "iterable"
        return Loader(
            kind="pool" if self._workload.pool else kind,
            samples=len(dataset) if _is_map_style(dataset) else None,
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
                size = _guess(item, self._loader.batch_size or self._expected)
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
