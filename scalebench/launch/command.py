"""Runs another program under a subreaper, and reads what it prints as it prints it."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil

from scalebench.launch import environment
from scalebench.launch.messages import LAUNCH, Launch
from scalebench.launch.pauses import PauseWatch
from scalebench.launch.processes import REAP_S, Processes, State, unkillable
from scalebench.launch.telemetry import Telemetry
from scalebench.logs.log_reader import LogReader
from scalebench.logs.text import Lines
from scalebench.protection import inside
from scalebench.records import Source
from scalebench.settings.masking import masked_text
from scalebench.store import layout
from scalebench.store.files import Appender, append_bytes
from scalebench.store.masked_log import MaskedLog
from scalebench.text.nccl_lines import last_error

IsEnough = Callable[[LogReader], bool]

_TAIL_CHARACTERS = 20_000
# A command that floods its output must not keep the supervisor from its deadlines.
_READ_BYTES = 1 << 20
# Finding a command's processes walks the whole process table.
_LIST_EVERY_S = 1.0
_TRACEBACK = "Traceback (most recent call last)"
_ERROR_LINE = re.compile(r"^.*(?:\w*Error\b[:(]|Exception:|[Oo]ut of memory|error:|Killed).*", re.M)


class Command:
    """A program and all that it starts. Its output is kept in the launch's folder."""

    def __init__(self, launch: Launch) -> None:
        self.code: int | None = None
        self.tail = ""
        self.lines = Lines()
        self._output = MaskedLog(Path(launch.folder, layout.OUTPUT))
        append_bytes(Path(launch.scratch, LAUNCH), msgspec.json.encode(launch))
        # On a terminal, programs in any language print each line at once.
        terminal, theirs = pty.openpty()
        self._terminal = os.fdopen(terminal, "rb", buffering=0)
        # Wide, or a logger would fold its lines.
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 2000, 0, 0))
        with os.fdopen(theirs, "wb") as output:
            self._subreaper = subprocess.Popen(
                [sys.executable, "-m", "scalebench.launch.subreaper", launch.scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                # Not the user's folder: `-m` would let their files shadow any module.
                cwd=launch.scratch,
                env=environment.for_ranks(),
                start_new_session=True,
            )

    def read(self, timeout_s: float) -> str:
        """The whole lines printed since the last call. Sets `code` once the program has ended."""
        codes = self._subreaper.stdout
        if self._terminal.closed or self.code is not None or codes is None:
            time.sleep(timeout_s)
            return ""
        has_ended = bool(select.select([codes], [], [], 0)[0])
        data = self._drain(0 if has_ended else timeout_s)
        self._output.write(data.replace(b"\r\n", b"\n"))
        block = self.lines.feed(data)
        self.tail = (self.tail + masked_text(block))[-_TAIL_CHARACTERS:]
        if has_ended:
            self.code = int(codes.readline() or -signal.SIGKILL)
            self.tail += masked_text(self.lines.rest())
            self._output.flush()
        return block

    def _drain(self, timeout_s: float) -> bytes:
        data = bytearray()
        # Linux raises EIO once no process has the terminal open.
        with suppress(OSError):
            while len(data) < _READ_BYTES and select.select([self._terminal], [], [], timeout_s)[0]:
                if not (piece := self._terminal.read(1 << 16)):
                    break
                data += piece
                timeout_s = 0
        return bytes(data)

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._subreaper.pid).children(recursive=True)
        return []

    def last_words(self) -> str | None:
        # The first error is the cause; a launcher's own comes after it.
        lines = [line[:400] for line in self.tail.splitlines() if line.strip()]
        error = _ERROR_LINE.search("\n".join(line for line in lines if not line.startswith("  ")))
        words = error[0] if error else "".join(lines[-1:])
        if cause := last_error(self.tail):
            words += f" {cause}"
        return masked_text(words).strip() or None

    def stop(self) -> None:
        """Returns once nothing that the program started is left."""
        process = self._subreaper
        assert process.stdin and process.stdout
        if self._terminal.closed:
            return
        process.stdin.close()
        deadline_s = time.monotonic() + REAP_S
        while process.poll() is None and time.monotonic() < deadline_s:
            # What it prints while dying is no measurement, but must not block it.
            self._drain(0.02)
        if process.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        self._terminal.close()
        if process.returncode is None:
            raise unkillable("A process of the command")


class LoggedCommand(Processes):
    """A command that is measured by its step lines. It counts as one rank."""

    def __init__(self, launch: Launch, telemetry: Telemetry, is_enough: IsEnough) -> None:
        super().__init__(range(1))
        self._reader = LogReader(layout.OUTPUT, launch.request.pattern, launch.request.fps_is)
        self._records = Path(launch.folder, layout.LOGGED)
        self._telemetry, self._is_enough = telemetry, is_enough
        self._written = 0
        self._source: Source | None = None
        self._marks = launch.environ.get(inside.MARKS)
        self._first_line_s: float | None = None
        self._command = Command(launch)
        self._pids: list[int] = []
        self._listed_s = 0.0
        # Its launcher runs on while its ranks are stopped, and nothing says which is which.
        self.pauses = PauseWatch(self._recent_pids, holds_job=any)

    def _recent_pids(self) -> list[int]:
        if not self._pids or time.monotonic() - self._listed_s > _LIST_EVERY_S:
            self._pids = [process.pid for process in self._command.descendants()]
            self._listed_s = time.monotonic()
        return self._pids

    def listen(self, timeout_s: float) -> None:
        command = self._command
        before = self._reader.printed[-1:]
        if block := command.read(timeout_s):
            self._reader.feed(block, time.monotonic())
        if self._reader.printed[-1:] != before:
            # An error from before the latest step line was not fatal.
            command.tail = block if command.code is None else block + command.lines.rest()
            self._mark_first_step()
            self.pauses.saw_progress()
            self._record()
        if command.code is not None and self.alive:
            self.codes[0] = command.code
            self._reader.finish(command.lines.rest(), time.monotonic())
            self._record()
        self._telemetry.sample_if_due({})

    def _mark_first_step(self) -> None:
        """Training began before its first line, and the gap to the second shows how long before."""
        if self._marks and self._first_line_s is None:
            self._first_line_s = time.monotonic()
            inside.mark_first_step(self._marks, (p.pid for p in self._command.descendants()))
        elif self._marks and self._first_line_s:
            # Half a gap before the first line: a cache may be written just before the first step.
            inside.mark_first_step(self._marks, (), 1.5 * (time.monotonic() - self._first_line_s))
            self._marks = None

    def _record(self) -> None:
        if result := self._reader.result():
            printed, source = result
            if self._source and source.format != self._source.format:
                self._written = 0
            with closing(Appender(self._records)) as out:
                if source != self._source:
                    out.write(source)
                for record in printed[self._written :]:
                    out.write(record)
            self._source, self._written = source, len(printed)

    def state(self, finished: set[int]) -> State:
        if self.alive:
            return "exited" if self._is_enough(self._reader) else "running"
        # A wrapper script may swallow its trainer's exit code.
        return "failed" if self.codes[0] or _TRACEBACK in self._command.tail else "exited"

    def last_words(self) -> str | None:
        return self._command.last_words()

    def kill(self) -> None:
        self._command.stop()
