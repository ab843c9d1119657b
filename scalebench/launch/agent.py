"""The command-line process's handle on its agent."""

import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch import lifeline
from scalebench.launch.boot import RANK_MODULE
from scalebench.launch.messages import AgentSettings, Event, Launch
from scalebench.probes import host

# The forkserver's socket lies beneath it, and a socket's path has room for about 100 bytes.
_LONGEST_TMP = 40
_LAUNCHER_PREFIXES = ("PET_", "TORCHELASTIC_")
_LAUNCHER_NAMES = ("MASTER_ADDR", "MASTER_PORT", "GROUP_RANK", "ROLE_RANK", "ROLE_WORLD_SIZE")


class AgentDied(ScalebenchError):
    """The agent is gone, most often because torch cannot be imported."""


def rank_environment(
    inherited: Mapping[str, str], meeting: tuple[str, int] | None = None
) -> dict[str, str]:
    """The user's environment less another launcher's settings; on one node, kept to loopback."""
    environ = {
        name: value
        for name, value in inherited.items()
        if not name.startswith(_LAUNCHER_PREFIXES) and name not in _LAUNCHER_NAMES
    }
    # Naming the interface also spares gloo a look-up of the host's name, which may stall.
    if meeting is None:
        environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    elif interface := host.interface_towards(meeting[0]):
        # NCCL is left to its own choice, which prefers a faster fabric.
        environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    # Libraries size their pools when they are imported; ranks set torch's count themselves.
    environ.setdefault("OMP_NUM_THREADS", "1")
    environ["PYTHONUNBUFFERED"] = "1"
    paths = [os.path.abspath(p) for p in environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    home = Path(__file__).resolve().parents[2]
    if home.name not in ("site-packages", "dist-packages"):
        paths.append(str(home))
    environ["PYTHONPATH"] = os.pathsep.join(paths)
    return environ


class Agent:
    """One agent serves any number of launches, one after another."""

    def __init__(self, preload: tuple[str, ...] = (), start_method: str | None = None) -> None:
        self._environ = rank_environment(os.environ)
        with ExitStack() as stack:
            try:
                parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMP else "/tmp"
                folder = tempfile.TemporaryDirectory("", "scalebench-", parent, True)
                self.scratch = Path(stack.enter_context(folder))
                self._log = self.scratch / "agent.log"
                log = stack.enter_context(self._log.open("wb"))
                held = lifeline.hold(self.scratch)
            except OSError as error:
                message = f"Cannot make a temporary folder: {error.strerror}."
                raise UsageError(message, "Set TMPDIR to a local folder with space.") from error
            modules = ("torch", "torch._dynamo", *preload, RANK_MODULE)
            settings = AgentSettings(str(self.scratch), modules, start_method)
            module = "scalebench.launch.agent_main"
            self._process = subprocess.Popen(
                [sys.executable, "-m", module, msgspec.json.encode(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # An empty folder: `-m` would let the user's own files shadow any module.
                cwd=self.scratch,
                env=self._environ,
            )
            stack.enter_context(self._process)
            stack.callback(self._process.kill)
            stack.callback(os.close, held)
            self._cleanup = stack.pop_all()
        self._unread = b""

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def environment_changes(self, meeting: tuple[str, int] | None = None) -> dict[str, str | None]:
        """A forked rank has the environment of the agent's start, which may be long ago."""
        now = rank_environment(os.environ, meeting)
        names = {name for name, _ in now.items() ^ self._environ.items()}
        return {name: now.get(name) for name in names}

    def start(self, launch: Launch) -> None:
        assert self._process.stdin
        line = msgspec.json.encode(launch) + b"\n"
        # events() reports a dead agent, with the reason.
        with suppress(BrokenPipeError):
            while line:
                line = line[os.write(self._process.stdin.fileno(), line) :]

    def events(self, timeout_s: float) -> list[Event]:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], timeout_s)[0]:
            # The resource tracker shares the pipe, so it need not close with the agent.
            if self._process.poll() is None:
                return []
            raise self._death()
        data = os.read(self._process.stdout.fileno(), 1 << 16)
        if not data:
            raise self._death()
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [msgspec.json.decode(line, type=Event) for line in lines]

    def _death(self) -> AgentDied:
        lines = self._log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if "Error" in line and not line.startswith(" ")]
        reason = errors[0] if errors else f"it ended with code {self._process.wait()}"
        return AgentDied(
            f"The launcher, which imports torch, stopped: {reason.rstrip('.')}.",
            "Check the install with `scalebench doctor`, and the machine's free memory.",
        )
