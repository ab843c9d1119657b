"""Writes an export's file. It replaces nothing but an earlier export of its kind."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from scalebench.errors import UsageError
from scalebench.store import layout
from scalebench.store.files import PENDING

Kind = Literal["page", "trace"]

# How every release has begun such a file.
_BEGINNINGS: dict[Kind, bytes] = {
    "page": rb"\s*<!doctype html>\s*<html lang=\"en\">\s*<head>.*<title>[^<]* - scalebench</title>",
    "trace": rb'\{"displayTimeUnit":"ms","traceEvents":\[\n\{"ph":"M",[^\n]*, launch \d+"',
}
_ELSEWHERE = "Name another file, or remove that one first."


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        _check_is_outside_runs(path)
        yield
    except OSError as error:
        remedy = "Name another place, or check this one's rights and free space."
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.", remedy) from error


def _check_is_outside_runs(path: Path) -> None:
    """A run may hold exports, but not where they would be read as its records."""
    path = Path(os.path.realpath(path))
    for part in (path, *path.parents):
        is_reserved = part.name in (layout.HEADER, layout.SETUP, layout.CUT, layout.TRIALS)
        if is_reserved and (part.parent / layout.HEADER).exists():
            message = f"{part} belongs to the run in {part.parent}, and no export may change it."
            raise UsageError(message, "Name another place.")


def _check_is_earlier_export(path: Path, kind: Kind) -> None:
    if not path.is_file():
        what = "a folder" if path.is_dir() else "no ordinary file"
        raise UsageError(f"{path} is {what}.", "Name a file to write.")
    # By its mode as well, since root may write to anything.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise UsageError(f"{path} exists and is read-only.", _ELSEWHERE)
    with path.open("rb") as file:
        beginning = file.read(1 << 14)
    # An empty file has nothing to lose, and is what mktemp makes.
    if beginning and not re.match(_BEGINNINGS[kind], beginning, re.DOTALL):
        raise UsageError(f"{path} exists, and is not a {kind} that scalebench wrote.", _ELSEWHERE)


def write_export(named: str | os.PathLike[str], kind: Kind, chunks: Iterable[bytes]) -> None:
    """Through a rename, so that an earlier export is never left half replaced."""
    path = Path(os.path.expanduser(named))
    with writing(path):
        is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+", str(path))
        if is_descriptor or path.is_fifo() or path.is_char_device():
            with path.open("ab") as stream:
                stream.writelines(chunks)
            return
        if path.exists():
            _check_is_earlier_export(path, kind)
        path = Path(os.path.realpath(path))
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        pending = path.with_name(f".scalebench-{secrets.token_hex(4)}{PENDING}")
        try:
            with pending.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, pending)
                file.writelines(chunks)
            pending.replace(path)
        finally:
            pending.unlink(missing_ok=True)
