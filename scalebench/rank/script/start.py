"""Runs the script as torchrun would, until it has been measured."""

import atexit
import itertools
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qs, urlparse

import numpy as np
import torch
import torch.distributed as dist

from scalebench.errors import UsageError
from scalebench.rank.job import BareJob
from scalebench.rank.script.director import Measured
from scalebench.rank.script.hooks import install_hooks
from scalebench.rank.script.observer import Observer
from scalebench.rank.script.patching import patch
from scalebench.rank.script.saves import protect_files
from scalebench.records import Finished
from scalebench.store import layout


class Watcher(Protocol):
    """It raises Measured from within the script when it has seen enough."""

    observer: Observer

    def finish(self) -> Finished: ...


def run_script(job: BareJob, watcher: Watcher) -> Finished:
    _set_environment(job)
    _take_over_rendezvous(job)
    _take_over_spawn(job)
    # Forked ranks would share the forkserver's seeds, where separate processes draw their own.
    np.random.seed()
    torch.default_generator.seed()
    folder = Path(job.launch.folder)
    flush = protect_files(
        folder.parent / layout.MADE, folder / layout.SHADOW, Path(job.launch.scratch, "files")
    )
    install_hooks(watcher.observer)
    atexit._clear()
    try:
        _run(list(job.launch.words))
    except Measured:
        pass
    except SystemExit as error:
        if error.code:
            message = f"The script exited with {error.code!r}. {_last_words(job)}"
            raise UsageError(message.strip(), "Read the rank's log.") from error
    finally:
        # The rank will leave by os._exit, which does neither.
        flush()
    watcher.observer.active = False
    finished = watcher.finish()
    atexit._run_exitfuncs()
    flush()
    return finished


def _run(words: list[str]) -> None:
    if words[0] == "-m":
        sys.argv = words[1:]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path.insert(0, str(Path(words[0]).resolve().parent))
        runpy.run_path(os.path.abspath(words[0]), run_name="__main__")


def _last_words(job: BareJob) -> str:
    with suppress(OSError, IndexError):
        log = layout.rank_log(Path(job.launch.folder), job.rank).read_text(errors="replace")
        return "It last printed: " + log.strip().splitlines()[-1][:300]
    return ""


def _set_environment(job: BareJob) -> None:
    ranks, launch = str(job.trial.devices), job.launch
    if "SLURM_PROCID" in os.environ:
        # They describe srun's one task per node, and many scripts would go by them.
        os.environ.update(
            SLURM_PROCID=str(job.rank),
            SLURM_LOCALID=str(launch.local(job.rank)),
            SLURM_NTASKS=ranks,
        )
    os.environ.update(
        GROUP_RANK=str(launch.node),
        GROUP_WORLD_SIZE=str(job.plan.nodes_for(job.trial.devices)),
        ROLE_RANK=str(job.rank),
        ROLE_WORLD_SIZE=ranks,
        # Libraries look for these. Nothing listens there: see _take_over_rendezvous.
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID="scalebench",
        TORCHELASTIC_RESTART_COUNT="0",
        TORCHELASTIC_MAX_RESTARTS="0",
        OMP_NUM_THREADS=str(job.plan.threads),
    )


def _take_over_rendezvous(job: BareJob) -> None:
    """Whatever address the script names, its ranks meet through the launch's own store."""
    meetings = itertools.count()

    @patch("rendezvous", dist.distributed_c10d)
    def _(_: Any, url: str, rank: int = -1, world_size: int = -1, **__: Any) -> Iterator[Any]:
        query = {name: values[0] for name, values in parse_qs(urlparse(url).query).items()}
        if rank < 0:
            rank = int(query.get("rank", os.environ["RANK"]))
        if world_size < 0:
            world_size = int(query.get("world_size", os.environ["WORLD_SIZE"]))
        if (rank, world_size) != (job.rank, job.trial.devices):
            raise UsageError(
                f"The script ignores the launch: rank {job.rank} of {job.trial.devices} joins as "
                f"rank {rank} of a hard-coded world size of {world_size}.",
                "Let init_process_group read RANK and WORLD_SIZE, or pass the count as {gpus}.",
            )
        return iter([(job.group.store_for(f"script/{next(meetings)}"), rank, world_size)])


class _Joined:
    """What spawn(join=False) returns, for processes that have already ended."""

    def __init__(self) -> None:
        self.processes: list[Any] = []

    def join(self, *_: Any, **__: Any) -> bool:
        return True

    def pids(self) -> list[int]:
        return []


def _take_over_spawn(job: BareJob) -> None:
    """The processes that a script would start exist already, so each runs its own share."""

    def spawn(
        original: Any,
        fn: Callable[..., Any],
        args: Any = (),
        nprocs: int = 1,
        *more: Any,
        **kw: Any,
    ) -> Any:
        if dist.is_initialized():
            return original(fn, args, nprocs, *more, **kw)
        if nprocs != len(job.launch.ranks):
            raise UsageError(
                f"The script ignores the launch: it spawns {nprocs} processes, not "
                f"{len(job.launch.ranks)}.",
                "Pass it the count with {gpus}.",
            )
        fn(job.launch.local(job.rank), *args)
        if job.launch.local(job.rank):
            # What follows the spawn is the parent's to run, once.
            raise SystemExit(0)
        return _Joined()

    module = sys.modules["torch.multiprocessing.spawn"]
    for name in ("spawn", "start_processes"):
        patch(name, torch.multiprocessing, module)(spawn)
