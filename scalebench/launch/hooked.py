"""Ranks under a command of the user's, such as a shell script or another environment's Python.

The command runs as written, with site_hook/ on PYTHONPATH. The hook finds the process that would
start the training, and takeover.py has that process start our ranks.
"""

import importlib.util
import json
import os
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from scalebench.errors import UsageError
from scalebench.launch import environment
from scalebench.launch.command import Command
from scalebench.launch.local import LocalRanks
from scalebench.launch.messages import EVENTS, Event, Launch, printed_file
from scalebench.launch.processes import REAP_S
from scalebench.launch.site_hook.scalebench_restart import BRIEFING, REFUSAL
from scalebench.launch.telemetry import Telemetry
from scalebench.records import Raised
from scalebench.settings.environment import recorded
from scalebench.settings.launchers import LAUNCHERS
from scalebench.store import layout
from scalebench.store.files import Appender, Follower, append_bytes

OTHER_STARTERS = ("srun", "sbatch", "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "horovodrun")
"""They start processes where scalebench can neither measure them nor protect files."""

_SITE_HOOK = str(Path(__file__).with_name("site_hook"))
# What a rank imports beside torch and NumPy. A Python that lacks one borrows ours.
_LENT = ("scalebench", "msgspec", "psutil", "pynvml")


def with_site_hook(environ: dict[str, str]) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (_SITE_HOOK, environ.get("PYTHONPATH"))))
    return {**environ, "PYTHONPATH": path}


def refusal_of(starter: str) -> UsageError:
    return UsageError(
        f"scalebench cannot reach the ranks that {starter} starts.",
        f"Drop {starter} from the command. If it chooses where the job runs, have it start "
        "scalebench itself; or add --from-log.",
    )


def _folder_that_holds(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return str(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])


def lent_packages() -> dict[str, str]:
    return {name: _folder_that_holds(name) for name in _LENT}


class _Hook:
    """Takes the agent's place."""

    def start(self, launch: Launch) -> None:
        given = {**environment.for_ranks(), **launch.environ}
        briefing = {
            "launchers": {name: subcommand for name, (_, subcommand) in LAUNCHERS.items()},
            # The script and its arguments, which may hold secrets: the folder is private.
            "line": launch.words,
            "packages": lent_packages(),
            "given": recorded({name: value for name, value in given.items() if value is not None}),
        }
        append_bytes(Path(launch.scratch, BRIEFING), json.dumps(briefing).encode())
        self._events = Follower(Path(launch.scratch, EVENTS), Event)
        self.command = Command(launch)

    def events(self, timeout_s: float) -> list[Event]:
        self.command.read(timeout_s)
        return self._events.new_records()


class HookedRanks(LocalRanks):
    def __init__(self, launch: Launch, telemetry: Telemetry) -> None:
        hook = _Hook()
        super().__init__(launch, telemetry, hook)
        self._command = hook.command
        self._has_failed = False

    def listen(self, timeout_s: float) -> None:
        super().listen(timeout_s)
        if self.alive and not self._has_failed and (mistake := self._mistake()):
            self._fail(mistake)

    def _mistake(self) -> UsageError | None:
        # The process that starts the ranks never exits, so a command that does has failed.
        if self._command.code is not None:
            said = self._command.last_words()
            return UsageError(
                f"The command exited with {self._command.code} before any training was measured."
                + (f" It printed: {said}" if said else ""),
                "See that it trains with PyTorch and waits for it. Other jobs need --from-log.",
            )
        if self.pids:
            return None
        with suppress(FileNotFoundError):
            return UsageError(*json.loads((self._scratch / REFUSAL).read_text()))
        for process in self._command.descendants():
            with suppress(psutil.Error, OSError):
                if process.name() in OTHER_STARTERS:
                    return refusal_of(process.name())
                if _trains_without_the_hook(process):
                    return UsageError(
                        "The command replaces PYTHONPATH, through which scalebench reaches it.",
                        "Add to it instead, as in PYTHONPATH=$PYTHONPATH:src.",
                    )
        return None

    def _fail(self, mistake: UsageError) -> None:
        """Recorded as the error of a rank, if possible one that never started."""
        self._has_failed = True
        rank = min(self.alive - self.pids.keys() or self.alive)
        append_bytes(self._scratch / printed_file(rank), self._command.tail.encode())
        error = Raised(
            kind="early-exit",
            message=mistake.message,
            remedy=mistake.remedy,
            where=None,
            at_s=time.monotonic(),
        )
        with closing(Appender(layout.rank_records(self.folder, rank))) as out:
            out.write(error)

    def kill(self) -> None:
        super().kill()
        self._command.stop()

    def reap(self) -> None:
        """`kill` has waited for the command's whole tree."""
        self._finish_logs(time.monotonic() + REAP_S)


def _trains_without_the_hook(process: psutil.Process) -> bool:
    """Such a job would train on, unmeasured."""
    environ = process.environ()
    # A process that is just ending, or being replaced by exec, shows no variables.
    if not environ or _SITE_HOOK in environ.get("PYTHONPATH", ""):
        return False
    if any(Path(word).name in LAUNCHERS for word in process.cmdline()[1:4]):
        return True
    return "libtorch" in Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
