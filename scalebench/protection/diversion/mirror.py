"""The tree as a launch sees it: what it has written, over the user's files less those it removed.

All of the state is on disk, so the launch's processes share it.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import mmap
import os

# The os module's functions are about to be replaced; these stay as they are.
import posix
import stat
from contextlib import suppress
from typing import Any, NamedTuple

WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# In the state file, one byte says whether any of the user's entries is covered or removed. The
# rest changes whenever a path may have come to lead elsewhere.
STATE_BYTES = 9
_MOST_LINKS = 40
_MOST_REMEMBERED = 1 << 16
_SHARED_MEMORY = "/dev/shm/"


class Entry(NamedTuple):
    path: str
    """As the job knows it, without links. The root is ''."""
    actual: str
    """Where it is, or where a call will find that it is not."""
    mode: int
    """0 if there is none."""
    shows_original: bool
    """Whether the user's entry at this path, if there is one, has not been removed."""
    is_mirrored: bool
    is_direct: bool = False
    """It is written in place: the launch's own, or the kernel's."""


def failure(code: int, path: Any) -> OSError:
    return OSError(code, os.strerror(code), path)


def _mode(path: str) -> int:
    try:
        return posix.lstat(path or "/").st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


class Mirror:
    def __init__(self, tree: str, state: str, direct: list[str], hidden: list[str]) -> None:
        self.tree, self._state_folder = tree, state
        self._direct = tuple(f"{folder}/" for folder in (*direct, "/dev", "/proc", "/sys"))
        self._hidden = set(hidden)
        self._own = tuple(f"{folder}/" for folder in direct)
        fd = posix.open(f"{state}/state", os.O_RDWR)
        self.state = mmap.mmap(fd, STATE_BYTES)
        posix.close(fd)
        self._folders: dict[str, Entry] = {}
        self._folders_at = b""

    def _changed(self, covers: bool = False) -> None:
        if covers:
            self.state[0] = 1
        self.state[1:] = os.urandom(STATE_BYTES - 1)

    def _marker(self, kind: str, path: str) -> str:
        return f"{self._state_folder}/{kind}-{hashlib.sha256(os.fsencode(path)).hexdigest()}"

    def note_shared_memory(self) -> None:
        """Before the launch: what is there now is the user's."""
        with suppress(FileNotFoundError):
            for name in posix.listdir(_SHARED_MEMORY):
                os.mknod(self._marker("found", _SHARED_MEMORY + name))

    def _is_direct(self, path: str) -> bool:
        if (path + "/").startswith(self._own):
            return True
        if not (path + "/").startswith(_SHARED_MEMORY):
            return (path + "/").startswith(self._direct)
        # Native code makes its files there, and multiprocessing its heap.
        top = "/".join(path.split("/")[:4])
        is_new = top != _SHARED_MEMORY[:-1] and not _mode(self._marker("found", top))
        return is_new and (bool(_mode(top)) or top.startswith(_SHARED_MEMORY + "pym-"))

    def as_known(self, actual: str) -> str:
        is_inside = (actual + "/").startswith(self.tree + "/")
        return (actual[len(self.tree) :] or "/") if is_inside else actual

    def find(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry:
        name = os.fsdecode(path)
        if not name:
            raise failure(errno.ENOENT, path)
        if not name.startswith("/"):
            start = posix.getcwd() if dir_fd is None else posix.readlink(f"/proc/self/fd/{dir_fd}")
            name = f"{start}/{name}"
        if self._folders_at != self.state[:] or len(self._folders) > _MOST_REMEMBERED:
            self._folders, self._folders_at = {}, self.state[:]
        try:
            return self._walk(self.as_known(name).rstrip("/"), follow, 0)
        except OSError as error:
            raise failure(error.errno or errno.EIO, path) from None

    def is_untouched(self, path: Any) -> bool:
        """A quick yes for a plain file in a known folder where nothing has been written."""
        name = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(name, str) or self._folders_at != self.state[:]:
            return False
        whole = name if name.startswith("/") else f"{posix.getcwd()}/{name}"
        parent = whole.rpartition("/")[0]
        folder = self._folders.get(parent)
        # Through a link, the kernel might come to another folder than the job should.
        if folder is None or folder.is_mirrored or folder.actual != parent:
            return False
        return stat.S_ISREG(_mode(name))

    def _walk(self, path: str, follow: bool, links: int) -> Entry:
        if not path:
            return Entry("", "/", stat.S_IFDIR, True, True)
        parent, _, name = path.rpartition("/")
        folders = self._folders
        folder = folders.get(parent)
        if folder is None:
            folder = self._walk(parent, True, links)
            if not stat.S_ISDIR(folder.mode):
                raise failure(errno.ENOTDIR if folder.mode else errno.ENOENT, path)
            # Links among direct entries change without notice.
            if not folder.is_direct:
                folders[parent] = folder
        if name in ("", "."):
            return folder
        if name == "..":
            return self._walk(folder.path.rpartition("/")[0], True, links)
        entry = self.child(folder, name)
        if not (follow and stat.S_ISLNK(entry.mode)):
            return entry
        if links > _MOST_LINKS:
            raise failure(errno.ELOOP, path)
        target = posix.readlink(entry.actual)
        if entry.path.startswith("/proc/") and not (_mode(target) and target.startswith("/")):
            # Such a link may lead to a pipe or a deleted file, which only the kernel can follow.
            return entry._replace(mode=posix.stat(entry.actual).st_mode)
        target = self.as_known(target) if target.startswith("/") else f"{folder.path}/{target}"
        return self._walk(target.rstrip("/"), True, links + 1)

    def child(self, folder: Entry, name: str) -> Entry:
        path = f"{folder.path}/{name}"
        if self._is_direct(path):
            return Entry(path, path, _mode(path), True, False, True)
        # /dev is direct, yet /dev/shm is not.
        may_differ = folder.is_mirrored or folder.is_direct
        shows = folder.shows_original
        if shows and may_differ and self.state[0]:
            shows = not _mode(self._marker("removed", path))
        original = _mode(path) if shows else 0
        mirrored = _mode(self.tree + path) if may_differ else 0
        if original and (not mirrored or (stat.S_ISDIR(mirrored) and stat.S_ISDIR(original))):
            return Entry(path, path, original, True, bool(mirrored))
        return Entry(path, self.tree + path, mirrored, shows, bool(mirrored))

    def is_plain(self, folder: Entry) -> bool:
        """Whether the kernel's own listing of it is right."""
        return folder.is_direct or not (folder.is_mirrored or folder.path in self._hidden)

    def names(self, folder: Entry) -> list[str]:
        if folder.path in self._hidden:
            return []
        names = posix.listdir(folder.actual)
        if folder.is_mirrored and folder.actual != self.tree + folder.path:
            if self.state[0]:
                removed = set(posix.listdir(self._state_folder))
                markers = {name: self._marker("removed", f"{folder.path}/{name}") for name in names}
                names = [name for name in names if markers[name].rpartition("/")[2] not in removed]
            names = list(dict.fromkeys(names + posix.listdir(self.tree + folder.path)))
        return names

    def _is_original(self, entry: Entry) -> bool:
        return bool(entry.mode) and not entry.is_direct and entry.actual != self.tree + entry.path

    def _mirror_folder(self, path: str) -> None:
        if not _mode(self.tree + path):
            self._mirror_folder(path.rpartition("/")[0])
            with suppress(FileExistsError):
                posix.mkdir(self.tree + path)
            self._changed()

    def _make_room(self, entry: Entry) -> str:
        """Where an entry is made or removed, if the user's rights to its folder allow that."""
        if entry.is_direct:
            return entry.actual
        folder = self.find(entry.path.rpartition("/")[0] or "/")
        if not posix.access(folder.actual, os.W_OK):
            raise failure(errno.EACCES, entry.path)
        self._mirror_folder(folder.path)
        return self.tree + entry.path

    def make(self, entry: Entry, maker: Any) -> None:
        """Calls `maker` with the place for a new folder, link or node."""
        if entry.mode:
            raise failure(errno.EEXIST, entry.path)
        maker(self._make_room(entry))
        if not entry.is_direct:
            self._changed()

    def for_writing(self, entry: Entry, flags: int) -> str:
        """The file to open in place of this one."""
        if not entry.mode:
            return self._make_room(entry) if flags & os.O_CREAT else entry.actual
        is_refused = flags & os.O_CREAT and flags & os.O_EXCL
        if stat.S_ISDIR(entry.mode) and flags & os.O_TMPFILE == os.O_TMPFILE:
            return self.own_copy(entry)
        if is_refused or not (flags & WRITES and stat.S_ISREG(entry.mode)):
            return entry.actual
        if not posix.access(entry.actual, os.W_OK):
            raise failure(errno.EACCES, entry.path)
        return self.own_copy(entry, is_emptied=bool(flags & os.O_TRUNC))

    def own_copy(self, entry: Entry, is_emptied: bool = False) -> str:
        """Where an entry may be changed. One of the user's is copied there first."""
        if not self._is_original(entry):
            return entry.actual
        copy = self.tree + entry.path
        if stat.S_ISDIR(entry.mode):
            self._mirror_folder(entry.path)
            return copy
        self._mirror_folder(entry.path.rpartition("/")[0])
        lock = posix.open(f"{self._state_folder}/state", os.O_RDWR)
        try:
            # Or two ranks would each make a copy, and one's writes would be lost.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _mode(copy):
                partial = copy.rpartition("/")[0] + "/.scalebench-copy"
                _copy(entry, partial, is_emptied)
                posix.rename(partial, copy)
                self._changed(covers=True)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            posix.close(lock)
        return copy

    def remove(self, entry: Entry, is_folder: bool) -> None:
        if not entry.mode:
            raise failure(errno.ENOENT, entry.path)
        if is_folder != stat.S_ISDIR(entry.mode):
            raise failure(errno.ENOTDIR if is_folder else errno.EISDIR, entry.path)
        if is_folder and self.names(entry):
            raise failure(errno.ENOTEMPTY, entry.path)
        place = self._make_room(entry)
        self._hide_original(entry)
        if entry.is_mirrored or entry.is_direct:
            (posix.rmdir if is_folder else posix.unlink)(place)
        if not (entry.is_direct or stat.S_ISREG(entry.mode)):
            self._changed()

    def _hide_original(self, entry: Entry) -> None:
        if not entry.is_direct and entry.shows_original and _mode(entry.path):
            posix.close(posix.open(self._marker("removed", entry.path), os.O_WRONLY | os.O_CREAT))
            self._changed(covers=True)

    def rename(self, source: Entry, target: Entry) -> None:
        is_folder = stat.S_ISDIR(source.mode)
        if not source.mode:
            raise failure(errno.ENOENT, source.path)
        if source.path == target.path:
            return
        if target.path.startswith(source.path + "/"):
            raise failure(errno.EINVAL, source.path)
        if target.mode and is_folder != stat.S_ISDIR(target.mode):
            raise failure(errno.ENOTDIR if is_folder else errno.EISDIR, target.path)
        if target.mode and is_folder and self.names(target):
            raise failure(errno.ENOTEMPTY, target.path)
        self._make_room(source)
        place = self._make_room(target)
        _move(self._own_tree(source), place)
        self._hide_original(target)
        self._hide_original(source)
        if not stat.S_ISREG(source.mode) or stat.S_ISLNK(target.mode):
            self._changed()

    def _own_tree(self, entry: Entry) -> str:
        if stat.S_ISDIR(entry.mode) and self._is_original(entry):
            for name in self.names(entry):
                self._own_tree(self.child(entry, name))
        return self.own_copy(entry)


def _copy(entry: Entry, target: str, is_emptied: bool = False) -> None:
    with suppress(FileNotFoundError):
        posix.unlink(target)
    if stat.S_ISLNK(entry.mode):
        posix.symlink(posix.readlink(entry.actual), target)
        return
    if not stat.S_ISREG(entry.mode):
        raise failure(errno.EACCES, entry.path)
    copy = posix.open(target, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        posix.fchmod(copy, stat.S_IMODE(entry.mode))
        if not is_emptied:
            source = posix.open(entry.actual, os.O_RDONLY)
            try:
                while posix.sendfile(copy, source, None, 1 << 30):
                    pass
                found = posix.fstat(source)
            finally:
                posix.close(source)
            posix.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
    finally:
        posix.close(copy)


def _move(source: str, target: str) -> None:
    """The mirror may be on another disk, and the first Landlock moves nothing between folders."""
    try:
        posix.rename(source, target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    mode = _mode(source)
    if stat.S_ISDIR(mode):
        with suppress(FileExistsError):
            posix.mkdir(target)
        for name in posix.listdir(source):
            _move(f"{source}/{name}", f"{target}/{name}")
        posix.rmdir(source)
    else:
        partial = f"{target.rpartition('/')[0]}/.scalebench-{os.urandom(8).hex()}"
        _copy(Entry(source, source, mode, False, True), partial)
        posix.rename(partial, target)
        posix.unlink(source)
