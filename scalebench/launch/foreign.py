"""Runs another framework's command, and reads what it prints as it prints it."""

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
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from scalebench.launch import subreaper
from scalebench.launch.local import POLL_S, REAP_S, unkillable
from scalebench.launch.telemetry import Telemetry
from scalebench.launch.watchdog import MIN_SCRIPT_STALL_S, STALL_STEPS
from scalebench.logs.log_reader import LogReader
from scalebench.logs.text import Lines
from scalebench.probes import host
from scalebench.records import Ending, RankExit, Reason, Source
from scalebench.settings.masking import masked_text
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import Appender, append_bytes, write_whole

_TAIL_CHARACTERS = 20_000
_TRACEBACK = "Traceback (most recent call last)"
_ERROR_LINE = re.compile(r"^.*(?:\w*Error\b[:(]|Exception:|[Oo]ut of memory|error:|Killed).*", re.M)


class _Output:
    """Keeps what the command prints, and records its step lines."""

    def __init__(self, folder: Path, request: Request) -> None:
        self.reader = LogReader(layout.OUTPUT, request.pattern, request.fps_is)
        self.tail = ""
        """What has come since the last step line, and with it."""
        self.last_line_s: float | None = None
        self.longest_gap_s = 0.0
        self._folder = folder
        self._records = Appender(folder / layout.LOGGED)
        self._lines = Lines()
        self._written = 0
        self._source: Source | None = None

    def feed(self, data: bytes) -> None:
        append_bytes(self._folder / layout.OUTPUT, data.replace(b"\r\n", b"\n"))
        block, now_s = self._lines.feed(data), time.monotonic()
        self.tail = (self.tail + block)[-_TAIL_CHARACTERS:]
        self.reader.feed(block, now_s)
        if len(self.reader.printed) > self._written:
            self.longest_gap_s = max(self.longest_gap_s, now_s - (self.last_line_s or now_s))
            self.last_line_s, self.tail = now_s, block
            self._record()

    def _record(self) -> None:
        if result := self.reader.result():
            printed, source = result
            for record in ([source] if source != self._source else []) + printed[self._written :]:
                self._records.write(record)
            self._source, self._written = source, len(printed)

    def finish(self) -> None:
        self.tail += self._lines.rest()
        self.reader.finish(self._lines.rest(), time.monotonic())
        self._record()

    def last_words(self) -> str | None:
        # The first error is the cause; a launcher's own comes after it.
        lines = [line[:400] for line in self.tail.splitlines() if line.strip()]
        error = _ERROR_LINE.search("\n".join(line for line in lines if not line.startswith("  ")))
        return masked_text(error[0] if error else "".join(lines[-1:])).strip() or None

    def close(self) -> None:
        self._records.close()


def run_command(
    words: Sequence[str],
    environ: Mapping[str, str],
    request: Request,
    folder: Path,
    uuids: Sequence[str],
    is_enough: Callable[[LogReader], bool],
) -> None:
    """Until it ends or `is_enough`. However this returns, nothing that it started is left."""
    began_s, oom_before = time.monotonic(), host.oom_kills()
    reason: Reason = "interrupted"
    code = limit_s = None
    with (
        closing(_Output(folder, request)) as output,
        closing(Telemetry(folder, uuids)) as telemetry,
    ):
        terminal, process = _start(words, environ, request)
        try:
            assert process.stdout
            while True:
                has_ended = bool(select.select([process.stdout], [], [], 0)[0])
                _drain(terminal, output, 0 if has_ended else POLL_S)
                telemetry.sample_if_due(set())
                limit_s = _limit_s(request, output)
                if has_ended:
                    code = int(process.stdout.readline() or -signal.SIGKILL)
                    output.finish()
                    # A wrapper script may swallow its trainer's exit code.
                    reason = "failed" if code or _TRACEBACK in output.tail else "exited"
                elif is_enough(output.reader):
                    reason = "exited"
                elif time.monotonic() - (output.last_line_s or began_s) > limit_s:
                    reason = "stalled" if output.last_line_s else "no-start"
                else:
                    continue
                break
        finally:
            ending = Ending(
                reason=reason,
                ranks=(RankExit(code),),
                wall_s=time.monotonic() - began_s,
                limit_s=limit_s,
                oom_kills=host.oom_kills_since(oom_before),
                last_words=output.last_words(),
            )
            _stop(process, terminal)
            write_whole(folder / layout.ENDING, ending)


def _start(
    words: Sequence[str], environ: Mapping[str, str], request: Request
) -> tuple[int, "subprocess.Popen[bytes]"]:
    # On a terminal, programs in any language print each line at once.
    terminal, theirs = pty.openpty()
    # Wide, or a logger would fold its lines.
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 2000, 0, 0))
    try:
        return terminal, subprocess.Popen(
            # By its path: under -m, the user's own files could shadow any module.
            [sys.executable, subreaper.__file__, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=theirs,
            cwd=request.job.cwd,
            env=environ,
            start_new_session=True,
        )
    finally:
        os.close(theirs)


def _drain(terminal: int, output: _Output | None, wait_s: float) -> None:
    # A command that floods its output must not keep the deadlines from being looked at.
    until_s = time.monotonic() + 10 * POLL_S
    while time.monotonic() < until_s and select.select([terminal], [], [], wait_s)[0]:
        try:
            data = os.read(terminal, 1 << 16)
        except OSError:
            data = b""
        if not data:
            return
        if output:
            output.feed(data)
        wait_s = 0


def _limit_s(request: Request, output: _Output) -> float:
    if output.last_line_s is None:
        return request.start_timeout
    # A line stands for many steps, and the first may show how long those take.
    last = output.reader.printed[-1]
    gap_s = output.longest_gap_s or (last.step_s or 0) * min(last.step or 1, 100)
    return request.stall_timeout or max(MIN_SCRIPT_STALL_S, STALL_STEPS * gap_s)


def _stop(process: "subprocess.Popen[bytes]", terminal: int) -> None:
    assert process.stdin and process.stdout
    process.stdin.close()
    deadline_s = time.monotonic() + REAP_S
    while process.poll() is None and time.monotonic() < deadline_s:
        # What it prints while dying is no measurement, but must not block it.
        _drain(terminal, None, 0.02)
    stuck = process.poll() is None
    if stuck or process.returncode:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.stdout.close()
    os.close(terminal)
    if stuck:
        raise unkillable("A process of the command")
