"""Logs as they come, as a stream of clean text in whole lines."""

import codecs
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scalebench.errors import UsageError
from scalebench.text import humanize
from scalebench.text.decoding import USUAL, Candidates, best_match, decode

MAX_LINE_BYTES = 1 << 20
MAX_FILE_BYTES = 8 << 30
"""After decompression."""
_CHUNK_BYTES = 1 << 18
# Colour codes and cursor moves, forum bold marks, and the BOMs of files that were joined.
_NOISE = re.compile(r"\x1b\[[0-?]{0,32}[@-~]|\*\*|\ufeff")


def _clean(data: bytes) -> str:
    text = decode(data).replace("\u00a0", " ")
    # A search for one character is many times faster than the pattern.
    return _NOISE.sub("", text) if any(mark in text for mark in "\x1b*\ufeff") else text


def printable(path: Path) -> str:
    """A name that is not UTF-8 cannot go into JSON as it is."""
    return str(path).encode(errors="replace").decode()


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


class TextFile:
    """Iterating gives blocks of whole lines; `rest` and `notes` hold once that has ended."""

    def __init__(self, path: Path, candidates: Candidates = USUAL) -> None:
        self.path = path
        self._name = printable(Path(path.name))
        self._candidates = candidates
        self.notes: list[str] = []
        self._lines = Lines()

    def __iter__(self) -> Iterator[str]:
        decoder = None
        for number, chunk in enumerate(self._chunks()):
            # UTF-16 cannot be cut into lines as bytes, so it is passed on as UTF-8.
            if not number and "utf_16" in (
                encoding := best_match(chunk, self._candidates).encoding
            ):
                decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            yield self._lines.feed(decoder.decode(chunk).encode() if decoder else chunk)
        if self._lines.too_long:
            lines = humanize.count(self._lines.too_long, "line")
            self.notes.append(f"Skipped {lines} of over 1 MiB in {self._name}.")

    @property
    def rest(self) -> str:
        return self._lines.rest()

    def holds_more_than(self, most: int, text: str) -> bool:
        """Whether `text` stands more often than that in a file that can be read twice."""
        counts = (chunk.count(text.encode()) for chunk in self._chunks())
        totals = itertools.accumulate(counts) if self.path.is_file() else ()
        return any(total > most for total in totals)

    def _chunks(self) -> Iterator[bytes]:
        total = 0
        try:
            size_bytes = self.path.stat().st_size
            with self.path.open("rb", _CHUNK_BYTES) as raw:
                file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw  # type: ignore[attr-defined]
                # read1, so that all before a break in an archive is kept.
                while chunk := file.read1(_CHUNK_BYTES):
                    total += len(chunk)
                    if max(total, size_bytes) > MAX_FILE_BYTES:
                        raise UsageError(
                            f"{self.path} holds more than {MAX_FILE_BYTES >> 30} GiB of text.",
                            "Keep its step lines with grep, or its start with head -c.",
                        )
                    yield chunk
        except EOFError:
            self.notes = [f"The archive {self._name} is cut off; what it holds was read."]
        except (gzip.BadGzipFile, zlib.error) as error:
            message = f"{self.path} is a damaged gzip file: {error}."
            raise UsageError(message, "Fetch it again, or unpack what is left of it.") from error
        except OSError as error:
            message = f"Cannot read {self.path}: {error.strerror}."
            raise UsageError(message, "Check the path and its rights.") from error
