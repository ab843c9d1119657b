"""The process that builds a launch's view of the file systems, and holds its namespace.

The view is a new root. In it every file system is under an overlay, or failing that is read-only;
only the kernel's own and the launch's folders are as they were. This file is run by its path, so
that it starts in milliseconds, and therefore imports nothing of scalebench.
"""

import ctypes
import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import Any

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
SHARED_MEMORY = "/dev/shm"
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 32, 4096, 8192, 16384, 1 << 18
# A remount must repeat these. Their values are the same for statvfs and for mount.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_KERNEL_FOLDERS = ("/proc", "/sys")
_KERNEL_TYPES = {"proc", "sysfs", "devtmpfs", "devpts", "mqueue", "hugetlbfs", "cgroup", "cgroup2"}
# A folder that has to be rebuilt entry by entry costs a mount or a copy for each.
_MOST_ENTRIES = 2000
_LARGEST_COPY = 1 << 20
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Any) -> int:
    """Calls the C library, and raises as the os module does."""
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def is_within(path: str, *folders: str) -> bool:
    return any((path + "/").startswith(folder.rstrip("/") + "/") for folder in folders)


def mount_table() -> dict[int, tuple[str, str]]:
    """Each mount's path and type, by its id."""
    table = {}
    with open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            words = line.split(b" ")
            path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), words[4])
            table[int(words[0])] = os.fsdecode(path), os.fsdecode(words[words.index(b"-") + 1])
    return table


