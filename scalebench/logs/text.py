"""Logs as they come, as a stream of clean text in whole lines."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scalebench.errors import UsageError
from scalebench.text import humanize

MAX_LINE_BYTES = 1 << 20
MAX_FILE_BYTES = 8 << 30
"""After decompression."""
_CHUNK_BYTES = 1 << 18
# Colour codes and cursor moves, forum bold marks, and what a second encoding leaves behind.
_NOISE = re.compile(r"\x1b\[[0-?]{0,32}[@-~]|\*\*|[\x00\ufeff]")


def _decode(data: bytes) -> str:
    for encoding in ("utf-8", "gbk"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("cp1252", errors="replace")


def _clean(data: bytes) -> str:
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
    # A search for one character is many times faster than the pattern.
    return _NOISE.sub("", text) if any(mark in text for mark in "\x1b*\x00\ufeff") else text


class Lines:
    """Bytes in, whole lines out. A progress bar's carriage return ends a line."""

    def __init__(self) -> None:
        self.too_long = 0
        self._pending = b""
        self._skipping = False

    def feed(self, data: bytes) -> str:
        if self._skipping:
            end = re.search(rb"[\r\n]", data)
            data, self._skipping = data[end.end() :] if end else b"", not end
        data = self._pending + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._pending = data[cut:]
        if len(self._pending) > MAX_LINE_BYTES:
            self._pending, self._skipping = b"", True
            self.too_long += 1
        return _clean(data[:cut])

    def rest(self) -> str:
        """A last line with no end, which may have been cut off."""
        return _clean(self._pending)


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0:400:2].count(0), head[1:400:2].count(0)
    if max(even, odd) > len(head[:400]) / 4 > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


class TextFile:
    """Iterating gives blocks of whole lines; `rest` and `notes` hold once that has ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self._lines = Lines()

    def __iter__(self) -> Iterator[str]:
        decoder = None
        for number, chunk in enumerate(self._chunks()):
            if not number and (encoding := _wide_encoding(chunk)):
                decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            yield self._lines.feed(decoder.decode(chunk).encode() if decoder else chunk)
        if self._lines.too_long:
            lines = humanize.count(self._lines.too_long, "line")
            self.notes.append(f"Skipped {lines} of over 1 MiB in {self.path.name}.")

    @property
    def rest(self) -> str:
        return self._lines.rest()

    def _chunks(self) -> Iterator[bytes]:
        total = 0
        try:
            with self.path.open("rb", _CHUNK_BYTES) as raw:
                file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw  # type: ignore[attr-defined]
                # read1, so that all before a break in an archive is kept.
                while chunk := file.read1(_CHUNK_BYTES):
                    total += len(chunk)
                    if total > MAX_FILE_BYTES:
                        raise UsageError(
                            f"{self.path} holds more than {MAX_FILE_BYTES >> 30} GiB of text.",
                            "Keep its step lines with grep, or its start with head -c.",
                        )
                    yield chunk
        except EOFError:
            self.notes.append(f"The archive {self.path.name} is cut off; what it holds was read.")
        except (gzip.BadGzipFile, zlib.error) as error:
            message = f"{self.path} is a damaged gzip file: {error}."
            raise UsageError(message, "Fetch it again, or unpack what is left of it.") from error
        except OSError as error:
            message = f"Cannot read {self.path}: {error.strerror}."
            raise UsageError(message, "Check the path and its rights.") from error
