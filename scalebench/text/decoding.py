"""Bytes become text here, however the file was saved."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# Latin-1 fits any bytes, so there is always a match.
ENCODINGS = ("utf_8", "utf_16", "gbk", "cp1252", "latin_1")
WITH_UNMARKED_UTF16 = (*ENCODINGS, "utf_16_le", "utf_16_be")
"""Not for logs or labels: as UTF-16, colour codes and bare symbols pass for Chinese text."""
# The longer the sample, the likelier that emoji or progress bars count against valid UTF-8.
_SAMPLE_CHARACTERS = 64


def best_match(data: bytes, encodings: Sequence[str] = ENCODINGS) -> "CharsetMatch":
    # On use, to keep --help quick.
    from charset_normalizer import from_bytes

    return from_bytes(
        data,
        steps=1,
        chunk_size=_SAMPLE_CHARACTERS,
        threshold=math.inf,
        cp_isolation=list(encodings),
        preemptive_behaviour=False,
    )[0]


def decode(data: bytes) -> str:
    """With Unix line ends and no BOM. Without NULs, Latin text in UTF-16 needs no BOM either."""
    return str(best_match(data)).replace("\x00", "").replace("\r\n", "\n").replace("\r", "\n")
