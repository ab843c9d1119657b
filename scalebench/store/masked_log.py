"""What a job prints goes into the run with its secrets masked, and otherwise byte for byte."""

from pathlib import Path

from scalebench.settings.masking import masked_text
from scalebench.store.files import append_bytes

_LONGEST_LINE_BYTES = 1 << 20


class MaskedLog:
    """It holds an unfinished line back, since half a secret would not be recognised."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pending = b""
        append_bytes(path, b"")

    def write(self, data: bytes) -> None:
        data = self._pending + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - cut > _LONGEST_LINE_BYTES:
            cut = len(data)
        self._pending = data[cut:]
        self._store(data[:cut])

    def flush(self) -> None:
        data, self._pending = self._pending, b""
        self._store(data)

    def _store(self, data: bytes) -> None:
        if data:
            text = masked_text(data.decode(errors="surrogateescape"))
            append_bytes(self._path, text.encode(errors="surrogateescape"))
