"""The first moments of a launch's processes, before anything of torch or the user's runs."""

import faulthandler
import importlib
import multiprocessing
import os
import signal
from pathlib import Path
from typing import NoReturn

import msgspec

from scalebench.launch import lifeline
from scalebench.launch.messages import LAUNCH, Launch, printed_file, stack_file
from scalebench.protection import inside
from scalebench.records import EXIT_CANNOT_RECORD
from scalebench.settings import masking
from scalebench.store.files import append_bytes

RANK_MODULE = "scalebench.rank.main"
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def enter(launch: Launch) -> None:
    """The root of every process tree calls this first: each of our ranks, and each subreaper."""
    for name, value in launch.environ.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.chdir(launch.cwd)
    if launch.protection:
        inside.enter(launch.protection)


def read_launch(scratch: str) -> Launch:
    return msgspec.json.decode(Path(scratch, LAUNCH).read_bytes(), type=Launch)


def boot(launch: Launch, rank: int) -> NoReturn:
    """A rank that the agent has started."""
    try:
        enter(launch)
    except OSError as error:
        said = f"Error: the rank cannot start: {error}\n"
        append_bytes(Path(launch.scratch, printed_file(rank)), said.encode(errors="replace"))
        os._exit(1)
    _run_rank(launch, rank)


def _run_rank(launch: Launch, rank: int) -> NoReturn:
    scratch = Path(launch.scratch)
    lifeline.attach(scratch)
    try:
        log = os.open(scratch / printed_file(rank), _APPEND, 0o600)
        stack = os.open(scratch / stack_file(rank), _APPEND, 0o600)
    except OSError:
        os._exit(EXIT_CANNOT_RECORD)
    os.dup2(log, 1)
    os.dup2(log, 2)
    masking.remember(launch.request.job.words, launch.request.options)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, stack, all_threads=True)

    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(launch.trial.devices),
        LOCAL_RANK=str(launch.local(rank)),
        LOCAL_WORLD_SIZE=str(launch.local_world_size),
    )
    # Otherwise each DataLoader starts a forkserver of its own, with a slow import of torch.
    multiprocessing.set_start_method("fork", force=True)

    code = importlib.import_module(RANK_MODULE).main(launch, rank)
    # Not sys.exit: gloo sometimes aborts while the interpreter shuts down.
    os._exit(code)
