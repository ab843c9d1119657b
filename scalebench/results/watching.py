"""What a watched run adds to the report of a sweep."""

from typing import Literal

from scalebench.results.base import Result


class EpochTime(Result, frozen=True, kw_only=True):
    epoch: int
    """Passes over the training loader, counted from 1 and on through restarts."""
    last_epoch: int
    """Later than `epoch` where a run has too many epochs to keep each by itself."""
    steps: int
    wall_s: float
    fps: float | None
    spent_s: dict[str, float]
    """training, data, evaluation, checkpoints and stalls. They sum to `wall_s`."""


class LongStep(Result, frozen=True, kw_only=True):
    step: int
    wall_s: float


class Watch(Result, frozen=True, kw_only=True):
    state: Literal["open", "ended"]
    """`open`: the job is still running, or was killed along with its watcher."""
    exit_code: int | None
    """As a shell gives it: 128 and the number of a signal."""
    restarts: int
    wall_s: float
    spent_s: dict[str, float]
    """start_up, the epochs' parts, and shut_down. They sum to `wall_s`."""
    epochs: tuple[EpochTime, ...]
    longest_steps: tuple[LongStep, ...]
