"""Runs the script as torchrun would, until it has been measured."""

import atexit
import gc
import io
import itertools
import math
import multiprocessing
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
from scalebench.launch.messages import printed_file
from scalebench.rank import torch_internals
from scalebench.rank.group import NEVER
from scalebench.rank.patching import patch
from scalebench.rank.runtime import Rank
from scalebench.rank.script import launcher_effects
from scalebench.rank.script.arguments import override_arguments
from scalebench.rank.script.controls import ControllingObserver, StopScript
from scalebench.rank.script.hooks import install_hooks
from scalebench.rank.script.observer import Observer
from scalebench.records import Finished
from scalebench.settings.goal import goal_of

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)

# Far from any that a script would give another rank.
_UNCOMMON_SEED = 1_987_654_321


class Watcher(Protocol):
    """It raises StopScript from within the script when it has seen enough."""

    @property
    def observer(self) -> Observer: ...

    def finish(self) -> Finished: ...


def run_script(rank: Rank, watcher: Watcher) -> Finished:
    _set_environment(rank)
    _take_over_rendezvous(rank)
    _lift_timeouts(rank)
    _take_over_spawn(rank)
    if rank.trial.task != "check":
        # Forked ranks would share the forkserver's seeds, where separate processes draw their own.
        np.random.seed()
        torch.default_generator.seed()
    if rank.trial.task in ("verify", "alone") and rank.index == 0:
        # A script that sets no seed then starts from the same weights at both sizes.
        torch.default_generator.manual_seed(_UNCOMMON_SEED + rank.request.seed)
    if goal_of(rank.request):
        rank.reseed()
    install_hooks(watcher.observer)
    override_arguments(rank, watcher.observer)
    atexit._clear()
    try:
        _run_until_stopped(rank, watcher.observer)
        watcher.observer.active = False
        finished = watcher.finish()
        atexit._run_exitfuncs()
    finally:
        _flush_open_files()
    return finished


def _run_until_stopped(rank: Rank, observer: Observer) -> None:
    try:
        _run(launcher_effects.prepare(rank))
    except StopScript:
        pass
    except (StopIteration, RuntimeError) as error:
        # A script whose loader never ends is not prepared for `verify` to end it.
        is_cut = isinstance(observer, ControllingObserver) and observer.cut is not None
        if not (is_cut and isinstance(error.__cause__ or error, StopIteration)):
            raise
    except SystemExit as error:
        if error.code:
            message = f"The script exited with {error.code!r}. {_last_words(rank)}"
            raise UsageError(message.strip(), "Read the rank's log.") from error


def _flush_open_files() -> None:
    """The rank will leave by os._exit, which does not."""
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) in _BUFFERED:
            with suppress(OSError, ValueError):
                each.flush()


def _run(words: list[str]) -> None:
    # A script may choose how its workers start, which Python allows only while nothing has chosen.
    multiprocessing.set_start_method(None, force=True)
    if words[0] == "-m":
        sys.argv = words[1:]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path.insert(0, str(Path(words[0]).resolve().parent))
        runpy.run_path(os.path.abspath(words[0]), run_name="__main__")


def _last_words(rank: Rank) -> str:
    with suppress(OSError, IndexError):
        log = Path(rank.launch.scratch, printed_file(rank.index)).read_text(errors="replace")
        return "It last printed: " + log.strip().splitlines()[-1][:300]
    return ""


def _set_environment(rank: Rank) -> None:
    ranks, launch = str(rank.trial.devices), rank.launch
    nodes = math.ceil(rank.trial.devices / rank.plan.on_first_node(rank.trial.devices))
    if "SLURM_PROCID" in os.environ:
        # They describe srun's one task per node, and many scripts would go by them.
        os.environ.update(
            SLURM_PROCID=str(rank.index),
            SLURM_LOCALID=str(launch.local(rank.index)),
            SLURM_NTASKS=ranks,
        )
    os.environ.update(
        GROUP_RANK=str(launch.node),
        GROUP_WORLD_SIZE=str(nodes),
        ROLE_RANK=str(rank.index),
        ROLE_WORLD_SIZE=ranks,
        # Libraries look for these. Nothing listens there: see _take_over_rendezvous.
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID="scalebench",
        TORCHELASTIC_RESTART_COUNT="0",
        TORCHELASTIC_MAX_RESTARTS="0",
        OMP_NUM_THREADS=str(rank.plan.threads),
    )


def _take_over_rendezvous(rank: Rank) -> None:
    """Whatever address the script names, its ranks meet through the launch's own store."""
    meetings = itertools.count()
    index, devices, group = rank.index, rank.trial.devices, rank.group

    @patch("rendezvous", dist.distributed_c10d)
    def _(_: Any, url: str, rank: int = -1, world_size: int = -1, **__: Any) -> Iterator[Any]:
        query = {name: values[0] for name, values in parse_qs(urlparse(url).query).items()}
        if rank < 0:
            rank = int(query.get("rank", os.environ["RANK"]))
        if world_size < 0:
            world_size = int(query.get("world_size", os.environ["WORLD_SIZE"]))
        if (rank, world_size) != (index, devices):
            raise UsageError(
                f"The script ignores the launch: rank {index} of {devices} joins as "
                f"rank {rank} of a hard-coded world size of {world_size}.",
                "Let init_process_group read RANK and WORLD_SIZE, or pass the count as {gpus}.",
            )
        return iter([(group.store_for(f"script/{next(meetings)}"), rank, world_size)])


def _lift_timeouts(rank: Rank) -> None:
    """NCCL gives up after ten minutes, in which another rank may still be compiling."""
    # For groups that are split from another, as a device mesh's are.
    dist.distributed_c10d.default_pg_nccl_timeout = NEVER

    @patch(torch_internals.name_of(torch_internals.NEW_GROUP), dist.distributed_c10d)
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        # init_process_group has just given the script's timeout to the store that we share.
        rank.group.store_for("script").set_timeout(NEVER)
        return original(*args, **kwargs | {"timeout": NEVER})


class _Joined:
    """What spawn(join=False) returns, for processes that have already ended."""

    def __init__(self) -> None:
        self.processes: list[Any] = []

    def join(self, *_: Any, **__: Any) -> bool:
        return True

    def pids(self) -> list[int]:
        return []


def _take_over_spawn(rank: Rank) -> None:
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
        is_emulated = rank.launch.is_emulated and nprocs == rank.trial.devices
        if nprocs != rank.launch.local_world_size and not is_emulated:
            raise UsageError(
                f"The script ignores the launch: it spawns {nprocs} processes, not "
                f"{rank.launch.local_world_size}.",
                "Pass it the count with {gpus}.",
            )
        fn(rank.launch.local(rank.index), *args)
        if rank.launch.local(rank.index):
            # What follows the spawn is the parent's to run, once.
            raise SystemExit(0)
        return _Joined()

    module = sys.modules["torch.multiprocessing.spawn"]
    for name in ("spawn", "start_processes"):
        patch(name, torch.multiprocessing, module)(spawn)
