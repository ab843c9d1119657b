"""The command-line process's handle on its agent."""

import os
import select
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch import environment, lifeline
from scalebench.launch.boot import RANK_MODULE
from scalebench.launch.messages import AgentSettings, Event, Launch

# The forkserver's socket lies beneath it, and a socket's path has room for about 100 bytes.
_LONGEST_TMP = 40


class AgentDied(ScalebenchError):
    """The agent is gone, most often because torch cannot be imported."""


class Agent:
    """One agent serves any number of launches, one after another."""

    def __init__(
        self,
        preload: tuple[str, ...] = (),
        start_method: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.environ = environment.for_ranks(variables=variables)
        """What a forked rank inherits, however long ago the agent started."""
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
                env=self.environ,
            )
            stack.enter_context(self._process)
            stack.callback(self._process.kill)
            stack.callback(os.close, held)
            self._cleanup = stack.pop_all()
        self._unread = b""
        self._is_closed = False
        self._user = threading.Lock()

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._cleanup.close()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around one call of the API. Two at once would take each other's events."""
        if self._is_closed:
            remedy = "Make the call inside its `with` block, or start a new Agent."
            raise UsageError("This Agent is closed.", remedy)
        if not self._user.acquire(blocking=False):
            remedy = "Wait for that call to return, or give each call an Agent of its own."
            raise UsageError("This Agent is in use by another call.", remedy)
        try:
            yield
        finally:
            self._user.release()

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
