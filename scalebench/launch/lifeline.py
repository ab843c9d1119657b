"""Ties a process group's life to a FIFO that scalebench holds open.

However scalebench ends, SIGKILL included, its end of the FIFO closes and the kernel kills the
group: stopped ranks and hung loader workers too. PR_SET_PDEATHSIG cannot do this, because a
rank's parent is the forkserver.
"""

import fcntl
import os
import signal
from pathlib import Path

NAME = "lifeline"


def hold(folder: Path) -> int:
    """Makes the FIFO. Closing the descriptor kills every group that has attached."""
    os.mkfifo(folder / NAME, 0o600)
    return os.open(folder / NAME, os.O_RDWR)


def attach(folder: Path) -> None:
    """Makes the caller a group leader, and its group dependent on the holder."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    fd = os.open(folder / NAME, os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
    try:
        os.read(fd, 1)
    except BlockingIOError:
        return
    # End of file: the holder was already gone, so no signal will come.
    os.killpg(0, signal.SIGKILL)
