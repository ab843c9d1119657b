"""Estimates for sizes that were not measured."""

from typing import Literal

from scalebench.results.base import JSON_FORMAT, Interval, Result


class Estimate(Result, frozen=True, kw_only=True):
    devices: int
    predicted: bool
    """False for a size that was measured just so, and is shown as it was."""
    fps: float | None
    fps_interval: Interval | None
    linearity: float | None
    """None, like the FPS, for a size that was tried and failed."""
    linearity_interval: Interval | None
    nodes: int | None = None
    limit: str | None = None
    """What costs most at this size; a curve cannot tell."""
    guess: bool = False
    """It rests on a link that was neither measured nor given, or on a size that failed."""
    failure: str | None = None
    """Why this size failed when it was tried."""
    cost_per_million: float | None = None
    cost_interval: Interval | None = None


class Prediction(Result, frozen=True, kw_only=True):
    format: int = JSON_FORMAT
    status: Literal["ok"] = "ok"
    predicted: bool = True
    method: Literal["model", "curve"]
    folder: str
    target: str
    measured: tuple[Estimate, ...]
    points: tuple[Estimate, ...]
    min_linearity: float
    largest_devices: int | None
    """The largest size that keeps `min_linearity`, up to `searched_devices`."""
    searched_devices: int
    first_limit: str | None
    first_limit_devices: int | None
    notes: tuple[str, ...]
    price: float | None = None
    """Per device-hour."""
    unit: str = "samples"