def _mount(source: str, target: str, flags: int = 0, kind: str = "", options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    call("mount", *paths, kind.encode(), flags, options.encode())


def _mount_id(path: str) -> int:
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        with open(f"/proc/self/fdinfo/{fd}") as lines:
            return next(int(line.split()[1]) for line in lines if line.startswith("mnt_id:"))
    finally:
        os.close(fd)


def _mode(path: str) -> int:
    """0 for what this user cannot reach, and so the job cannot either."""
    try:
        return os.lstat(path).st_mode
    except OSError:
        return 0


class View:
    def __init__(self, layer: str, carried: str, is_privileged: bool) -> None:
        self._layer, self._carried, self._is_privileged = layer, carried, is_privileged
        self._table = mount_table()
        self._points = {path for path, _ in self._table.values()} | {SHARED_MEMORY}
        self._stage = f"{layer}/stage"
        self.root = f"{self._stage}/root"
        self.uppers: dict[str, str] = {}
        self.read_only: list[str] = []
        """What the user could have written to, but no overlay covers."""
        self._count = 0
        os.makedirs(self._stage)
        _mount("tmpfs", self._stage, kind="tmpfs", options="mode=700")
        os.mkdir(self.root)

    def _new_folder(self, parent: str) -> str:
        self._count += 1
        os.mkdir(folder := f"{parent}/{self._count}")
        return folder

    def try_overlay(self) -> None:
        """Some file systems take an upper layer, yet lack the attributes that it needs."""
        lower, target = self._new_folder(self._stage), self._new_folder(self._stage)
        os.makedirs(f"{lower}/folder/entry")
        self._overlay(lower, self._new_folder(self._layer), target)
        shutil.rmtree(f"{target}/folder")
        os.makedirs(f"{target}/folder/entry")
        shutil.rmtree(f"{target}/folder")

    def _overlay(self, lower: str, upper: str, target: str, flags: int = 0) -> None:
        work = self._new_folder(os.path.dirname(upper))
        # By descriptor, since a path may hold the commas and colons that separate options.
        fds = [os.open(folder, os.O_PATH) for folder in (lower, upper, work)]
        options = "lowerdir={},upperdir={},workdir={}".format(*(f"/proc/self/fd/{n}" for n in fds))
        # Only a privileged overlay can rename a folder of the lower layer.
        options += ",redirect_dir=on,metacopy=off" if self._is_privileged else ",userxattr"
        try:
            _mount("overlay", target, flags, "overlay", options + ",index=off")
        finally:
            for fd in fds:
                os.close(fd)
            # The kernel makes it with mode 000, which would trouble whoever deletes a killed run.
            with suppress(FileNotFoundError):
                os.chmod(f"{work}/work", 0o700)

    def _beneath(self, path: str) -> list[str]:
        """The mount points beneath a path that are beneath no other."""
        found = [point for point in self._points if point != path and is_within(point, path)]
        outermost: list[str] = []
        for point in sorted(found):
            if not is_within(point, *outermost):
                outermost.append(point)
        return outermost

    def place(self, path: str, is_bound: bool = False) -> None:
        """Puts a path into the view, with all beneath it. `is_bound` if the original is there."""
        mode = _mode(path)
        if not mode or stat.S_ISLNK(mode):
            return
        kind = self._table.get(_mount_id(path), ("", ""))[1]
        is_data = stat.S_ISDIR(mode) or stat.S_ISREG(mode)
        is_the_kernels = path in ("/dev", *_KERNEL_FOLDERS) or kind in _KERNEL_TYPES
        if (is_the_kernels and path != SHARED_MEMORY) or not is_data:
            if not is_bound:
                _mount(path, self.root + path, _BIND | _RECURSIVE)
            for point in [] if path in _KERNEL_FOLDERS else self._beneath(path):
                self.place(point, is_bound=True)
            return
        inner = None
        is_writable = kind != "autofs" and not os.statvfs(path).f_flag & os.ST_RDONLY
        if is_writable and stat.S_ISDIR(mode):
            with suppress(OSError):
                inner = self._cover(path)
        if inner is None:
            self._bind_read_only(path)
            if is_writable and (stat.S_ISDIR(mode) or os.access(path, os.W_OK)):
                self.read_only.append(path)
        for point in self._beneath(path) if inner is None else inner:
            self.place(point, is_bound=inner is None)

    def _cover(self, path: str) -> list[str]:
        """Mounts an overlay, and returns the paths that have to be placed on top of it."""
        lower, inner = path, self._beneath(path)
        if inner and not self._is_privileged:
            # The kernel will not show an unprivileged user what mounts hide.
            lower, inner = self._rebuild(path)
        if path == SHARED_MEMORY:
            upper = self._new_folder(self._memory_like(path))
        else:
            upper = self.uppers[path] = self._new_folder(self._layer)
            self._take_carried(path, upper, inner)
        found = os.stat(path)
        os.chmod(upper, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
        with suppress(OSError):
            os.chown(upper, found.st_uid, found.st_gid)
        self._overlay(lower, upper, self.root + path, os.statvfs(path).f_flag & _LOCKED_FLAGS)
        return inner

    def _memory_like(self, path: str) -> str:
        """As fast and as large as the original, and freed with the namespace."""
        folder, room = self._new_folder(self._stage), os.statvfs(path)
        _mount("tmpfs", folder, kind="tmpfs", options=f"size={room.f_blocks * room.f_frsize}")
        return folder

    def _rebuild(self, path: str) -> tuple[str, list[str]]:
        """A copy of a folder's links and small files, with a mount point for each other entry."""
        names = os.listdir(path)
        if len(names) > _MOST_ENTRIES:
            raise OSError(f"{path} has too many entries")
        copy, inner = self._new_folder(self._stage), []
        for name in names:
            source, target = os.path.join(path, name), f"{copy}/{name}"
            # Other programs remove their files meanwhile.
            with suppress(FileNotFoundError, PermissionError):
                found = os.lstat(source)
                is_small = stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_COPY
                if stat.S_ISLNK(found.st_mode):
                    os.symlink(os.readlink(source), target)
                elif is_small and os.access(source, os.R_OK | os.W_OK):
                    shutil.copy2(source, target)
                elif stat.S_ISDIR(found.st_mode):
                    os.mkdir(target)
                    inner.append(source)
                else:
                    os.mknod(target)
                    inner.append(source)
        return copy, inner

    def _take_carried(self, path: str, upper: str, but: Collection[str]) -> None:
        if not os.path.isdir(self._carried + path):
            return
        for name in os.listdir(self._carried + path):
            entry = os.path.join(path, name)
            if not any(is_within(other, entry) for other in but):
                os.rename(self._carried + entry, f"{upper}/{name}")
            elif entry not in but:
                os.mkdir(f"{upper}/{name}")
                self._take_carried(entry, f"{upper}/{name}", but)

    def _bind_read_only(self, path: str) -> None:
        """The mounts beneath it come along as they are, so the caller has to place each."""
        target = self.root + path
        _mount(path, target, _BIND | _RECURSIVE)
        _mount("", target, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED_FLAGS)

    def let_through(self, path: str) -> None:
        _mount(path, self.root + path, _BIND)

    def hide(self, path: str) -> None:
        _mount("tmpfs", self.root + path, _READ_ONLY, "tmpfs")

    def become_root(self) -> None:
        os.chdir(self.root)
        _mount(".", "/", _MOVE)
        os.chroot(".")


def _hold() -> None:
    try:
        call("unshare", NEW_MOUNTS)
        _say(new_users=False)
    except PermissionError:
        call("unshare", NEW_MOUNTS | NEW_USERS)
        _say(new_users=True)
    order = json.loads(sys.stdin.readline())
    # Before any mount, or it would appear outside too.
    _mount("", "/", _RECURSIVE | _PRIVATE)
    with open("/proc/self/uid_map") as ids:
        is_privileged = ids.read().split() == ["0", "0", "4294967295"]
    view = View(order["layer"], order["carried"], is_privileged and not order["new_users"])
    view.try_overlay()
    view.place("/")
    # Through an overlay, a socket or a FIFO is another one, with nobody at its other end.
    for path in order["channels"]:
        with suppress(OSError):
            if stat.S_ISSOCK(mode := _mode(path)) or stat.S_ISFIFO(mode):
                view.let_through(path)
    for path in order["through"]:
        view.let_through(path)
    for path in order["hidden"]:
        view.hide(path)
    view.become_root()
    _say(uppers=view.uppers, read_only=view.read_only)
    sys.stdin.read()


def _say(**news: object) -> None:
    print(json.dumps(news), flush=True)


if __name__ == "__main__":
    try:
        _hold()
    except OSError as error:
        _say(error=error.strerror or str(error))
