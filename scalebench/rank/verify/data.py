"""Watches DataLoaders: which samples each is asked for, and what its dataset draws at random."""

import random
from collections import Counter, deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from scalebench.launch.messages import HANDOVER
from scalebench.rank import torch_internals
from scalebench.rank.loaders import length_of
from scalebench.rank.patching import patch
from scalebench.rank.runtime import Rank
from scalebench.rank.verify import generators
from scalebench.records import Contents, Fetched, Pass
from scalebench.store.files import Appender
from scalebench.text.stack_frames import users_line

MOST_INDICES = 100_000
_MOST_READ_ON = 2_000_000
_HEAD = 8
_FETCHES = 4
# A stream has no indices, so only its samples themselves can show that two readers share some.
_STREAM_SAMPLES = 8192
_PROBES = 4
Indices = tuple[int, ...]


def handover(rank: Rank) -> Path:
    """Where N ranks leave what one device needs. It is private to the sweep, so pickle is safe."""
    folder = Path(rank.launch.scratch).parent / HANDOVER
    folder.mkdir(exist_ok=True)
    return folder


class DataWatch:
    """Its hooks go on in forked workers, which append to the rank's own records."""

    def __init__(self, out: Appender) -> None:
        self._out = out
        self.active = True
        self._fetches: Counter[tuple[int, int]] = Counter()
        self._seeds: dict[str, list[Any]] = {}
        self._seeded_at: str | None = None
        self._first: ReadAhead | None = None
        self._watch_seeding()
        self._watch_loaders()
        for fetcher in (torch_internals.MAP_FETCHER, torch_internals.STREAM_FETCHER):
            patch("fetch", fetcher.get())(self._fetch)

    def _watch_seeding(self) -> None:
        def watching(name: str) -> Any:
            def seed(call: Any, *args: Any, **kwargs: Any) -> Any:
                self._seeds.setdefault(name, []).append((args, kwargs))
                # Not a worker's seeding by torch itself, whose stack ends in the user's loop.
                self._seeded_at = users_line(within=4) or self._seeded_at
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
            if not isinstance(indices, ReadAhead) and not isinstance(dataset, IterableDataset):
                torch_internals.set_indices(iterator, ReadAhead(indices))
            return call(iterator)

    def _fetch(self, call: Any, fetcher: Any, indices: Any) -> Any:
        info = get_worker_info()
        key = id(fetcher.dataset), info.id if info else 0
        self._fetches[key] += 1
        # A stream's reader has a new fetcher for each pass.
        number, seen = vars(fetcher).setdefault("scalebench_read", (0, 0))
        is_early = self._fetches[key] <= _FETCHES
        is_stream = isinstance(fetcher.dataset, IterableDataset)
        is_first_pass = self._fetches[key] == number + 1
        if not self.active or not (
            is_early or (is_stream and is_first_pass and seen < _STREAM_SAMPLES)
        ):
            return call(fetcher, indices)
        sources = generators.generators(fetcher.dataset) if is_early else {}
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
        fetcher.scalebench_read = number + 1, seen + len(samples)
        self._out.write(Fetched(*key, draws, tuple(samples), self._seeded_at, number))
        return batch

    def record_pass(self, loader: Any, iterator: Any, batches: int | None = None) -> None:
        """Says that this pass is one of training. `batches` is a stream's length, if known."""
        ahead = torch_internals.indices_of(iterator)
        if not isinstance(ahead, ReadAhead):
            self._write_pass(loader, None, batches)
        elif ahead is self._first:
            self._record_next_order(loader, ahead)
        else:
            self._first = self._first or ahead
            indices = one_epoch(ahead.indices, _share_of(loader))
            batches = ahead.batches or length_of(loader)
            is_endless = batches is None and indices != ahead.indices
            self._write_pass(loader, indices, batches, is_endless)

    def record_later_epoch(self, loader: Any) -> None:
        """For a script that made one pass, if its sampler goes on from epoch to epoch by itself."""
        first = self._first
        if first and one_epoch(first.indices, _share_of(loader)) != first.indices:
            self._record_next_order(loader, first)

    def _record_next_order(self, loader: Any, ahead: "ReadAhead") -> None:
        """What was read ahead was drawn before the script's set_epoch, so this reads further."""
        share = _share_of(loader)
        if share <= _MOST_READ_ON:
            first = one_epoch(ahead.indices, share)
            later = ahead.read_on(3 * share) or ahead.indices[len(first) :]
            # Where epochs begin is not known, so the first one's beginning is looked for.
            head = first[:_HEAD]
            recurs = any(later[at : at + len(head)] == head for at in range(len(later)))
            self._write_pass(loader, first if recurs else later[: len(first)], None)

    def _write_pass(
        self, loader: Any, indices: Indices | None, batches: int | None, is_endless: bool = False
    ) -> None:
        made_at = self.made_at(loader)
        self._out.write(Pass(id(loader.dataset), indices, batches, made_at, is_endless))

    def made_at(self, loader: Any) -> str | None:
        return getattr(loader, "scalebench_made_at", None)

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


def _share_of(loader: Any) -> int:
    """A rank's samples in one epoch; 0 if the dataset has no length."""
    samples = len(loader.dataset) if hasattr(loader.dataset, "__len__") else 0
    return samples // (dist.get_world_size() if dist.is_initialized() else 1)


def one_epoch(indices: Indices, share: int) -> Indices:
    """A sampler may run on into further epochs, in which a rank rightly gets others' samples."""
    # A dropped last batch lets the next epoch begin early, so only half is surely the first's.
    half = indices[: (share + 1) // 2]
    runs_on = len(set(indices)) < len(indices) and len(indices) > 1.5 * share
    # Repeats from the start are sampling with replacement.
    return half if half and runs_on and len(set(half)) == len(half) else indices


class ReadAhead:
    def __init__(self, source: Any) -> None:
        self._source, self._read = iter(source), deque[Any]()
        self.last_batch = 0
        """The size of the last batch that was read ahead."""
        self.indices = self.read_on(MOST_INDICES)
        self.batches = len(self._read) if len(self.indices) < MOST_INDICES else None

    def read_on(self, count: int) -> Indices:
        """About this many more indices. The loader is given them all the same."""
        indices: list[Any] = []
        for batch in self._source:
            self._read.append(batch)
            own = batch if isinstance(batch, list) else [batch]
            indices.extend(own)
            self.last_batch = len(own)
            if len(indices) >= count:
                break
        return tuple(map(_as_number, indices))

    def __iter__(self) -> "ReadAhead":
        return self

    def __next__(self) -> Any:
        return self._read.popleft() if self._read else next(self._source)


def _as_number(index: Any) -> int:
    try:
        return int(index)
    except (TypeError, ValueError, RuntimeError):
        return int(generators.digest(index)[:12], 16)
