"""What nodes say to each other: typed JSON. No message holds a path that its reader uses."""

import os
import queue
import socket
import struct
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from scalebench.records import Node, RankExit
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout

_MAX_MESSAGE_BYTES = 64 << 20
_HEARTBEAT_S = 1.0
_SILENCE_S = (5.0, 30.0)
FileKind = Literal["steps", "records", "log", "nccl", "trace", "telemetry"]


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
    name = {
        "steps": layout.rank_steps,
        "records": layout.rank_records,
        "log": layout.rank_log,
        "nccl": layout.nccl_log,
        "trace": layout.rank_trace,
    }
    return name[kind](folder, rank)


def silence_s(request: Request) -> float:
    least, most = _SILENCE_S
    return min(most, max(least, request.stall_timeout or most))


class Channel:
    """Threads keep it alive and read it, so that a busy node is never taken for a lost one."""

    def __init__(self, connection: socket.socket, incoming: Any, silence_s: float) -> None:
        self.lost: Literal["silent", "closed"] | None = None
        self.silence_s = silence_s
        self.own_address = connection.getsockname()[0]
        self.peer_address = connection.getpeername()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A Connection needs a blocking descriptor, so the kernel keeps the time limit.
        connection.setblocking(True)
        limit = struct.pack("ll", *divmod(round(silence_s * 1e6), 1_000_000))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, limit)
        self._socket = connection
        # Only its send_bytes and recv_bytes may be used: send and recv would pickle.
        self._frames = Connection(os.dup(connection.fileno()))
        self._decode = msgspec.json.Decoder(incoming).decode
        self._inbox: queue.Queue[Any] = queue.Queue()
        self._sending = threading.Lock()
        self._over = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def _read(self) -> None:
        try:
            while True:
                if data := self._frames.recv_bytes(_MAX_MESSAGE_BYTES):
                    self._inbox.put(self._decode(data))
        except (EOFError, ConnectionError, msgspec.DecodeError, ValueError, RecursionError):
            self._lose("closed")  # It hung up, or is no scalebench.
        except OSError as error:
            # A message that is too long or cut short raises with no errno.
            self._lose("silent" if error.errno else "closed")

    def _lose(self, how: Literal["silent", "closed"]) -> None:
        self._over.set()
        self._inbox.put(how)

    def _send_heartbeats(self) -> None:
        while not self._over.wait(_HEARTBEAT_S):
            self._write(b"")

    def _write(self, data: bytes) -> None:
        # The reading thread tells of a lost peer, after all that it had still sent.
        with self._sending, suppress(OSError):
            try:
                if not self._over.is_set():
                    self._frames.send_bytes(data)
            except BlockingIOError:
                # The time limit passed with half a message out, so nothing can follow it.
                self._lose("silent")

    def send(self, message: Message) -> None:
        self._write(msgspec.json.encode(message))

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
        """Closing with a heartbeat unread would reset the connection, and lose the last message."""
        self.hang_up()
        self._over.wait(wait_s)
        self._over.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        with self._sending:
            self._frames.close()
        self._socket.close()
