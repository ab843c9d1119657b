"""What nodes say to each other: typed JSON lines. No message holds a path that its reader uses."""

import queue
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from scalebench.records import Node, RankExit
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout

_MAX_LINE_BYTES = 64 << 20
_HEARTBEAT_S = 1.0
_SILENCE_S = (5.0, 30.0)
FileKind = Literal["records", "log", "nccl", "telemetry"]


class Message(Struct, frozen=True, tag=True):
    pass


class Hello(Message, frozen=True):
    node: int
    terms: dict[str, str]
    """All that must be the same on every node, by the names that the user knows."""
    about: Node


class Data(Message, frozen=True):
    kind: FileKind
    rank: int
    content: bytes


class Exit(Message, frozen=True):
    rank: int
    code: int
    oom_kills: int | None


class Answers(Message, frozen=True):
    ranks: dict[int, RankExit]


class Ended(Message, frozen=True):
    pass


class Start(Message, frozen=True):
    trial: Trial
    plan: Plan
    """For its numbers. A node keeps its own devices, data and options."""
    allowance_s: float


class Question(Message, frozen=True):
    pass


class End(Message, frozen=True):
    pass


class Done(Message, frozen=True):
    report: Any


class GaveUp(Message, frozen=True):
    message: str
    remedy: str
    is_mistake: bool = False


ToLeader = Hello | Data | Exit | Answers | Ended | GaveUp
ToFollower = Start | Question | End | Done | GaveUp


def file_of(kind: FileKind, folder: Path, node: int, rank: int) -> Path:
    if kind == "telemetry":
        return layout.telemetry(folder, node)
    name = {"records": layout.rank_records, "log": layout.rank_log, "nccl": layout.nccl_log}
    return name[kind](folder, rank)


def silence_s(request: Request) -> float:
    least, most = _SILENCE_S
    return min(most, max(least, request.stall_timeout or most))


class Channel:
    """Threads keep it alive and read it, so that a busy node is never taken for a lost one."""

    def __init__(self, connection: socket.socket, incoming: Any, silence_s: float) -> None:
        self.lost: Literal["silent", "closed"] | None = None
        self.silence_s = silence_s
        self.own_address, self.peer_address = (
            connection.getsockname()[0],
            connection.getpeername()[0],
        )
        connection.settimeout(silence_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._decode = msgspec.json.Decoder(incoming).decode
        self._inbox: queue.Queue[Any] = queue.Queue()
        self._sending = threading.Lock()
        self._over = threading.Event()
        for job in (self._read, self._beat):
            threading.Thread(target=job, daemon=True).start()

    def _read(self) -> None:
        end = "closed"
        try:
            with self._socket.makefile("rb") as lines:
                while line := lines.readline(_MAX_LINE_BYTES):
                    if line != b"\n":
                        self._inbox.put(self._decode(line))
        except (ConnectionError, msgspec.DecodeError, ValueError, RecursionError):
            pass  # It hung up, or is no scalebench.
        except OSError:
            end = "silent"
        self._over.set()
        self._inbox.put(end)

    def _beat(self) -> None:
        while not self._over.wait(_HEARTBEAT_S):
            self._write(b"\n")

    def _write(self, data: bytes) -> None:
        # The reading thread tells of a lost peer, after all that it had still sent.
        with self._sending, suppress(OSError):
            try:
                if not self._over.is_set():
                    self._socket.sendall(data)
            except TimeoutError:
                # Half a line is out, so nothing can follow it.
                self._over.set()
                self._inbox.put("silent")

    def send(self, message: Message) -> None:
        self._write(msgspec.json.encode(message) + b"\n")

    def receive(self, timeout_s: float) -> Message | None:
        """None if nothing came in time, or the peer is lost."""
        try:
            message = None if self.lost else self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(message, str):
            self.lost = "silent" if message == "silent" else "closed"
            return None
        return message

    def hang_up(self) -> None:
        with self._sending, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self, wait_s: float = 2.0) -> None:
        """Closing with a heartbeat unread would reset the connection, and lose the last words."""
        self.hang_up()
        self._over.wait(wait_s)
        self._over.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
