"""Bytes become text here, however the file was saved."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch


class Candidates(NamedTuple):
    encodings: list[str]
    sample_characters: int
    """How much of the text is judged for plausibility. All of it must decode."""


# Judged on a longer sample, valid UTF-8 with a few accents can lose to a code page. Latin-1 fits
# any bytes, so there is always a match.
USUAL = Candidates(["utf_8", "utf_16", "gbk", "cp1252", "latin_1"], 1)
WITH_UNMARKED_UTF16 = Candidates([*USUAL.encodings, "utf_16_le", "utf_16_be"], 512)
"""Not for logs or labels: as UTF-16, colour codes and bare symbols pass for Chinese text."""


def best_match(data: bytes, candidates: Candidates = USUAL) -> "CharsetMatch":
    # On use, to keep --help quick.
    from charset_normalizer import from_bytes

    return from_bytes(
        data,
        steps=1,
        chunk_size=candidates.sample_characters,
        threshold=math.inf,
        cp_isolation=candidates.encodings,
        preemptive_behaviour=False,
    )[0]


def decode(data: bytes) -> str:
    """With Unix line ends and no BOM. Without NULs, Latin text in UTF-16 needs no BOM either."""
    return str(best_match(data)).replace("\x00", "").replace("\r\n", "\n").replace("\r", "\n")
