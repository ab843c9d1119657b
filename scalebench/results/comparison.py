"""Runs side by side. Every tuple has one item per run, and the first run is the baseline."""

from scalebench.results.base import JSON_FORMAT, Interval, Result, Verdict


class Difference(Result, frozen=True, kw_only=True):
    name: str
    values: tuple[str | None, ...]
    changes_work: bool
    """The runs did not do the same work, as opposed to doing it on something else."""


class Entry(Result, frozen=True, kw_only=True):
    """One run at one size."""

    state: str
    """ok, failed or missing."""
    fps: float | None = None
    fps_interval: Interval | None = None
    ratio: float | None = None
    """Its FPS over the baseline's."""
    ratio_interval: Interval | None = None
    linearity: float | None = None
    linearity_interval: Interval | None = None
    cause_changed: str | None = None
    cause_change: float | None = None
    """How much more linearity that cause costs than in the baseline."""
    peak_memory_bytes: int | None = None
    samples_per_joule: float | None = None
    cost_per_million: float | None = None
    verdict: Verdict | None = None


class ComparedSize(Result, frozen=True, kw_only=True):
    devices: int
    runs: tuple[Entry, ...]


class Comparison(Result, frozen=True, kw_only=True):
    format: int = JSON_FORMAT
    verdict: Verdict | None
    max_regression: float | None
    summary: tuple[str, ...]
    """The answer in words: a sentence for each other run, then the gate's."""
    labels: tuple[str, ...]
    folders: tuple[str, ...]
    prices: tuple[float, ...] | None
    """Per device-hour."""
    differences: tuple[Difference, ...]
    like_work: bool | None
    """None where a run does not say enough to tell."""
    sizes: tuple[ComparedSize, ...]
    notes: tuple[str, ...]
    unit: str = "samples"
    """What every run's FPS counts; "units" if the runs count different things."""
