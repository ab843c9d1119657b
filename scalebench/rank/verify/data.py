"""Watches DataLoaders: which samples each is asked for, and what its dataset draws at random."""

import itertools
import random
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from scalebench.rank import torch_internals
from scalebench.rank.feed import length_of
from scalebench.rank.script.patching import patch
from scalebench.rank.verify import generators
from scalebench.records import Contents, Fetched, Pass
from scalebench.store.files import Appender
from scalebench.text.stack_frames import users_line

MOST_INDICES = 100_000
_FETCHES = 4
_PROBES = 4


class DataWatch:
    """Its hooks go on in forked workers, which append to the rank's own records."""

    def __init__(self, out: Appender) -> None:
        self._out = out
        self.active = True
        self._fetches: Counter[tuple[int, int]] = Counter()
        self._seeds: dict[str, list[Any]] = {}
        self._seeded_at: str | None = None
        self._watch_seeding()
        self._watch_loaders()
        for fetcher in (torch_internals.MAP_FETCHER, torch_internals.STREAM_FETCHER):
            patch("fetch", fetcher.get())(self._fetch)

    def _watch_seeding(self) -> None:
        def watching(name: str) -> Any:
            def seed(call: Any, *args: Any, **kwargs: Any) -> Any:
                self._seeds.setdefault(name, []).append((args, kwargs))
                # Not a worker's seeding by torch itself, whose stack ends in the user's loop.
                self._seeded_at = users_line(within=3) or self._seeded_at
                return call(*args, **kwargs)

            return seed

        patch("seed", random)(watching("Python's generator"))
        patch("seed", np.random)(watching("NumPy's generator"))
        patch("manual_seed", torch)(watching("torch's generator"))

    def _watch_loaders(self) -> None:
        @patch("__init__", DataLoader)
        def _(call: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            call(loader, *args, **kwargs)
            loader.scalebench_made_at = users_line()

        next_index = torch_internals.name_of(torch_internals.NEXT_INDEX)

        @patch(next_index, torch_internals.LOADER_ITERATOR.get())
        def _(call: Any, iterator: Any) -> Any:
            # A new pass has a new sampler iterator. Read it ahead, and hand it back unchanged.
            indices, dataset = (
                torch_internals.indices_of(iterator),
                torch_internals.dataset_of(iterator),
            )
            if not isinstance(indices, _ReadAhead) and not isinstance(dataset, IterableDataset):
                torch_internals.set_indices(iterator, _ReadAhead(indices))
            return call(iterator)

    def _fetch(self, call: Any, fetcher: Any, indices: Any) -> Any:
        info = get_worker_info()
        key = id(fetcher.dataset), info.id if info else 0
        self._fetches[key] += 1
        if self._fetches[key] > _FETCHES or not self.active:
            return call(fetcher, indices)
        sources = generators.generators(fetcher.dataset)
        before = {name: generators.state(source) for name, source in sources.items()}
        self._seeds.clear()
        samples: list[str] = []
        collate = fetcher.collate_fn

        def fingerprinting(data: Any) -> Any:
            samples.extend(map(generators.digest, data if isinstance(data, list) else [data]))
            return collate(data)

        fetcher.collate_fn = fingerprinting
        try:
            batch = call(fetcher, indices)
        finally:
            fetcher.collate_fn = collate
        # Where a dataset seeds as it reads, the seeds decide its draws and the old state does not.
        draws = {
            name: generators.digest(self._seeds[name]) if name in self._seeds else before[name]
            for name, source in sources.items()
            if name in self._seeds or generators.state(source) != before[name]
        }
        self._out.write(Fetched(*key, draws, tuple(samples), self._seeded_at))
        return batch

    def record_pass(self, loader: Any, iterator: Any, batches: int | None = None) -> None:
        """Says that this pass is one of training. `batches` is a stream's length, if known."""
        ahead, indices = torch_internals.indices_of(iterator), None
        if isinstance(ahead, _ReadAhead):
            indices, batches = ahead.indices, ahead.batches or length_of(loader)
        made_at = getattr(loader, "scalebench_made_at", None)
        self._out.write(Pass(id(loader.dataset), indices, batches, made_at))

    def record_contents(self, loader: Any) -> None:
        """Equal indices are equal samples only in equal datasets. This spoils the generators."""
        dataset = loader.dataset
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            return
        contents = []
        for index in sorted({len(dataset) * n // _PROBES for n in range(_PROBES)}):
            for source in generators.generators(dataset).values():
                generators.reset(source)
            contents.append(generators.digest(dataset[index]))
        self._out.write(Contents(tuple(contents), len(dataset)))


class _ReadAhead:
    def __init__(self, source: Any) -> None:
        read, indices = [], []
        self.batches: int | None = None
        for batch in source:
            read.append(batch)
            indices.extend(batch if isinstance(batch, list) else [batch])
            if len(indices) >= MOST_INDICES:
                break
        else:
            self.batches = len(read)
        self.indices = tuple(map(_as_number, indices))
        self._rest = itertools.chain(read, source)

    def __iter__(self) -> "_ReadAhead":
        return self

    def __next__(self) -> Any:
        return next(self._rest)


def _as_number(index: Any) -> int:
    try:
        return int(index)
    except (TypeError, ValueError, RuntimeError):
        return int(generators.digest(index)[:12], 16)
