"""Runs a command as the shell would have: on our own streams, and in our own process group.

Nothing ties it to this process, so it goes on if scalebench is killed.
"""

import resource
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_POLL_S = 0.05
# `timeout` and Slurm signal one process after another.
_WITNESS_WAIT_S = 0.2


class Exit(NamedTuple):
    code: int
    """Negative for a signal."""
    was_interrupted: bool


class _Witness:
    """Tells a signal for scalebench alone from one that the job has had as well, like Ctrl-C.

    It is an idle process in the same group, which dies of any signal that is sent to them all.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            self._process = subprocess.Popen(
                "cat", stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
            )
            resource.prlimit(self._process.pid, resource.RLIMIT_CORE, (0, 0))

    def has_died(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            return self._process is not None and self._process.wait(_WITNESS_WAIT_S) < 0
        return False

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


def run_through(
    words: Sequence[str],
    environ: Mapping[str, str],
    stdout: int | None,
    on_start: Callable[[], None] | None,
) -> Exit:
    """Raises OSError only if the command cannot be started."""
    received: list[int] = []
    was_interrupted = False
    with ExitStack() as stack:
        for number in _PASSED_ON if threading.current_thread() is threading.main_thread() else ():
            # One that is ignored, as under nohup, stays so in the job.
            if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, before)
        # MPI and Slurm hand their tasks open descriptors.
        job = subprocess.Popen(words, env=environ, stdout=stdout, close_fds=False)
        witness = _Witness()
        if on_start:
            on_start()
        while received or job.poll() is None:
            if received:
                went_to_all = witness.has_died()
                for sent in dict.fromkeys(received.pop(0) for _ in received[:]):
                    was_interrupted |= sent in _ENDING
                    if not went_to_all:
                        job.send_signal(sent)
                if went_to_all:
                    witness.close()
                    witness = _Witness()
            with suppress(subprocess.TimeoutExpired):
                job.wait(_POLL_S)
        witness.close()
    return Exit(job.returncode, was_interrupted)
