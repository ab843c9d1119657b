"""The parent of a command or of the user's launcher. It outlives scalebench only to clean up.

Launchers put their workers in sessions of their own, where no lifeline reaches. As a subreaper
this process inherits every orphan, so nothing that the command starts can leave its tree.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from scalebench.launch.boot import enter, read_launch
from scalebench.launch.messages import LAUNCH

_CANNOT_START = 127
_PR_SET_CHILD_SUBREAPER = 36
# A launcher needs SIGTERM to stop what it has started elsewhere, as in a container.
_GRACE_S = 3.0


def _living() -> list[psutil.Process]:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return psutil.Process().children(recursive=True)


def _end_all() -> None:
    kill_from_s = time.monotonic() + _GRACE_S
    for process in _living():
        with suppress(psutil.Error):
            process.terminate()
            process.resume()
    while processes := _living():
        for process in processes if time.monotonic() > kill_from_s else ():
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def main() -> None:
    """stdin closes when the command is to end; stdout takes its exit code; stderr is its output."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A scheduler signals every process at once, and this one must be the last to go.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    launch = read_launch(sys.argv[1])
    try:
        enter(launch)
        command = subprocess.Popen(launch.words, stdin=subprocess.DEVNULL, stdout=2)
    except OSError as error:
        print(f"Error: cannot start {launch.words[0]}: {error.strerror}", file=sys.stderr)
        print(_CANNOT_START, flush=True)
        return
    try:
        while command.poll() is None and not select.select([0], [], [], 0.05)[0]:
            pass
        if command.returncode is not None:
            with suppress(BrokenPipeError):
                os.write(1, b"%d\n" % command.returncode)
    finally:
        _end_all()
        # It may hold secrets, and scalebench may have been killed before it could clean up.
        Path(launch.scratch, LAUNCH).unlink(missing_ok=True)


if __name__ == "__main__":
    main()
