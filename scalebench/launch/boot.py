"""The first moments of a rank's process, before anything of torch or the user's runs."""

import faulthandler
import importlib
import multiprocessing
import os
import signal
from pathlib import Path
from typing import NoReturn

from scalebench.launch import lifeline
from scalebench.launch.messages import Launch, stack_file
from scalebench.records import EXIT_CANNOT_RECORD
from scalebench.store import layout

RANK_MODULE = "scalebench.rank.main"
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def boot(launch: Launch, rank: int) -> NoReturn:
    scratch = Path(launch.scratch)
    lifeline.attach(scratch)
    try:
        log = os.open(layout.rank_log(Path(launch.folder), rank), _APPEND, 0o666)
        stack = os.open(scratch / stack_file(rank), _APPEND, 0o600)
    except OSError:
        os._exit(EXIT_CANNOT_RECORD)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, stack, all_threads=True)

    for name, value in launch.environ.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(launch.trial.devices),
        LOCAL_RANK=str(launch.local(rank)),
        LOCAL_WORLD_SIZE=str(len(launch.ranks)),
    )
    os.chdir(launch.cwd)
    # Otherwise each DataLoader starts a forkserver of its own, with a slow import of torch.
    multiprocessing.set_start_method("fork", force=True)

    code = importlib.import_module(RANK_MODULE).main(launch, rank)
    # Every rank is done with the group. Interpreter exit could only add gloo's abort at exit.
    os._exit(code)
