"""The stronger protection: a private mount namespace, in which writes land in an upper layer."""

import json
import os
import select
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from scalebench.protection import mounts

# A file server that does not answer holds up whoever looks at its mount.
_ANSWER_S = 30.0
_CAPABILITIES_V3 = 0x20080522


class Namespace:
    """Raises OSError where the machine forbids it, or `layer` cannot hold an upper layer."""

    def __init__(
        self,
        layer: Path,
        carried: Path,
        through: Sequence[str] = (),
        channels: Sequence[str] = (),
        hidden: Sequence[str] = (),
    ) -> None:
        self._holder = subprocess.Popen(
            [sys.executable, "-I", "-S", mounts.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
        self.pid = self._holder.pid
        try:
            new_users = self._hear()["new_users"]
            self.maps_all_ids = not new_users or _map_ids(self.pid)
            order = {"layer": str(layer), "carried": str(carried), "new_users": new_users}
            self._tell({**order, "through": through, "channels": channels, "hidden": hidden})
            built = self._hear()
        except BaseException:
            self.close()
            raise
        self.uppers = {path: Path(upper) for path, upper in built["uppers"].items()}
        self.read_only: list[str] = built["read_only"]

    def _tell(self, order: dict[str, Any]) -> None:
        assert self._holder.stdin
        self._holder.stdin.write(json.dumps(order).encode() + b"\n")
        self._holder.stdin.flush()

    def _hear(self) -> Any:
        assert self._holder.stdout
        if not select.select([self._holder.stdout], [], [], _ANSWER_S)[0]:
            raise TimeoutError("a mounted file system does not answer")
        news = json.loads(self._holder.stdout.readline() or '{"error": "its process was killed"}')
        if "error" in news:
            raise OSError(news["error"])
        return news

    def close(self) -> None:
        self._holder.kill()
        # Unmounting waits for what the job wrote to reach the disk.
        with suppress(subprocess.TimeoutExpired):
            self._holder.communicate(timeout=_ANSWER_S)


def _map_ids(pid: int) -> bool:
    """Gives each id its own number in the namespace. Without privilege, only ours can have one."""
    process = Path(f"/proc/{pid}")
    (process / "setgroups").write_text("deny")
    maps_all = True
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        ranges = [line.split() for line in Path("/proc/self", name).read_text().splitlines()]
        try:
            (process / name).write_text("".join(f"{at} {at} {count}\n" for at, _, count in ranges))
        except PermissionError:
            (process / name).write_text(f"{own} {own} 1")
            maps_all = False
    return maps_all


def join(pid: int) -> None:
    """Moves the calling process, which must have one thread, into a namespace's view."""
    folder = os.getcwd()
    users, view, root = (
        os.open(f"/proc/{pid}/{name}", os.O_RDONLY) for name in ("ns/user", "ns/mnt", "root")
    )
    new_users = not os.path.samestat(os.fstat(users), os.stat("/proc/self/ns/user"))
    if new_users:
        mounts.call("setns", users, mounts.NEW_USERS)
    mounts.call("setns", view, mounts.NEW_MOUNTS)
    # Under a chroot, the namespace's own root is not the view's.
    os.fchdir(root)
    os.chroot(".")
    os.chdir(folder)
    for fd in (users, view, root):
        os.close(fd)
    if new_users and os.geteuid():
        # Joining grants every capability, with which the job could write to its read-only files.
        mounts.call("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24))
