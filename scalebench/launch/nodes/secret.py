"""The secret that the nodes of a run share, and how two of them prove it to each other."""

import os
import secrets
import socket
import tempfile
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path
from typing import Literal

from scalebench.errors import UsageError

VARIABLE = "SCALEBENCH_SECRET"
FILE = "~/.scalebench/secret"
HOW_TO_SHARE = (
    f"Set {VARIABLE} to one long random value on every node, or copy {FILE} from node 0 to the "
    "others."
)
Proof = Literal["proved", "other-secret", "no-scalebench"]

_PROOF_S = 10.0


def shared_secret() -> bytes:
    return os.fsencode(os.environ.get(VARIABLE, "")).strip() or _from_file()


def _from_file() -> bytes:
    path = Path(os.path.expanduser(FILE))
    try:
        if not path.exists():
            _create(path)
        status, secret = path.stat(), path.read_bytes().strip()
    except OSError as error:
        message = f"Cannot keep scalebench's secret in {path} ({error.strerror})."
        raise UsageError(message, f"Set {VARIABLE} to one long random value.") from error
    if status.st_mode & 0o077:
        raise UsageError(f"Other users can open {path}.", f"Run: chmod 600 {path}")
    if not secret:
        raise UsageError(f"{path} is empty.", "Remove it, and a new one will be made.")
    return secret


def _create(path: Path) -> None:
    """A link appears whole and replaces nothing, on NFS too, so racing nodes get one winner."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
        file.write(secrets.token_hex(32) + "\n")
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)


def hang_up(connection: socket.socket) -> None:
    """Also ends a read that another thread is waiting in."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def prove(connection: socket.socket, secret: bytes, is_leader: bool) -> Proof:
    """Each side challenges the other, and reads a few hundred bytes at most.

    Node 0 challenges first, so that it answers nothing for a stranger.
    """
    turns = [deliver_challenge, answer_challenge]
    connection.setblocking(True)
    # For the whole exchange, which a time limit on each read would let a stranger draw out.
    timer = threading.Timer(_PROOF_S, hang_up, [connection])
    timer.daemon = True
    timer.start()
    try:
        with Connection(os.dup(connection.fileno())) as frames:
            for turn in turns if is_leader else reversed(turns):
                turn(frames, secret)
    except AuthenticationError:
        return "other-secret"
    # Before Python 3.12, what is no challenge fails an assertion.
    except (OSError, EOFError, AssertionError, ValueError):
        return "no-scalebench"
    finally:
        timer.cancel()
    return "proved"
