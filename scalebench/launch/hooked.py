"""Ranks that the user's own launcher starts. site_hook/sitecustomize.py puts our hooks in them."""

import os
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from scalebench.launch.command import Command
from scalebench.launch.local import LocalRanks
from scalebench.launch.messages import EVENTS, Event, Launch
from scalebench.launch.telemetry import Telemetry
from scalebench.records import Raised
from scalebench.store import layout
from scalebench.store.files import Appender, Follower, append_bytes

_SITE_HOOK = str(Path(__file__).with_name("site_hook"))


def with_site_hook(environ: dict[str, str], scratch: str | None = None) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (_SITE_HOOK, environ.get("PYTHONPATH"))))
    if scratch:
        environ = {**environ, "SCALEBENCH_LAUNCH": scratch}
    return {**environ, "PYTHONPATH": path}


class _Launcher:
    """Takes the agent's place."""

    def start(self, launch: Launch) -> None:
        self._events = Follower(Path(launch.scratch, EVENTS), Event)
        self.command = Command(launch)

    def events(self, timeout_s: float) -> list[Event]:
        self.command.read(timeout_s)
        return self._events.new_records()


class HookedRanks(LocalRanks):
    def __init__(self, launch: Launch, telemetry: Telemetry) -> None:
        launcher = _Launcher()
        super().__init__(launch, telemetry, launcher)
        self._command = launcher.command
        self._has_failed = False

    def listen(self, timeout_s: float) -> None:
        super().listen(timeout_s)
        if self._has_failed or not self.alive:
            return
        # A rank's parent never exits, so a launcher that does has failed.
        if self._command.code is not None:
            said = self._command.last_words()
            self._fail(
                f"The command exited with {self._command.code} before its ranks were measured."
                + (f" It printed: {said}" if said else ""),
                "Have it start {gpus} ranks with torchrun. The log has its output.",
            )
        elif len(self.pids) < len(self.ranks) and self._drops_the_hook():
            self._fail(
                "The command replaces PYTHONPATH, through which scalebench reaches its ranks.",
                "Add to it instead, as in PYTHONPATH=$PYTHONPATH:src.",
            )

    def _drops_the_hook(self) -> bool:
        """Such ranks would train on, unmeasured and with no protection of files."""
        for process in self._command.descendants():
            with suppress(psutil.Error):
                environ = process.environ()
                if "LOCAL_RANK" in environ and _SITE_HOOK not in environ.get("PYTHONPATH", ""):
                    return True
        return False

    def _fail(self, message: str, remedy: str) -> None:
        """Recorded as the error of a rank, if possible one that never started."""
        self._has_failed = True
        rank = min(self.alive - self.pids.keys() or self.alive)
        append_bytes(layout.rank_log(self.folder, rank), self._command.tail.encode())
        now_s = time.monotonic()
        error = Raised(kind="early-exit", message=message, remedy=remedy, where=None, at_s=now_s)
        with closing(Appender(layout.rank_records(self.folder, rank))) as out:
            out.write(error)

    def kill(self) -> None:
        super().kill()
        self._command.stop()

    def reap(self) -> None:
        """`kill` has waited for the launcher's whole tree."""
