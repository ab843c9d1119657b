"""What `comm` answers, measured or read from nccl-tests."""

from scalebench.results.base import Failure, Finding, Result, Saved
from scalebench.settings.declarations import TimedCollective


class CommRow(Result, frozen=True, kw_only=True):
    collective: TimedCollective
    devices: int
    size_bytes: int
    time_s: float
    algbw_gb_s: float
    busbw_gb_s: float
    wrong: int | None
    """How many elements came out wrong; None if they were not checked."""


class PairRow(Result, frozen=True, kw_only=True):
    ranks: tuple[int, int]
    nodes: tuple[int, int]
    size_bytes: int
    gb_s: float


class CommSize(Result, frozen=True, kw_only=True):
    devices: int
    nodes: int | None
    transports: tuple[str, ...]
    failure: Failure | None


class CommReport(Saved, frozen=True, kw_only=True):
    rows: tuple[CommRow, ...]
    pairs: tuple[PairRow, ...]
    sizes: tuple[CommSize, ...]
    findings: tuple[Finding, ...]
