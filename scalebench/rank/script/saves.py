"""Keeps a script from changing any file that was there before the sweep.

Writes to such a file go to a shadow copy, so they still take their time and the script can read
them back. Nothing has to be restored afterwards, so not even SIGKILL can cost a checkpoint.
Files that the sweep itself has made are the script's to change.
"""

import builtins
import bz2
import errno
import importlib.util
import io
import os
import sys
import tarfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from scalebench.rank.script.patching import patch
from scalebench.rank.script.shadow_copies import ShadowCopies, touch

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC


def protect_files(made: Path, shadow: Path, lock: Path) -> Callable[[], None]:
    """Returns a function that flushes every file the script still has open."""
    files = ShadowCopies(made, shadow, lock)
    written: weakref.WeakSet[Any] = weakref.WeakSet()
    _redirect_opening(files, written)
    _redirect_entries(files)
    _hide_removed(files)
    _redirect_savers(files)

    def refuse_the_rest(event: str, args: tuple[Any, ...]) -> None:
        # Reached through a reference to `open` that was taken before it was replaced.
        writes = event == "open" and args[1] and args[2] & _WRITES
        if writes and files.shadow_of(args[0]) and not os.path.isdir(args[0]):
            raise PermissionError(
                errno.EACCES, "scalebench keeps existing files unchanged", args[0]
            )

    def flush() -> None:
        for file in list(written):
            with suppress(OSError, ValueError):
                file.flush()

    sys.addaudithook(refuse_the_rest)
    return flush


def _redirect_opening(files: ShadowCopies, written: "weakref.WeakSet[Any]") -> None:
    @patch("open", builtins, io)
    def _(call: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not set(mode) & set("wax+"):
            return call(files.for_reading(file), mode, *args, **kwargs)
        flags = (os.O_TRUNC if "w" in mode else 0) | (os.O_EXCL if "x" in mode else 0)
        opened = files.write(file, lambda path: call(path, mode, *args, **kwargs), flags)
        written.add(opened)
        return opened

    @patch("open", os)
    def _(call: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        if not flags & (_WRITES | os.O_CREAT):
            return call(files.for_reading(path, dir_fd), flags, mode, dir_fd=dir_fd)

        def do(at: Any) -> int:
            return call(at, flags if at is path else flags | os.O_CREAT, mode, dir_fd=dir_fd)

        return files.write(path, do, flags, dir_fd)

    @patch("truncate", os)
    def _(call: Any, path: Any, length: int) -> None:
        files.write(path, lambda at: call(at, length), flags=0)

    # These took their references to `open` when the forkserver imported them.
    tarfile.bltn_open = bz2._builtin_open = io.open  # type: ignore[attr-defined]
    np.lib._datasource._file_openers._file_openers[None] = io.open  # type: ignore[attr-defined]
    # Python 3.10's pathlib took its references to these functions when it was imported.
    if accessor := getattr(Path, "_accessor", None):
        for name in (
            "unlink",
            "rmdir",
            "rename",
            "replace",
            "mkdir",
            "chmod",
            "symlink",
            "link",
            "listdir",
            "scandir",
        ):
            setattr(accessor, name, lambda *a, _name=name, **k: getattr(os, _name)(*a, **k))
        accessor.open = io.open


def _redirect_entries(files: ShadowCopies) -> None:
    def remove(call: Any, path: Any, *, dir_fd: int | None = None) -> None:
        if shadow := files.shadow_of(path, dir_fd, follow=False):
            return files.remove(shadow)
        return call(path, dir_fd=dir_fd)

    def move(call: Any, src: Any, dst: Any, **dir_fds: int | None) -> None:
        src, dst = (
            path if (fd := dir_fds.get(name)) is None else os.path.join(f"/proc/self/fd/{fd}", path)
            for path, name in ((src, "src_dir_fd"), (dst, "dst_dir_fd"))
        )
        files.move(*(_resolved_folder(os.fsdecode(path)) for path in (src, dst)))

    def set_attributes(call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not files.shadow_of(path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", True)):
            call(path, *args, **kwargs)

    for names, replacement in (
        (("remove", "unlink", "rmdir"), remove),
        (("rename", "replace"), move),
        (("chmod", "utime"), set_attributes),
    ):
        for name in names:
            patch(name, os)(replacement)

    @patch("mkdir", os)
    def _(call: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        try:
            files.create(path, kwargs.get("dir_fd"), lambda: call(path, *args, **kwargs), True)
        except FileExistsError:
            # Alone, a script sets up its folders once; here every launch and rank does.
            if dist.is_initialized() or files.shadow_of(path) or not os.path.isdir(path):
                raise

    @patch("symlink", os)
    def _(call: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        files.create(dst, kwargs.get("dir_fd"), lambda: call(src, dst, *args, **kwargs), True)

    @patch("link", os)
    def _(call: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        files.create(dst, kwargs.get("dst_dir_fd"), lambda: call(src, dst, **kwargs), False)


class _Listing:
    """What os.scandir returns, over entries that have been read already."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "_Listing":
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    __enter__ = __iter__

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _hide_removed(files: ShadowCopies) -> None:
    """Or a loop that removes the oldest checkpoint until few are left would never end."""

    @patch("listdir", os)
    def _(call: Any, path: Any = None) -> Any:
        names = call(path)
        return (
            [n for n in names if not files.is_hidden(path or ".", n)] if files.hides_any else names
        )

    @patch("scandir", os)
    def _(call: Any, path: Any = None) -> Any:
        if not files.hides_any:
            return call(path)
        with call(path) as entries:
            return _Listing([e for e in entries if not files.is_hidden(path or ".", e.name)])


def _resolved_folder(path: str) -> str:
    folder, name = os.path.split(path.rstrip(os.sep))
    return os.path.join(os.path.realpath(folder), name)


def _redirect_savers(files: ShadowCopies) -> None:
    """These open their files in native code. Each takes the path second."""

    def saver(keyword: str) -> Callable[..., Any]:
        def save(call: Any, *args: Any, **kwargs: Any) -> Any:
            def to(path: Any) -> Any:
                if keyword in kwargs:
                    return call(*args, **{**kwargs, keyword: path})
                return call(args[0], path, *args[2:], **kwargs)

            path = kwargs.get(keyword, args[1] if len(args) > 1 else None)
            if not isinstance(path, str | os.PathLike):
                return call(*args, **kwargs)
            # Claimed first, so that ranks do not wait for each other's saves.
            target = files.write(path, touch)
            result = to(target)
            if target is path:
                files.note_made(path)  # A saver may have renamed a new file over it.
            return result

        return save

    patch("save", torch, torch.serialization)(saver("f"))
    patch("save", torch.export)(saver("f"))
    # TorchScript is being taken out of torch, piece by piece.
    keywords = {"ScriptModule": "f", "RecursiveScriptModule": "f", "ScriptFunction": "filename"}
    homes = [(getattr(torch.jit, name, None), keyword) for name, keyword in keywords.items()]
    for home, keyword in [(torch.jit, "f"), *homes]:
        if hasattr(home, "save"):
            patch("save", home)(saver(keyword))
    if importlib.util.find_spec("safetensors"):
        safetensors = importlib.import_module("safetensors")
        patch("serialize_file", safetensors)(saver("filename"))

        @patch("safe_open", safetensors)
        def _(call: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
            return call(files.for_reading(filename), *args, **kwargs)
