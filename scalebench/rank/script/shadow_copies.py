"""Which files are the user's, and where changes to those go instead."""

import errno
import fcntl
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_REMOVED = ".removed"
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
# The originals, taken before `saves` replaces them.
_open, _close, _replace, _unlink = os.open, os.close, os.replace, os.unlink
_io_open = io.open


class ShadowCopies:
    """Knows files by device and inode, so that links and relative paths make no difference."""

    def __init__(self, made: Path, shadow: Path, lock: Path) -> None:
        # Both are folders, as all ranks must see them, and `made` must outlast the launch.
        self._made, self._shadow = str(made), str(shadow)
        self.own = str(made.parent) + os.sep
        made.mkdir(exist_ok=True)
        shadow.mkdir(exist_ok=True)
        self._lock = _open(lock, os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._lock, fcntl.LOCK_UN)

    def shadow_of(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str | None:
        """Where a protected entry's changes go; None if it is absent, or not the user's."""
        try:
            found = os.stat(path, dir_fd=dir_fd, follow_symlinks=follow)
        except (OSError, ValueError, TypeError):
            return None
        kinds = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        if isinstance(path, int) or stat.S_IFMT(found.st_mode) not in kinds:
            return None
        key = f"{found.st_dev}-{found.st_ino}"
        exempt = os.path.abspath(os.fsdecode(path)).startswith((*_NOT_FILES, self.own))
        if exempt or os.access(f"{self._made}/{key}", os.F_OK):
            return None
        return f"{self._shadow}/{key}"

    def note_made(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> None:
        with suppress(OSError):
            found = os.stat(path, dir_fd=dir_fd, follow_symlinks=follow)
            touch(f"{self._made}/{found.st_dev}-{found.st_ino}")

    def for_reading(self, path: Any, dir_fd: int | None = None) -> Any:
        shadow = self.shadow_of(path, dir_fd)
        return shadow if shadow and os.access(shadow, os.F_OK) else path

    def write(
        self,
        path: Any,
        do: Callable[[Any], Any],
        flags: int = os.O_TRUNC,
        dir_fd: int | None = None,
    ) -> Any:
        """Calls `do` with the path, or with its shadow copy."""
        # Or a file that another rank has just made, and not yet noted, would pass for the user's.
        with self._locked():
            if not isinstance(path, int) and not os.access(path, os.F_OK, dir_fd=dir_fd):
                result = do(path)
                self.note_made(path, dir_fd)
                return result
            shadow = self.shadow_of(path, dir_fd)
        if shadow is None or stat.S_ISDIR(os.stat(path, dir_fd=dir_fd).st_mode):
            return do(path)
        # Under the lock, or another rank would open the shadow copy while it is half copied.
        with self._locked():
            if not self.restore(shadow):
                if flags & os.O_EXCL:
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
                if not flags & os.O_TRUNC and not os.path.exists(shadow):
                    _copy(_open(path, os.O_RDONLY, dir_fd=dir_fd), shadow + ".part")
                    _replace(shadow + ".part", shadow)
            touch(shadow)
        return do(shadow)

    def restore(self, shadow: str) -> bool:
        """Undoes a removal, as the script makes the entry anew. Returns whether there was one."""
        try:
            _unlink(shadow + _REMOVED)
        except FileNotFoundError:
            return False
        return True

    def is_hidden(self, folder: Any, name: Any) -> bool:
        """Whether the script has removed this entry of a listing."""
        in_fd = isinstance(folder, int)
        path = name if in_fd else os.path.join(folder, name)
        shadow = self.shadow_of(path, folder if in_fd else None, follow=False)
        return bool(shadow and os.access(shadow + _REMOVED, os.F_OK))

    @property
    def hides_any(self) -> bool:
        return os.access(f"{self._shadow}/{_REMOVED}", os.F_OK)

    def create(self, path: Any, dir_fd: int | None, do: Callable[[], None], is_new: bool) -> None:
        """Makes a folder or a link. One that the script has removed is still there, and serves."""
        with self._locked():
            shadow = self.shadow_of(path, dir_fd, follow=False)
            if not (shadow and self.restore(shadow)):
                do()
                if is_new:
                    self.note_made(path, dir_fd, follow=False)

    def remove(self, shadow: str) -> None:
        with suppress(FileNotFoundError):
            _unlink(shadow)
        touch(shadow + _REMOVED)
        touch(f"{self._shadow}/{_REMOVED}")

    def move(self, source: Any, target: Any) -> None:
        """A rename that leaves every protected entry where it is."""
        kept, covered = (self.shadow_of(path, follow=False) for path in (source, target))
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        if is_folder and (kept or covered):
            os.makedirs(target, exist_ok=True)
            for name in os.listdir(source):
                self.move(os.path.join(source, name), os.path.join(target, name))
            os.rmdir(source)
        elif os.path.islink(source) and (kept or covered):
            os.unlink(source)
        elif kept:
            shutil.copyfile(source, target)
            self.remove(kept)
        elif covered:
            shadow = self.shadow_of(target) or covered
            self.restore(covered)
            try:
                _replace(source, shadow)
            except OSError:
                _copy(_open(source, os.O_RDONLY), shadow)
                _unlink(source)
        else:
            _replace(source, target)


def touch(path: Any) -> Any:
    _close(_open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    return path


def _copy(fd: int, target: str) -> None:
    with _io_open(fd, "rb") as source, _io_open(target, "wb") as copy:
        shutil.copyfileobj(source, copy)
