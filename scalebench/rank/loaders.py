"""Builds the DataLoaders of a workload's data, sharded by rank, and copies of any loader."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

from scalebench.errors import UsageError
from scalebench.rank import overrides, torch_internals
from scalebench.rank.nested_tensors import guess_samples
from scalebench.rank.runtime import JoinedRank
from scalebench.workload import Workload


def make_loader(workload: Workload, rank: JoinedRank) -> DataLoader[Any]:
    data = workload.data
    if isinstance(data, DataLoader):
        overrides.adjust_loader(data, rank)
        return data
    sampler: Any = None
    if is_map_style(data):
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
        # Workers that stay have a copy of the dataset, which set_epoch would never reach.
        persistent_workers=workers > 0 and not hasattr(workload.data, "set_epoch"),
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
    if is_map_style(data):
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
    loader.collate_fn = CountingCollate(loader, workload.count)
    return loader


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


def _start_worker(threads: int, then: Callable[[int], None] | None, number: int) -> None:
    torch.set_num_threads(threads)
    if then:
        then(number)


def length_of(loader: DataLoader[Any]) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def queued_batches(loader: DataLoader[Any]) -> int:
    """How many its workers read ahead."""
    return loader.num_workers * (loader.prefetch_factor or 0)


def is_map_style(data: Any) -> bool:
    sized = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    return sized and not isinstance(data, IterableDataset | str)


class CountingCollate:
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
            size = samples_by_shape(content, self._full)
        return content, size, int(self._count(content)) if self._count else 0


def samples_by_shape(content: Any, full: int | None) -> int:
    if size := guess_samples(content, full):
        return size
    raise UsageError(
        "A batch holds no tensor, so its samples cannot be counted.",
        "Pass the dataset as `data`, and scalebench will batch and count it.",
    )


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


class _WatchedInfo:
    """A worker's info that notes whether the stream asks how many workers there are."""

    def __init__(self, info: Any) -> None:
        self.info, self.asked = info, False

    def __getattr__(self, name: str) -> Any:
        self.asked = self.asked or name == "num_workers"
        return getattr(self.info, name)
