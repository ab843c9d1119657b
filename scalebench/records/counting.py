"""What a launch trained on, as its ranks settled it once they had seen every step."""

from typing import Literal

from msgspec import Struct

from scalebench.records.base import Record


class Layout(Struct, frozen=True, kw_only=True):
    """How the ranks divide the work. Only `data` multiplies the samples."""

    data: int
    tensor: int = 1
    sequence: int = 1
    pipeline: int = 1


class Candidate(Struct, frozen=True, kw_only=True):
    """One reading of a rank's count."""

    source: str
    batch: int
    """Samples in the usual pass, which is what --batch-size would say."""
    update: int
    """Samples in the usual update."""


class Counted(Record, tag="counted", frozen=True, kw_only=True):
    """It replaces the provisional counts in this rank's steps. The last one holds."""

    samples: tuple[float | None, ...] | None
    """For each step. Ranks that train on the same samples share them out. None if unsettled."""
    tokens: tuple[float | None, ...] | None = None
    batch: int | None = None
    """Samples in this rank's usual pass."""
    source: str | None = None
    candidates: tuple[Candidate, ...] = ()
    """The readings that nothing chose between."""
    layout: Layout | None = None
    """None if it could not be told which ranks train on the same samples."""
    fault: Literal["not-data-parallel", "duplicate-samples"] | None = None
