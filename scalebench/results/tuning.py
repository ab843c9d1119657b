"""What `tune` answers."""

from typing import Literal

from scalebench.results.base import Failure, Interval, Result, Saved
from scalebench.settings.plan import Value

Outcome = Literal["faster", "no gain", "failed", "alters training", "dropped"]


class Change(Result, frozen=True, kw_only=True):
    setting: str
    before: Value
    """None where the job left it to PyTorch."""
    after: Value
    alters_training: bool
    action: str
    """The flag to give, or the line to write."""
    startup_s: float | None = None
    """What it adds to a launch's start, for a setting that compiles or converts the model."""


class Tried(Result, frozen=True, kw_only=True):
    """One candidate of the search, on top of those that were faster before it."""

    cause: str
    settings: dict[str, Value]
    fps: float | None
    """It chose the winner, so it flatters the winner."""
    outcome: Outcome
    reason: str | None = None


class Tuning(Saved, frozen=True, kw_only=True):
    devices: int | None = None
    emulated: bool = False
    baseline_fps: float | None = None
    tuned_fps: float | None = None
    gain: float | None = None
    """`tuned_fps` over `baseline_fps`: exactly 1, with no interval, if nothing is changed."""
    gain_interval: Interval | None = None
    pairs: int = 0
    """The fresh launches of each side that the gain comes from."""
    changes: tuple[Change, ...] = ()
    loss_agrees: bool | None = None
    """On fixed batches, under the changes that do not alter training. None if not checked."""
    tried: tuple[Tried, ...] = ()
    is_search_complete: bool = False
    failure: Failure | None = None
