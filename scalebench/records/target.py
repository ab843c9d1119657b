"""What is recorded on the way to a target. Rank 0 records scores for all ranks."""

from typing import Literal

from scalebench.records.base import Record

StopReason = Literal["time-budget", "diverged"]


class Validated(Record, tag="validated", frozen=True):
    steps: int
    """How many the model had taken."""
    score: float | None
    """None if it was NaN or infinite."""
    wall_s: float | None = None
    """No step includes it. None for a script, whose validation is a part of its next step."""


class GaveUp(Record, tag="gave-up", frozen=True):
    """Training ended short of the target, with epochs left."""

    reason: StopReason


class FirstBatch(Record, tag="first-batch", frozen=True):
    """Of each rank whose workload shards its data by itself."""

    digest: str
