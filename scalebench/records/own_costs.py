"""Where a job spends time on things other than training, and how much memory it holds."""

from typing import Literal

from msgspec import Struct

from scalebench.records.base import Record

OwnCost = Literal["collectives", "validation", "compile", "gc"]
"""Each is timed in every step, in the column of that name with `_s` added."""


class Place(Record, tag="place", frozen=True):
    """What one line of the user's code set off during the measured steps."""

    cause: OwnCost
    where: str | None
    """None if no line of the user's was on the stack."""
    what: str
    """The collective's name, or the function that was compiled."""
    calls: int
    host_s: float
    reason: str | None = None
    """Why torch last compiled the function again, in its own words."""


class Kept(Record, tag="kept", frozen=True):
    """Host memory that scalebench itself filled during the real window, with batches to replay."""

    size_bytes: int


class Hoard(Record, tag="hoard", frozen=True):
    """A container of a script's that held tensors or arrays for every step when reading ended."""

    name: str
    items: int
    where: str
    """The line that adds to it."""


class RankMemory(Struct, frozen=True, array_like=True):
    """Anonymous memory, resident or swapped. Mapped files and shared memory are left out."""

    rank: int
    own_bytes: int
    workers: int
    workers_bytes: int
    """In all its descendants. What they inherited through fork counts in full for each."""
    one_workers_share_bytes: int | None
    """With inherited pages divided among those that still share them. For a node's first rank."""


class MemorySample(Record, tag="memorysample", frozen=True):
    at_s: float
    free_bytes: int
    """What the machine has left, or the cgroup if that is less."""
    ranks: tuple[RankMemory, ...]
