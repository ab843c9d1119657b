"""The agent's process: it owns the forkserver and starts each launch's ranks from it.

It decides nothing. Watching and ending ranks is left to the command-line process, which has no
torch and so cannot be brought down by it.
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing import connection, forkserver, resource_tracker
from pathlib import Path
from typing import Any

import msgspec

from scalebench.launch import lifeline
from scalebench.launch.boot import boot
from scalebench.launch.messages import AgentSettings, Event, Exited, Launch, Spawned


def main() -> None:
    settings = msgspec.json.decode(sys.argv[1], type=AgentSettings)
    # So that multiprocessing's own temporary files go when the scratch folder does.
    tempfile.tempdir = settings.scratch
    # The tracker stays outside the lifeline's group, to unlink semaphores after the group dies.
    resource_tracker.ensure_running()
    os.setsid()
    lifeline.attach(Path(settings.scratch))
    # Whatever a library prints must not reach the pipe that carries events.
    events = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)

    method = settings.start_method or "forkserver"
    if method == "forkserver":
        # Started first, so that its imports run beside this process's own.
        multiprocessing.set_forkserver_preload(list(settings.preload))
        forkserver.ensure_running()
    if import_initialises_device() and not settings.start_method:
        method = "spawn"
    for line in sys.stdin.buffer:
        for event in run_ranks(msgspec.json.decode(line, type=Launch), method):
            events.write(msgspec.json.encode(event) + b"\n")


def import_initialises_device() -> bool:
    """Some vendors' builds do, and a device context does not survive a fork."""
    import torch

    kind = torch.accelerator.current_accelerator()
    if kind is None:
        return False
    is_initialized = getattr(getattr(torch, kind.type, None), "is_initialized", None)
    return is_initialized is None or bool(is_initialized())


def run_ranks(launch: Launch, method: str) -> Iterator[Event]:
    # Not torch's launchers: they kill the rest at a first failure, which hides who was first.
    context: Any = multiprocessing.get_context(method)
    processes = {rank: context.Process(target=boot, args=(launch, rank)) for rank in launch.ranks}
    for rank, process in processes.items():
        process.start()
        yield Spawned(rank, process.pid)
    alive = set(processes)
    while alive:
        # The timeout matters under spawn, where loader workers keep a dead rank's sentinel open.
        connection.wait([processes[rank].sentinel for rank in alive], timeout=0.2)
        for rank in sorted(alive):
            if (code := processes[rank].exitcode) is not None:
                alive.remove(rank)
                yield Exited(rank, code)


if __name__ == "__main__":
    main()
