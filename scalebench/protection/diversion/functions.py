"""The standard library's file functions, as they act on the mirror."""

from __future__ import annotations

import builtins
import errno
import functools
import glob
import io
import os
import pathlib
import posix
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .mirror import WRITES, Entry, Mirror, failure

_open = io.open
_ABSENT = (FileNotFoundError, NotADirectoryError)
_CHANGES = WRITES | os.O_CREAT


class Functions:
    """Each public method replaces the function of that name in the os module."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._find, self._state = mirror, mirror.find, mirror.state

    def _read(self, call: Any, path: Any, dir_fd: int | None, follow: bool, **more: Any) -> Any:
        # While nothing of the user's is covered, whatever the kernel finds is right.
        if not self._state[0]:
            with suppress(*_ABSENT):
                return call(path, dir_fd=dir_fd, **more)
        if isinstance(path, int):
            return call(path, **more)
        return _as_given(path, call, self._find(path, dir_fd, follow).actual, **more)

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
        if follow_symlinks:
            return self._read(posix.stat, path, dir_fd, True)
        return self.lstat(path, dir_fd=dir_fd)

    def lstat(self, path: Any, *, dir_fd: int | None = None) -> Any:
        return self._read(posix.lstat, path, dir_fd, False)

    def readlink(self, path: Any, *, dir_fd: int | None = None) -> Any:
        return _like(path, self._read(posix.readlink, path, dir_fd, False))

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **more: Any) -> bool:
        try:
            entry = self._find(path, dir_fd, more.get("follow_symlinks", True))
        except OSError:
            return False
        return posix.access(entry.actual, mode, **more)

    def statvfs(self, path: Any) -> Any:
        return posix.statvfs(path if isinstance(path, int) else self._find(path).actual)

    def listxattr(self, path: Any = None, *, follow_symlinks: bool = True) -> Any:
        if not isinstance(path, int):
            path = self._find(path or ".", None, follow_symlinks).actual
        return posix.listxattr(path, follow_symlinks=follow_symlinks)

    def getxattr(self, path: Any, attribute: Any, *, follow_symlinks: bool = True) -> Any:
        if not isinstance(path, int):
            path = self._find(path, None, follow_symlinks).actual
        return posix.getxattr(path, attribute, follow_symlinks=follow_symlinks)

    def chdir(self, path: Any) -> None:
        _as_given(path, posix.chdir, path if isinstance(path, int) else self._find(path).actual)

    def getcwd(self) -> str:
        return self._mirror.as_known(posix.getcwd())

    def _folder(self, path: Any) -> Entry:
        return self._find(".", path) if isinstance(path, int) else self._find(path)

    def listdir(self, path: Any = None) -> Any:
        path = "." if path is None else path
        folder = self._folder(path)
        return [_like(path, name) for name in _as_given(path, self._mirror.names, folder)]

    def scandir(self, path: Any = None) -> Any:
        given = "." if path is None else path
        folder = self._folder(given)
        if folder.mode and self._mirror.is_plain(folder):
            with suppress(*_ABSENT):
                if os.path.samestat(posix.stat(given), posix.stat(folder.actual)):
                    return posix.scandir(path)
        return _Listing([_DirEntry(given, folder, name) for name in self.listdir(given)])

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        follow = not (flags & os.O_NOFOLLOW or (flags & os.O_CREAT and flags & os.O_EXCL))
        if not flags & _CHANGES:
            return self._read(posix.open, path, dir_fd, follow, flags=flags)
        place = self._mirror.for_writing(self._find(path, dir_fd, follow), flags)
        return _as_given(path, posix.open, place, flags, mode)

    def truncate(self, path: Any, length: int) -> None:
        fd = os.dup(path) if isinstance(path, int) else self.open(path, os.O_WRONLY)
        with _open(fd, "wb") as file:
            file.truncate(length)

    def _make(self, path: Any, dir_fd: int | None, maker: Callable[[str], None]) -> None:
        _as_given(path, self._mirror.make, self._find(path, dir_fd, False), maker)

    def mkdir(self, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        self._make(path, dir_fd, lambda place: posix.mkdir(place, mode))

    def mkfifo(self, path: Any, mode: int = 0o666, *, dir_fd: int | None = None) -> None:
        self._make(path, dir_fd, lambda place: posix.mkfifo(place, mode))

    def symlink(
        self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        self._make(dst, dir_fd, lambda place: posix.symlink(src, place))

    def link(self, src: Any, dst: Any, **more: Any) -> None:
        source = self._mirror.own_copy(self._find(src, more.get("src_dir_fd"), False))
        self._make(dst, more.get("dst_dir_fd"), lambda place: posix.link(source, place))

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        _as_given(path, self._mirror.remove, self._find(path, dir_fd, False), False)

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        _as_given(path, self._mirror.remove, self._find(path, dir_fd, False), True)

    def rename(
        self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        self._mirror.rename(self._find(src, src_dir_fd, False), self._find(dst, dst_dir_fd, False))

    remove, replace = unlink, rename

    def _set(
        self,
        call: Any,
        path: Any,
        *values: Any,
        dir_fd: int | None = None,
        follow_symlinks: bool = True,
        **more: Any,
    ) -> None:
        """Sets an attribute through a descriptor, as the kernel refuses to by path."""
        if isinstance(path, int):
            path = f"/proc/self/fd/{path}"
        entry = self._find(path, dir_fd, follow_symlinks)
        if not entry.mode:
            raise failure(errno.ENOENT, path)
        if stat.S_ISREG(entry.mode) or stat.S_ISDIR(entry.mode):
            place = self._mirror.own_copy(entry)
            fd = posix.open(place, os.O_RDONLY if posix.access(place, os.R_OK) else os.O_WRONLY)
            try:
                call(fd, *values, **more)
            finally:
                posix.close(fd)

    chmod = fchmod = functools.partialmethod(_set, posix.chmod)
    chown = fchown = functools.partialmethod(_set, posix.chown)
    utime = functools.partialmethod(_set, posix.utime)
    setxattr = functools.partialmethod(_set, posix.setxattr)
    removexattr = functools.partialmethod(_set, posix.removexattr)


def _as_given(path: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    """Errors name the path that the job gave."""
    try:
        return call(*args, **kwargs)
    except OSError as error:
        error.filename = path if isinstance(path, int) else os.fspath(path)
        raise


def _like(path: Any, name: Any) -> Any:
    is_bytes = not isinstance(path, int) and isinstance(os.fspath(path), bytes)
    return os.fsencode(name) if is_bytes else name


class _DirEntry:
    """os.DirEntry cannot be made in Python."""

    def __init__(self, given: Any, folder: Entry, name: Any) -> None:
        self.name = name
        self.path = name if isinstance(given, int) else os.path.join(given, name)
        self._whole = f"{folder.path}/{os.fsdecode(name)}"

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._whole).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_junction(self) -> bool:
        return False


class _Listing:
    """What os.scandir returns, over entries that have been read already."""

    def __init__(self, entries: list[_DirEntry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    __enter__ = __iter__

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _builtin_open(functions: Functions, mirror: Mirror) -> Any:
    state = mirror.state

    def opener(path: Any, flags: int) -> Any:
        return functions.open(path, flags, 0o666)

    @functools.wraps(_open)
    def open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        # This is how data is read, so nothing more is done here than must be.
        if mode in ("rb", "r", "rt") and (not state[0] or mirror.is_untouched(file)):
            try:
                return _open(file, mode, *args, **kwargs)
            except _ABSENT:
                pass
        # An opener of the caller's own calls os.open.
        if len(args) < 6 and not kwargs.get("opener"):
            kwargs["opener"] = opener
        return _open(file, mode, *args, **kwargs)

    return open


def _standing_for(original: Any, method: Any) -> Any:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    # pickle looks a function up by its module and name.
    function.__module__ = "os"
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(function)
    return function


def replace(mirror: Mirror) -> None:
    functions = Functions(mirror)
    new = {id(_open): _builtin_open(functions, mirror)}
    for name in vars(Functions):
        if not name.startswith("_"):
            original = getattr(posix, name)
            new[id(original)] = _standing_for(original, getattr(functions, name))
    new[id(_open)].__module__ = builtins.__name__

    # Modules that are imported already may hold the originals under names of their own.
    for name, module in list(sys.modules.items()):
        if name not in ("posix", "_io", __name__) and isinstance(module, type(os)):
            names = vars(module)
            if not new.keys().isdisjoint(map(id, list(names.values()))):
                names.update({key: new[id(old)] for key, old in names.items() if id(old) in new})
    # So do these classes, as attributes or as default arguments, in one Python or another.
    for home, name in (
        (pathlib, "_NormalAccessor"),
        (glob, "_StringGlobber"),
        (tempfile, "_TemporaryFileCloser"),
    ):
        for key, old in list(vars(getattr(home, name, object)).items()):
            function = getattr(old, "__func__", old)
            if id(function) in new:
                setattr(getattr(home, name), key, staticmethod(new[id(function)]))
            elif getattr(function, "__defaults__", None):
                function.__defaults__ = tuple(new.get(id(d), d) for d in function.__defaults__)
    if numpy_files := sys.modules.get("numpy.lib._datasource"):
        numpy_files._file_openers._file_openers[None] = new[id(_open)]
