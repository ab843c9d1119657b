"""Finds a dataset's files, passing over hidden and system ones, and reads text and JSON."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from scalebench.errors import UsageError
from scalebench.text.decoding import decode

T = TypeVar("T")

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
# Left behind by macOS archives, Synology drives and ext4.
STRAY_FOLDERS = ("__MACOSX", "@eaDir", "lost+found")


class PathList:
    """Paths in one array. A list of strings would be copied, page by page, into each worker."""

    def __init__(self, paths: Iterable[str | Path]) -> None:
        self.encoded = np.array([os.fsencode(path) for path in paths], dtype=bytes)

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.encoded[index])


def require(path: Path, layout: str, *, folder: bool = True) -> None:
    if not os.path.exists(path):
        raise UsageError(f"{path} does not exist or cannot be reached.", f"Give --data {layout}.")
    if folder and not path.is_dir():
        raise UsageError(f"{path} is a file, not a folder.", f"Give --data {layout}.")


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without hidden entries, in the same order on every rank."""
    try:
        with os.scandir(folder) as scan:
            found = [e for e in scan if not e.name.startswith(".") and e.name not in STRAY_FOLDERS]
    except OSError as error:
        raise UsageError(
            f"Cannot list {folder}: {error.strerror}.", "Check the path and its permissions."
        ) from error
    return sorted(found, key=lambda entry: entry.name)


def subfolder(folder: Path, *names: str) -> Path | None:
    """The first of the lower-case `names` that is a folder here, in any case."""
    present = {entry.name.lower(): entry.path for entry in entries(folder) if entry.is_dir()}
    return next((Path(present[name]) for name in names if name in present), None)


def training_split(folder: Path) -> Path:
    return subfolder(folder, "train", "training", "train2017", "train2014") or folder


def walk(
    folder: str | Path, suffixes: tuple[str, ...], _ancestors: tuple[str, ...] = ()
) -> Iterator[str]:
    """The files at any depth with one of the suffixes, in any case. Links are followed."""
    real = os.path.realpath(folder)
    if real in _ancestors:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, suffixes, (*_ancestors, real))
        elif entry.name.lower().endswith(suffixes):
            yield entry.path


def by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, str]:
    """The files under a folder, keyed by their path within it, less the suffix."""
    start = len(os.path.join(folder, ""))
    return {os.path.splitext(path[start:])[0]: path for path in walk(folder, suffixes)}


def read_text(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return decode(file.read())
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions."
        ) from error


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """The lines that hold something, stripped, with their numbers."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        # Joined files carry a BOM in the middle, and DOS tools end a file with Ctrl-Z.
        line = line.strip("\ufeff\x1a").strip()
        if line.strip(",; \t"):
            yield number, line


def read_json(path: Path, schema: type[T], kind: str) -> T:
    """Decodes only the fields of `schema`: most of a COCO file is outlines that nothing reads."""
    text = read_text(path)
    try:
        try:
            return msgspec.json.decode(text, type=schema, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Python's parser accepts the NaN that Python writes, and tells the line of a fault.
            return msgspec.convert(json.loads(text), schema, strict=False)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}).",
            "Repair the file, or copy it again if it was cut short.",
        ) from error
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{path} is not {kind}: {error}.", "Correct that entry, or give --data another file."
        ) from error
    except RecursionError as error:
        message = f"{path} is nested too deeply to be {kind}."
        raise UsageError(message, "Give --data another file.") from error


def prefer_training(paths: Iterable[str], root: Path) -> list[str]:
    """Those with "train" in their path below the root, or all of them if none has."""
    listed, start = list(paths), len(os.path.join(root, ""))
    return [path for path in listed if "train" in path[start:].lower()] or listed


def only_json(paths: Iterable[str], folder: Path, content: str) -> Path | None:
    """The one JSON file of these to train on; None if there are none."""
    found = prefer_training(paths, folder)
    if len(found) > 1:
        raise UsageError(
            f"{folder} holds {len(found)} JSON files that could be {content}.",
            f"Give --data the one to use, such as {found[0]}.",
        )
    return Path(found[0]) if found else None
