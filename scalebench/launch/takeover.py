"""The process of a command that would have started the training. It starts our ranks instead."""

import importlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from scalebench.launch import agent_main, environment
from scalebench.launch.boot import RANK_MODULE, read_launch
from scalebench.launch.messages import EVENTS
from scalebench.settings import launchers
from scalebench.settings.environment import recorded
from scalebench.store.files import Appender
from scalebench.text import humanize


def take_over(scratch: str, words: list[str], given: dict[str, str]) -> None:
    """Returns when the ranks have ended.

    `words` are what this Python was started to run, and `given` the variables that the command got.
    """
    # A script that was recognised only when it went to train may have started loader workers.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    launch, command = read_launch(scratch), ["python", *words]
    start = launchers.read_start(command)
    assert start
    os.environ.update(start.variables)
    environment.restore(given, launch)
    changed = {n: v for n, v in recorded(os.environ).items() if given.get(n) != v}
    threads = changed.get("OMP_NUM_THREADS", "")
    if launch.request.threads:
        changed.pop("OMP_NUM_THREADS", None)
    elif threads.isdecimal() and int(threads):
        launch = replace(launch, plan=replace(launch.plan, threads=int(threads)))
    notes = [f"The command ran at every launch, and its ranks in {sys.executable}."]
    if changed:
        settings = humanize.series(f"{name}={value}" for name, value in sorted(changed.items()))
        notes.append(f"The ranks ran with {settings}, as the command sets.")
    # This process has the launch's variables and protection already, and ranks inherit both.
    launch = replace(
        launch,
        words=tuple(command),
        cwd=os.getcwd(),
        environ={},
        protection=None,
        notes=tuple(notes),
    )
    importlib.import_module(RANK_MODULE)
    must_spawn = launch.request.start_method == "spawn" or agent_main.import_initialises_device()
    events = Appender(Path(scratch, EVENTS))
    for event in agent_main.run_ranks(launch, "spawn" if must_spawn else "fork"):
        events.write(event)
