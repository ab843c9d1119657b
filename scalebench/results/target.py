"""What one size needed to reach a target."""

from scalebench.records import StopReason
from scalebench.results.base import Interval, Result


class ScoreCurve(Result, frozen=True, kw_only=True):
    """One launch's validations, up to the first that met the target. Unknown is NaN."""

    seconds: tuple[float, ...]
    samples: tuple[float, ...]
    scores: tuple[float, ...]


class ToTarget(Result, frozen=True, kw_only=True):
    """Means over launches. A size that missed the target in any launch has no time to it."""

    reached: bool
    launches_reached: int
    best: float | None
    epochs: float
    """Begun until the target, or until the end."""
    validation_s: float | None
    seconds: float | None = None
    """Of training alone, from the first step."""
    samples: float | None = None
    resolution_s: float | None = None
    """Since the validation before. The target was passed at some time in between."""
    speedup: float | None = None
    """How many times as soon as the baseline: the product of the next two."""
    fps_gain: float | None = None
    sample_efficiency: float | None = None
    """The baseline's samples over these."""
    speedup_range: Interval | None = None
    """The 95% interval over launches, widened by the resolution; None if that is unbounded."""
    sample_efficiency_range: Interval | None = None
    gave_up: tuple[StopReason, ...] = ()
    curves: tuple[ScoreCurve, ...] = ()
