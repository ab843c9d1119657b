"""The process group, and the few ways in which ranks agree outside the measured steps."""

import functools
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from scalebench.launch.messages import QUESTION, RENDEZVOUS, Launch, printed_file
from scalebench.rank import torch_internals
from scalebench.rank.emulation.process_group import Wire
from scalebench.rank.nccl_log import NcclLog
from scalebench.records import Asked
from scalebench.store import layout
from scalebench.store.files import Appender

# The watchdog decides what is a hang. A backend's own timeout would blame a rank that waited.
NEVER = timedelta(days=7)


def reduced_on(backend: str, device: torch.device) -> torch.device:
    """Where a tensor must be for this backend's all-reduce: gloo knows no device but CUDA's."""
    return torch.device("cpu") if backend == "gloo" and device.type != "cuda" else device


def _real_ranks(launch: Launch) -> int:
    return 1 if launch.is_emulated else launch.trial.devices


def _open_store(launch: Launch, rank: int) -> dist.Store:
    size = _real_ranks(launch)
    if launch.store is None:
        # A file, so that nothing listens for the rendezvous.
        return dist.FileStore(str(Path(launch.scratch, RENDEZVOUS)), size)
    host, port = launch.store
    if rank:
        # torch's own retries back off for seconds, and fill the log.
        while not _listens(launch.store):
            time.sleep(0.05)
        return dist.TCPStore(host, port, size, timeout=NEVER)
    # Left to itself, the store would listen on every interface.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server(launch.store, family=family, backlog=4096).detach()
    serve = functools.partial(
        dist.TCPStore,
        host,
        port,
        size,
        True,
        NEVER,
        wait_for_workers=False,
        master_listen_fd=listener,
    )
    try:
        return serve()
    except NotImplementedError:
        # In torch 2.7 only the older server takes a socket.
        return serve(use_libuv=False)


def _listens(address: tuple[str, int]) -> bool:
    try:
        with socket.create_connection(address, timeout=5) as probe:
            # A loopback port in the ephemeral range can connect to itself.
            return bool(probe.getsockname() != probe.getpeername())
    except OSError:
        return False


class Group:
    """Ranks that agree through a store, leaving the process group to a script that makes one."""

    def __init__(self, launch: Launch, rank: int, out: Appender) -> None:
        self.size, self._rank = _real_ranks(launch), rank
        self.wire: Wire | None = None
        """It carries the collectives of an emulated launch."""
        scratch = Path(launch.scratch)
        self._nccl_log = None
        if launch.plan.backend == "nccl" and self.size > 1:
            own_file = layout.nccl_log(Path(launch.folder), rank)
            self._nccl_log = NcclLog(own_file, scratch / printed_file(rank))
        threading.Thread(target=self._answer, args=(scratch / QUESTION, out), daemon=True).start()
        self._store = _open_store(launch, rank)
        self._store.set_timeout(NEVER)
        self._waits = self._gathers = 0

    def store_for(self, purpose: str) -> dist.Store:
        return dist.PrefixStore(purpose, self._store)

    def _answer(self, question: Path, out: Appender) -> None:
        # Opening a FIFO sleeps until the watchdog opens its end, so this costs a step nothing.
        os.close(os.open(question, os.O_RDONLY))
        by_group = torch_internals.collectives_by_group()
        out.write(Asked(self.collectives(), by_group, torch_internals.waits_in_nccl()))

    def collectives(self) -> int | None:
        """How many this rank has issued, in any group; None if the backend does not count."""
        return self.wire.issued if self.wire else torch_internals.collectives_issued()

    def gather(self, *values: Any) -> list[list[Any]]:
        """For each value, what every rank holds."""
        self._gathers += 1
        keys = [f"scalebench/gather/{self._gathers}/{rank}" for rank in range(self.size)]
        self._store.set(keys[self._rank], json.dumps(values))
        by_rank = [json.loads(self._store.get(key)) for key in keys]
        return [list(held) for held in zip(*by_rank, strict=True)]

    def most(self, value: float) -> float:
        return max(self.gather(value)[0])

    def least(self, value: float) -> float:
        return min(self.gather(value)[0])

    def until_all_arrive(self) -> Iterator[None]:
        """Yields until every rank has called this, so that early ones can stay busy."""
        self._waits += 1
        key = f"scalebench/arrived/{self._waits}"
        arrived = self._store.add(key, 1)
        while arrived < self.size:
            yield
            arrived = self._store.add(key, 0)

    def equal_turns_until_all_done(self, is_done: Callable[[], bool]) -> Iterator[None]:
        """Yields until every rank is done, and as often on each: a step may hold a collective."""
        self._waits += 1
        key, own, arrived = f"scalebench/turns/{self._waits}", 0, False
        # The state is: ranks that are done, the most turns begun, and the rank that wrote it.
        state = self._store.compare_set(key, "", "0 0 -1").decode()
        while True:
            done, most, _ = map(int, state.split())
            arrives = not arrived and is_done()
            if done + arrives < self.size:
                most = max(most, own + 1)
            # With the rank in it, another rank's write of the same numbers is not taken for ours.
            wanted = f"{done + arrives} {most} {self._rank}"
            state = self._store.compare_set(key, state, wanted).decode()
            if state == wanted:
                arrived = arrived or arrives
                if own == most:
                    return
                own += 1
                yield

    def transports(self) -> tuple[str, ...]:
        return self._nccl_log.transports() if self._nccl_log else ()

    def leave(self) -> None:
        """Waits until no rank needs another's sockets, after which the process can simply end.

        The group is not destroyed: gloo's destructor joins its threads while it holds the GIL,
        and deadlocks if one of them is still freeing a tensor.
        """
        # Through the store, since a last collective would itself need the sockets.
        Group.gather(self, 0)
        # Across nodes the store lives in rank 0, which must therefore go last.
        self._store.set(f"scalebench/left/{self._rank}", "")
        if self._rank == 0:
            self._store.wait([f"scalebench/left/{rank}" for rank in range(self.size)])


class JoinedGroup(Group):
    """Ranks in scalebench's own process group, whose collectives are quicker than the store."""

    def __init__(self, launch: Launch, rank: int, out: Appender, device: torch.device) -> None:
        super().__init__(launch, rank, out)
        backend = launch.plan.backend
        dist.init_process_group(
            backend, store=self._store, rank=rank, world_size=launch.trial.devices, timeout=NEVER
        )
        self._device = torch.device("cpu") if backend == "gloo" else device
        self._token = torch.zeros(1, device=reduced_on(backend, device))
        self._agreeing: Any = None
        # On the host where that can be, or every agreement would empty the device's queue.
        if backend != "gloo" and self.size > 1 and dist.is_gloo_available():
            self._agreeing = dist.new_group(backend="gloo", timeout=NEVER)
            self._device = torch.device("cpu")

    def gather(self, *values: float) -> list[list[float]]:
        if self.size == 1:
            return [[value] for value in values]
        own = torch.tensor(values, dtype=torch.float32, device=self._device)
        parts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(parts, own, self._agreeing)
        return torch.stack(parts).T.tolist()

    def hold_in_step(self) -> None:
        """Like a gradient's all-reduce, it holds an accelerator's stream and not the host."""
        dist.all_reduce(self._token)
