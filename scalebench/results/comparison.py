"""Runs side by side. Every tuple has one item per run, and the first run is the baseline."""

from scalebench.results.base import JSON_FORMAT, Interval, Result, Verdict
from scalebench.results.target import ToTarget


class Difference(Result, frozen=True, kw_only=True):
    name: str
    values: tuple[str | None, ...]
    changes_work: bool
    """The runs did not do the same work, as opposed to doing it on something else."""


class Entry(Result, frozen=True, kw_only=True):
    """One run at one size."""

    state: str
    """ok, failed or missing."""
    emulated: bool = False
    fps: float | None = None
    fps_interval: Interval | None = None
    ratio: float | None = None
    """Its FPS over the baseline's."""
    ratio_interval: Interval | None = None
    linearity: float | None = None
    linearity_interval: Interval | None = None
    to_target: ToTarget | None = None
    cause_changed: str | None = None
    cause_change: float | None = None
    """How much more linearity that cause costs than in the baseline."""
    peak_memory_bytes: int | None = None
    samples_per_joule: float | None = None
    cost_per_million: float | None = None
    cost_interval: Interval | None = None
    is_sound: bool = False
    """It has FPS, none of its launches failed, and its ranks were real and trained as one."""
    cannot_pass: str | None = None
    """Why it passes no gate, whatever its figures."""
    verdict: Verdict | None = None


class Place(Result, frozen=True, kw_only=True):
    """One run in a ranking."""

    run: int
    """Its index in `labels`."""
    place: int | None
    """Shared by runs with no difference beyond the noise; None if any run has no interval."""
    devices: int
    value: float
    """FPS, or the cost of a million samples."""
    interval: Interval | None
    ratio: float
    """Its value over that of the best."""
    ratio_interval: Interval | None


class ComparedSize(Result, frozen=True, kw_only=True):
    devices: int
    runs: tuple[Entry, ...]


class Comparison(Result, frozen=True, kw_only=True):
    format: int = JSON_FORMAT
    verdict: Verdict | None
    max_regression: float | None
    summary: tuple[str, ...]
    """The answer in words: any doubt about the work, the speed, the cost, and last the gate."""
    labels: tuple[str, ...]
    folders: tuple[str, ...]
    prices: tuple[float, ...] | None
    """Per device-hour."""
    differences: tuple[Difference, ...]
    like_work: bool | None
    """None where the runs cannot show it, and the user has not vouched for it."""
    sizes: tuple[ComparedSize, ...]
    notes: tuple[str, ...]
    unit: str = "samples"
    """What every run's FPS counts; "units" if the runs count different things."""
    vouched: bool = False
    """`like_work` rests on --same-work."""
    by_speed: tuple[Place, ...] = ()
    """The runs that did the baseline's work, best first; empty if no other did."""
    by_cost: tuple[Place, ...] = ()
