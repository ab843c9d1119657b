"""The other ranks of one node, as far as they read: each runs a copy of the loader on its shard.

They are forks of the real rank, so they share its dataset's memory, and need no device.
"""

import gc
import itertools
import multiprocessing
import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from scalebench.rank import torch_internals
from scalebench.rank.feed import Batch, Feed
from scalebench.rank.loaders import queued_batches, with_workers
from scalebench.rank.runtime import Rank
from scalebench.settings.plan import MAX_CPU_RANKS
from scalebench.workload import Workload

# Where a loader keeps its parts, and what those call the rank whose shard they give.
_PARTS = ("sampler", "batch_sampler", "dataset", "stream")
_RANK_NAMES = ("rank", "_rank", "global_rank", "process_index")
_PAUSE, _END = "pause", "end"
_ENDING_S = 10.0


class OtherReaders:
    """They draw a batch whenever the real rank does, and its update waits for the last of them."""

    def __init__(self, rank: Rank, loader: DataLoader[Any], passes: int) -> None:
        assert rank.emulator
        self.loader, self._rank, self._passes = loader, rank, passes
        self._emulator = rank.emulator
        self._pipes: list[Connection] = []
        self._processes = []
        self._has_asked, self._unanswered, self._drawn_s = False, 0, 0.0
        context = multiprocessing.get_context("fork")
        for index in range(1, min(rank.plan.on_first_node(rank.trial.devices), MAX_CPU_RANKS)):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(rank, index, loader, theirs))
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        self._emulator.readers = 1 + len(self._pipes)

    def ask(self) -> None:
        """Before the real rank draws. If that draw finds its epoch over, the request stands."""
        if not self._has_asked:
            # Within an update no rank waits for another, so each computes once it has its batch.
            self._tell(time.monotonic() - self._drawn_s if self._unanswered else 0.0)
        self._has_asked = True

    def wait(self) -> None:
        """After the real rank has drawn."""
        self._has_asked = False
        self._unanswered += 1
        self._emulator.draws_in_step += 1
        if self._emulator.draws_in_step % self._passes == 0:
            self._hear_answers()
        self._drawn_s = time.monotonic()

    def beside(self, read: Callable[[], Any]) -> Any:
        self.ask()
        batch = read()
        self.wait()
        return batch

    def _hear_answers(self) -> None:
        unanswered, self._unanswered = self._unanswered, 0
        for pipe, _ in itertools.product(self._pipes, range(unanswered)):
            try:
                error = pipe.recv()
            except (EOFError, OSError):
                error = "its process died"
            if error:
                self._rank.note(f"Another rank's reader could not be run here: {error}.")
                self._emulator.readers = 1
                self.close()
                return

    def pause_prefetching(self) -> None:
        self._tell(_PAUSE)

    def _tell(self, message: float | str) -> None:
        for pipe in self._pipes:
            # One that has failed says so in its answer.
            with suppress(OSError):
                pipe.send(message)

    def close(self) -> None:
        self._tell(_END)
        self._pipes = []
        for process in self._processes:
            process.join(_ENDING_S)
            process.kill()


class FeedAmongOthers(Feed):
    def __init__(self, loader: DataLoader[Any], workload: Workload, rank: Rank) -> None:
        self._others = OtherReaders(rank, loader, rank.request.grad_accum)
        super().__init__(loader, workload, rank)

    def next_epoch(self) -> Iterator[Batch]:
        self._others.ask()
        for batch in super().next_epoch():
            self._others.wait()
            yield batch
            self._others.ask()

    def close(self) -> None:
        self._others.close()
        super().close()


def _serve(rank: Rank, index: int, loader: DataLoader[Any], pipe: Connection) -> None:
    # A collection would copy every page of the real rank, and might free its device's memory.
    gc.freeze()
    torch.set_num_threads(1)
    try:
        _become(rank, index, loader)
        # A plain loader, since a subclass may copy its batches to the device.
        _answer(with_workers(loader, loader.num_workers, loader.prefetch_factor or 0, 1), pipe)
    except Exception as error:  # noqa: BLE001 - the process's boundary; it is reported
        pipe.send(f"{type(error).__name__}: {error}".splitlines()[0].rstrip("."))


def _become(rank: Rank, index: int, loader: DataLoader[Any]) -> None:
    os.environ.update(RANK=str(index), LOCAL_RANK=str(index))
    vars(dist.group.WORLD)["rank"] = lambda: index
    rank.index = index
    rank.reseed()
    for part, name in itertools.product(_parts_of(loader), _RANK_NAMES):
        if type(getattr(part, "__dict__", {}).get(name)) is int:
            vars(part)[name] = index
    # After a fork, a file that the dataset holds open has one position and one lock for all.
    for file in psutil.Process().open_files():
        with suppress(OSError):
            own = os.open(f"/proc/self/fd/{file.fd}", file.flags)
            os.lseek(own, file.position, os.SEEK_SET)
            os.dup2(own, file.fd)
            os.close(own)


def _parts_of(whole: Any, depth: int = 4) -> list[Any]:
    parts = [part for name in _PARTS if (part := getattr(whole, name, None)) is not None]
    return parts + [inner for part in parts if depth for inner in _parts_of(part, depth - 1)]


def _answer(loader: DataLoader[Any], pipe: Connection) -> None:
    running: Any = iter(())
    epochs, pause, drawn_s = itertools.count(), None, 0.0
    while (message := pipe.recv()) != _END:
        if message == _PAUSE:
            if loader.num_workers and drawn_s:
                pause = torch_internals.PrefetchPause(weakref.ref(running), queued_batches(loader))
            continue
        time.sleep(max(0.0, drawn_s + message - time.monotonic()))
        if pause and pause.resume_if_empty():
            pause = None
        if next(running, _END) is _END:
            running = _begin_epoch(loader, next(epochs))
        drawn_s = time.monotonic()
        pipe.send(None)
    torch_internals.end_workers(running)


def _begin_epoch(loader: DataLoader[Any], epoch: int) -> Any:
    """Its iterator, from which the first batch has been drawn."""
    for part in _parts_of(loader):
        if hasattr(part, "set_epoch"):
            part.set_epoch(epoch)
    running = iter(loader)
    if next(running, _END) is _END:
        raise ValueError("its shard holds no whole batch")
    return running
