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

import msgspec

from scalebench.launch import lifeline
from scalebench.launch.boot import boot
from scalebench.launch.messages import AgentSettings, Event, Exited, Launch, Pids


def main() -> None:
    settings = msgspec.json.decode(sys.argv[1], type=AgentSettings)
    # So that multiprocessing's and torch's own temporary files go when the scratch folder does.
    tempfile.tempdir = settings.scratch
    # The tracker stays outside the lifeline's group, to unlink semaphores after the group dies.
    resource_tracker.ensure_running()
    os.setsid()
    lifeline.attach(Path(settings.scratch))
    # Whatever a library prints must not reach the pipe that carries events.
    events = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)

    method = settings.start_method or ("forkserver" if sys.platform == "linux" else "spawn")
    if method == "forkserver":
        # Started first, so that its imports run beside this process's own.
        multiprocessing.set_forkserver_preload(list(settings.preload))
        forkserver.ensure_running()
    if _import_initialises_device() and not settings.start_method:
        method = "spawn"
    for line in sys.stdin.buffer:
        for event in _run(msgspec.json.decode(line, type=Launch), method):
            events.write(msgspec.json.encode(event) + b"\n")


def _import_initialises_device() -> bool:
    """Some vendors' builds do, and a device context does not survive a fork."""
    import torch

    kind = torch.accelerator.current_accelerator()
    if kind is None:
        return False
    is_initialized = getattr(getattr(torch, kind.type, None), "is_initialized", None)
    return is_initialized is None or bool(is_initialized())


def _run(launch: Launch, method: str) -> Iterator[Event]:
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

    ranks = launch.ranks
    # Not elastic_launch: that restarts failed jobs, and its store listens on every interface.
    context = start_processes(
        name="scalebench",
        entrypoint=boot,
        args={launch.local(rank): (launch, rank) for rank in ranks},
        envs={launch.local(rank): {} for rank in ranks},
        logs_specs=DefaultLogsSpecs(log_dir=os.devnull),
        start_method=method,
    )
    # The context's own wait() reports one failure and kills the rest, which hides who was first.
    processes = dict(zip(ranks, context._pc.processes, strict=True))  # type: ignore[attr-defined]
    yield Pids(tuple(process.pid for process in processes.values()))
    alive = set(ranks)
    while alive:
        # The timeout matters under spawn, where loader workers keep a dead rank's sentinel open.
        connection.wait([processes[rank].sentinel for rank in alive], timeout=0.2)
        for rank in sorted(alive):
            if (code := processes[rank].exitcode) is not None:
                alive.remove(rank)
                yield Exited(rank, code)
    context.close()


if __name__ == "__main__":
    main()
