"""The report of a sweep, measured or imported."""

import re
from typing import Literal

from msgspec import field

from scalebench.records import CONTROLLED, WINDOW_KINDS, Card, Layout
from scalebench.results.base import JSON_FORMAT, Failure, Finding, Interval, Result, Saved
from scalebench.results.profile import Profile
from scalebench.results.target import ToTarget
from scalebench.results.watching import Watch
from scalebench.results.work import Work

Scaling = Literal["weak", "strong", "mixed"]
Phases = dict[str, float | None]
"""A log gives `data` at most: its `other` is all the rest, and the other phases are None."""
CAUSES = (*(str(WINDOW_KINDS[name].removes) for name in CONTROLLED), "contention", "small_batch")
OTHER_WORK = "other_work"
UNSEPARATED = "unseparated"


class Gpu(Result, frozen=True, kw_only=True):
    """Means over the measured window; memory and temperature are maxima."""

    util_pct: float | None = None
    memory_bytes: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    clock_mhz: float | None = None
    throttled: dict[str, float] | None = None
    """The share of readings that gave each reason."""


class Host(Result, frozen=True, kw_only=True):
    cpu_busy_cores: float | None = None
    other_load_cores: float | None = None
    """Used by processes that are not scalebench's, in the worst launch."""
    steal_cores: float | None = None
    memory_bytes: float | None = None
    disk_read_bytes_per_s: float | None = None
    worker_threads: float | None = None
    worker_cores: float | None = None


class RankView(Result, frozen=True, kw_only=True):
    rank: int
    card: Card | None
    phases_s: dict[str, float]
    free_step_s: float | None
    """Its step when it waits for neither data nor other ranks."""
    peak_memory_bytes: int | None
    gpu: Gpu
    node: int = 0


class EpochView(Result, frozen=True, kw_only=True):
    epoch: int
    steps: int
    fps: float | None
    wall_s: float
    first_wait_s: float
    phases_s: dict[str, float]


class LogView(Result, frozen=True, kw_only=True):
    """What was taken from a size's logs, or from its row of a table."""

    files: tuple[str, ...]
    format: str
    took: str
    lines: int
    """Those behind the figures, in the launch with the fewest."""
    outside_s: float | None
    """Time that the timestamps show and the step times do not, in one launch."""
    outside_share: float | None
    accuracy: dict[str, float]
    model: str | None
    card: str | None
    precision: str | None
    unit: str | None


class Link(Result, frozen=True, kw_only=True):
    """Collectives alone, at the size of the model's gradients."""

    size_bytes: int
    all_reduce_s: float
    busbw_gb_s: float
    latency_s: float
    """An all-reduce of one number."""
    broadcast_s: float | None
    wrong: int | None = None
    """How many elements came out wrong."""

    def transfer_s(self, size_bytes: float) -> float:
        """An all-reduce of that size, less its latency."""
        return max(0.0, self.all_reduce_s - self.latency_s) * size_bytes / self.size_bytes


