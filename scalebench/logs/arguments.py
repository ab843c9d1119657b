"""`8=eight.log` and its like become files, each with its device count if one was given."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from scalebench.errors import UsageError, did_you_mean
from scalebench.logs.cells import device_count
from scalebench.settings.declarations import MAX_DEVICES

PathLike = str | os.PathLike[str]
Sources = PathLike | Iterable[PathLike] | Mapping[int, PathLike | Iterable[PathLike]]
"""The command's words, or files by device count."""
Size = tuple[int, int | None]
"""Devices, and nodes where the count was written as 2n8g."""
USAGE = "For example: scalebench import 1=one.log 8=eight.log, or scalebench import table.csv"


def files_of(sources: Sources) -> dict[Path, list[Size | None]]:
    """In the order given. One file may stand for several sizes, which is the user's affair."""
    if isinstance(sources, Mapping):
        words = [f"{n}={os.fspath(path)}" for n, paths in sources.items() for path in _each(paths)]
    else:
        words = [os.fspath(word) for word in _each(sources)]
    if not words:
        raise UsageError("Name the files to import.", USAGE)
    files: dict[Path, list[Size | None]] = {}
    for word in words:
        size, name = _split(word)
        for path in _paths(name):
            if size not in files.setdefault(path, []):
                files[path].append(size)
    return files


def _each(paths: PathLike | Iterable[PathLike]) -> Iterable[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _split(word: str) -> tuple[Size | None, str]:
    count, equals, name = word.partition("=")
    if not equals or os.path.exists(word):
        return None, word
    size = device_count(count)
    if size is None or not 1 <= size[0] <= MAX_DEVICES:
        raise UsageError(
            f"In {word}, {count!r} is no device count from 1 to {MAX_DEVICES:,}.", USAGE
        )
    return size, name


def _paths(name: str) -> list[Path]:
    """The shell expands neither ~ nor * after `8=`."""
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        found = [path for path in glob.glob(f"{glob.escape(name)}/*") if os.path.isfile(path)]
    elif os.path.exists(name):
        found = [name]
    elif "," in name:
        return [path for part in name.split(",") if part for path in _paths(part)]
    else:
        found = glob.glob(name) if "\0" not in name else []
    if not found:
        near = glob.glob(os.path.join(glob.escape(os.path.dirname(name)), "*"))
        cause = "is an empty folder" if os.path.isdir(name) else "does not exist"
        raise UsageError(
            f"{name or 'A file with no name'} {cause}.", did_you_mean(name, near) + USAGE
        )
    # So that workerlog.10 comes after workerlog.2.
    return [
        Path(p) for p in sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(9), p))
    ]
