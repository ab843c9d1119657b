"""Whole JSON files and appended JSON lines, written so that a kill cannot corrupt them.

All that a run stores passes through here, so this is where its secrets are masked.
"""

import errno
import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from scalebench.errors import ScalebenchError, UsageError
from scalebench.records import Record
from scalebench.settings.masking import masked

T = TypeVar("T")

PENDING = ".pending"
# The last is what JSON that is nested too deeply raises.
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_RESTORE = "Restore the file from a copy, or measure again."
_is_synced = ContextVar("is_synced", default=True)


class WriteError(ScalebenchError):
    """The run folder took no more data."""

    @classmethod
    def at(cls, path: Path, error: OSError) -> "WriteError":
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return cls(f"The disk is full: cannot write {path}.", "Free some space.")
        return cls(f"Cannot write {path}: {error.strerror}.", "Check the folder and its disk.")


@contextmanager
def unsynced() -> Iterator[None]:
    """Does not wait for the disk. Only for files that are easily made again after a power cut."""
    token = _is_synced.set(False)
    try:
        yield
    finally:
        _is_synced.reset(token)


def write_whole(path: Path, value: object) -> None:
    _replace(path, msgspec.json.format(msgspec.json.encode(masked(value))) + b"\n")


def write_yaml(path: Path, value: object) -> None:
    # On use, as a rank never needs it.
    import yaml

    _replace(path, yaml.safe_dump(masked(value), sort_keys=False).encode())


def write_records(path: Path, records: Sequence[Record]) -> None:
    _replace(path, msgspec.json.Encoder().encode_lines(list(map(masked, records))))


def append_bytes(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise WriteError.at(path, error) from error


def _replace(path: Path, data: bytes) -> None:
    pending = path.with_name(path.name + PENDING)
    try:
        with pending.open("wb") as file:
            file.write(data)
            file.flush()
            if _is_synced.get():
                os.fsync(file.fileno())
        pending.rename(path)
    except OSError as error:
        raise WriteError.at(path, error) from error


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check its rights.") from error


def damaged(path: Path, cause: object) -> UsageError:
    return UsageError(f"{path} is damaged: {cause}.", _RESTORE)


def read_whole(path: Path, kind: type[T]) -> T | None:
    """None if the file is absent."""
    data = _read(path)
    try:
        return None if data is None else msgspec.json.decode(data, type=kind)
    except _UNREADABLE as error:
        raise damaged(path, error) from error


class Appender:
    """One unbuffered write per record, so that what was measured survives any death."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._encode = msgspec.json.Encoder().encode
        try:
            self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise WriteError.at(path, error) from error

    def write(self, record: Record) -> None:
        line = self._encode(masked(record)) + b"\n"
        try:
            while line:
                line = line[os.write(self._fd, line) :]
        except OSError as error:
            raise WriteError.at(self._path, error) from error

    def close(self) -> None:
        os.close(self._fd)


@functools.cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _decode_lines(path: Path, data: bytes, kind: Any, first_line: int = 1) -> list[Any]:
    with suppress(*_UNREADABLE):
        return _decoder(kind).decode_lines(data)
    # Slowly this time, to find the line.
    records = []
    decode = _decoder(kind).decode
    for number, line in enumerate(data.splitlines(), first_line):
        try:
            records.append(decode(line))
        except _UNREADABLE as error:
            raise UsageError(f"{path}, line {number}, is damaged: {error}.", _RESTORE) from error
    return records


def read_lines(path: Path, kind: Any) -> tuple[list[Any], bool]:
    """The records, and whether a torn last line was dropped."""
    whole, _, torn = (_read(path) or b"").rpartition(b"\n")
    return _decode_lines(path, whole, kind), bool(torn)


class Follower:
    """Reads the records that another process has appended since the last look."""

    def __init__(self, path: Path, kind: Any) -> None:
        self._path = path
        self._kind = kind
        self._offset = 0
        self._lines = 0

    def new_records(self) -> list[Any]:
        try:
            with open(self._path, "rb", buffering=0) as file:
                file.seek(self._offset)
                whole, newline, _ = file.readall().rpartition(b"\n")
        except FileNotFoundError:
            return []
        records = _decode_lines(self._path, whole, self._kind, self._lines + 1)
        self._offset += len(whole) + len(newline)
        self._lines += len(records)
        return records