class Point(Result, frozen=True, kw_only=True):
    devices: int
    status: Literal["ok", "failed"]
    emulated: bool = False
    """One real rank stood for all. The intervals are then ranges, which hold what is not known."""
    launches: int = 0
    steps: int | None = 0
    """Measured in each launch; the fewest, if they differ. A table does not say."""
    warmup_steps: int | None = None
    batch_per_device: int | None = None
    global_batch: int | None = None
    global_batch_range: tuple[int, int] | None = None
    """In place of `global_batch`, if that ramped up or down during the measured steps."""
    layout: Layout | None = None
    fps: float | None = None
    fps_interval: Interval | None = None
    fps_spread: float | None = None
    """The standard deviation of the step time, as a share of its mean."""
    fps_per_device: float | None = None
    units_per_s: float | None = None
    tokens_per_s: float | None = None
    speedup: float | None = None
    step_s: float | None = None
    linearity: float | None = None
    linearity_interval: Interval | None = None
    to_target: ToTarget | None = None
    phases_s: Phases | None = None
    validation_s: float | None = None
    """A script's validation per step, on the rank with most; None if none was seen."""
    host_wait_s: float | None = None
    lost: dict[str, float] | None = None
    lost_intervals: dict[str, Interval | None] | None = None
    unresolved: tuple[str, ...] = ()
    """The keys of `lost` that this run cannot tell from zero. They are not to be shown."""
    fps_without: dict[str, float] | None = None
    """FPS with that cause and all before it taken away."""
    reader_share: float | None = None
    """The share of the step that the reader costs, whatever the baseline loses."""
    reader_ceiling_fps: float | None = None
    gpu_util_pct: float | None = None
    peak_memory_bytes: int | None = None
    tflops_per_device: float | None = None
    mfu: float | None = None
    joules_per_sample: float | None = None
    cost_per_million: float | None = None
    """Of that many samples, at --price."""
    cost_interval: Interval | None = None
    transports: tuple[str, ...] = ()
    host: Host = Host()
    ranks: tuple[RankView, ...] = ()
    epochs: tuple[EpochView, ...] = ()
    fps_over_time: tuple[float, ...] = ()
    """The first launch's steps, in at most 200 equal groups."""
    failure: Failure | None = None
    controlled_failure: Failure | None = None
    """It came after the real window, so the figures stand and only their causes are unknown."""
    launch_fps: tuple[float, ...] = ()
    nodes: int | None = None
    link: Link | None = None
    log: LogView | None = None
    profile: Profile | None = None
    wrapper: str | None = None
    """What the model was wrapped in, such as DDP; `none` for the plain model; None if unknown."""

    @property
    def resolved(self) -> dict[str, float]:
        """The shares of `lost` that may be shown as causes, in the order they are taken away."""
        lost = self.lost or {}
        return {
            c: lost[c] for c in self.fps_without or lost if lost[c] and c not in self.unresolved
        }

    @property
    def shown_shares(self) -> dict[str, float]:
        """`lost` for exports: the unresolved shares give way to their sum, `not_resolved`."""
        if self.lost is None:
            return {}
        known = {cause: share for cause, share in self.lost.items() if cause not in self.unresolved}
        return known | {"not_resolved": sum((self.lost[cause] for cause in self.unresolved), 0.0)}

    @property
    def is_measured(self) -> bool:
        """A log with no batch size gives a step time and no FPS."""
        return bool(self.fps or self.step_s)


class Gate(Result, frozen=True, kw_only=True):
    min_linearity: float
    verdict: Literal["pass", "fail", "inconclusive"]
    message: str


class Report(Saved, frozen=True, kw_only=True):
    scaling: Scaling
    baseline: int | None
    points: tuple[Point, ...]
    findings: tuple[Finding, ...]
    gate: Gate | None = None
    repeats: int | None = None
    """How many launches each size was to have; None in an imported run."""
    work_changed: bool = False
    """A launch is left out, as its work was not that of the others. A note says how."""
    work: Work | None = None
    """As the smallest measured size saw it; None where no fingerprint was recorded."""
    files: dict[str, str] | None = None
    """Digests of the user's own modules and of the files that they named; None if not recorded."""
    masked_digests: dict[str, str | None] = field(default_factory=dict)
    watch: Watch | None = None
    """Only in a watched run."""

    @property
    def unit(self) -> str:
        """What FPS counts, in the plural: samples, unless an imported table names another unit."""
        stated = " ".join(point.log.unit or "" for point in self.points if point.log)
        other = re.search("token|word|[gtp]?flop", stated.lower())
        return f"{other[0]}s" if other else "samples"


class Reports(Result, frozen=True, kw_only=True):
    """A table with several series becomes a run for each."""

    format: int = JSON_FORMAT
    status: Literal["ok"] = "ok"
    folder: str
    runs: tuple[Report, ...]
