"""Samples the stack of whichever process fetches a batch, while the rank has that switched on."""

import functools
import mmap
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils.data import get_worker_info

from scalebench.rank import torch_internals
from scalebench.rank.nested_tensors import guess_samples
from scalebench.rank.patching import patch
from scalebench.rank.stages.naming import collating, stage_of
from scalebench.rank.stages.stacks import Stacks, can_sample
from scalebench.records import Record
from scalebench.store.files import Appender

OFF, AT_START, AT_END = range(3)
# A pass over the data before the first step must not be slowed from end to end.
_BATCHES_AT_START = 4


class Sampled(Record, tag="sampled", frozen=True, kw_only=True):
    """One batch, as its fetcher tells the rank of it."""

    dataset: int
    when: int
    is_first: bool
    """Of its worker in its epoch, so that it may hold set-up."""
    samples: int
    wall_s: float
    main_cpu_s: float
    cpu_s: float
    """With the threads that it has, or that its libraries have."""
    sending_s: float
    """What the worker's queue computed meanwhile, to hand earlier batches over."""
    lines: list[tuple[str, str | None, float, float]]
    """A stage, the user's line, and the `Times` that were charged to them."""


class Sampler:
    """A rank makes it, and forked workers inherit it. All processes share its two files."""

    def __init__(self, path: Path, dataset: int | None = None) -> None:
        """`dataset` is the id that a spawned worker's dataset has in the rank."""
        self.path, self._dataset = path, dataset
        self._out = Appender(path)
        with path.with_suffix(".switch").open("a+b") as file:
            file.truncate(1)
            self._switch = mmap.mmap(file.fileno(), 1)
        for fetcher in (torch_internals.MAP_FETCHER, torch_internals.STREAM_FETCHER):
            if fetcher.value:
                fetcher.value.fetch = self._switched(fetcher.value.fetch)
        if workers := torch_internals.WORKERS_ITERATOR.value:
            patch("__init__", workers)(self._start_workers)

    def switch(self, state: int) -> None:
        self._switch[0] = state

    def _start_workers(self, call: Any, iterator: Any, loader: Any) -> None:
        own = loader.worker_init_fn
        if (loader.multiprocessing_context or multiprocessing).get_start_method() != "fork":
            loader.worker_init_fn = functools.partial(
                _in_spawned, self.path, id(loader.dataset), own
            )
        try:
            call(iterator, loader)
        finally:
            loader.worker_init_fn = own

    def _switched(self, call: Any) -> Callable[[Any, Any], Any]:
        """Lighter than `patch`, since with no workers it runs in every measured step."""
        switch = self._switch

        def fetch(fetcher: Any, index: Any) -> Any:
            when = switch[0]
            return self._sample(call, fetcher, index, when) if when else call(fetcher, index)

        return fetch

    def _sample(self, call: Any, fetcher: Any, index: Any, when: int) -> Any:
        number = fetcher.scalebench_batches = getattr(fetcher, "scalebench_batches", 0) + 1
        if (when == AT_START and number > _BATCHES_AT_START) or not can_sample():
            return call(fetcher, index)
        collate = fetcher.collate_fn
        fetcher.collate_fn = functools.partial(collating, collate)
        try:
            with Stacks(sys._getframe(), lambda: self._switch[0] == when) as stacks:
                before = _clocks()
                batch = call(fetcher, index)
                after = _clocks()
        finally:
            fetcher.collate_fn = collate
        if self._switch[0] == when:
            wall_s, main_s, cpu_s, sending_s = (a - b for a, b in zip(after, before, strict=True))
            sampled = Sampled(
                dataset=self._dataset or id(fetcher.dataset),
                when=when,
                is_first=number == 1,
                samples=len(index) if fetcher.auto_collation else guess_samples(batch, None) or 1,
                wall_s=wall_s,
                main_cpu_s=main_s,
                cpu_s=max(main_s, cpu_s - stacks.own_cpu_s),
                sending_s=sending_s,
                lines=[
                    (*_named(stack), *times)
                    for stack, times in stacks.charged.items()
                    if stack and stack[0].code.co_name == "fetch"
                ],
            )
            self._out.write(sampled)
        return batch


_named = functools.lru_cache(4096)(stage_of)


def _in_spawned(path: Path, dataset: int, then: Callable[[int], None] | None, number: int) -> None:
    Sampler(path, dataset)
    if then:
        then(number)


def _clocks() -> tuple[float, float, float, float]:
    """Running totals: the time, and the CPU time of this thread, of all, and of the queue's."""
    sending_s = 0.0
    if get_worker_info():
        feeders = (t.ident for t in threading.enumerate() if t.name == "QueueFeederThread")
        sending_s = sum(time.clock_gettime(time.pthread_getcpuclockid(t)) for t in feeders if t)
    return time.monotonic(), time.thread_time(), time.process_time(), sending_s
