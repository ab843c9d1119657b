"""Where a reader's time went."""

from msgspec import Struct

from scalebench.records.base import Record

READING = "opening and reading"
DECODING = "decoding"
READING_AND_DECODING = "reading and decoding"
COLLATING = "collating"
HAND_OVER = "hand-over between processes"
PINNING = "pinning"
COPYING = "copy to the device"


class Stage(Struct, frozen=True):
    name: str
    seconds: float
    where: str | None = None
    """The user's line that took most of that."""
    in_rank: bool = False
    """Whether the rank does it for all its workers, so that more of them do not share it."""


class Staged(Record, tag="staged", frozen=True, kw_only=True):
    """Some batches of one rank's reader, by stage."""

    at_start: bool
    """Whether they were read before the first step ended, and not after the last."""
    samples: int
    stages: tuple[Stage, ...]
    wall_s: float
    """How long fetching them took."""
    unhindered_s: float
    """The same without the wait for a core, which the stages leave out too."""
    cpu_s: float
