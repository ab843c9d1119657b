"""What was concluded. These types are the JSON that commands print; unknown is None."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from scalebench.records import FORMAT, Built, Card, FailureKind, Hardware, Machine
from scalebench.spec import Plan, Request

Interval = tuple[float, float]
Status = Literal["ok", "partial", "failed", "fault"]
"""Only `verify` finds a fault."""
Scaling = Literal["weak", "strong", "mixed"]
CAUSES = ("reader", "communication", "straggler", "contention", "small_batch")
UNSEPARATED = "unseparated"


class Result(Struct, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return msgspec.json.decode(msgspec.json.encode(self))


class Failure(Result, frozen=True, kw_only=True):
    rank: int | None
    kind: FailureKind
    message: str
    action: str
    where: str | None = None
    stack: tuple[str, ...] = ()
    log: str | None = None
    steps_saved: int = 0
    fps_so_far: float | None = None
    """Over the measured steps before the failure. It enters no other figure."""


class Finding(Result, frozen=True, kw_only=True):
    id: str
    devices: int
    rank: int | None = None
    phase: str | None = None
    message: str
    action: str
    cost: float | None = None
    """The share of the step that it takes, where that was measured."""
    confirmed: bool = True
    """False when a single launch is all the evidence."""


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


class EpochView(Result, frozen=True, kw_only=True):
    epoch: int
    steps: int
    fps: float
    wall_s: float
    first_wait_s: float
    phases_s: dict[str, float]


class Point(Result, frozen=True, kw_only=True):
    devices: int
    status: Literal["ok", "failed"]
    launches: int = 0
    steps: int = 0
    """Measured in each launch; the fewest, if they differ."""
    warmup_steps: int | None = None
    batch_per_device: int | None = None
    global_batch: int | None = None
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
    phases_s: dict[str, float] | None = None
    validation_s: float | None = None
    """A script's validation per step, on the rank with most; None if none was seen."""
    host_wait_s: float | None = None
    lost: dict[str, float] | None = None
    lost_intervals: dict[str, Interval | None] | None = None
    fps_without: dict[str, float] | None = None
    """FPS with that cause and all before it taken away."""
    reader_share: float | None = None
    """How much shorter the step is on cached batches, whatever the baseline loses."""
    reader_ceiling_fps: float | None = None
    gpu_util_pct: float | None = None
    peak_memory_bytes: int | None = None
    tflops_per_device: float | None = None
    mfu: float | None = None
    joules_per_sample: float | None = None
    transports: tuple[str, ...] = ()
    host: Host = Host()
    ranks: tuple[RankView, ...] = ()
    epochs: tuple[EpochView, ...] = ()
    fps_over_time: tuple[float, ...] = ()
    """The first launch's steps, in at most 200 equal groups."""
    failure: Failure | None = None


class Saved(Result, frozen=True, kw_only=True):
    """What every report on a run folder holds."""

    format: int = FORMAT
    status: Status
    command: str
    folder: str
    created: str
    tool_version: str
    request: Request
    plan: Plan | None
    hardware: Hardware | None
    machine: Machine
    workload: Built | None
    notes: tuple[str, ...]


class Report(Saved, frozen=True, kw_only=True):
    scaling: Scaling
    baseline: int | None
    points: tuple[Point, ...]
    findings: tuple[Finding, ...]


class ReaderSetting(Result, frozen=True, kw_only=True):
    workers: int
    prefetch: int
    threads: int
    fps: float
    cpu_busy: float | None


class ReaderReport(Saved, frozen=True, kw_only=True):
    readers: int | None = None
    settings: tuple[ReaderSetting, ...] = ()
    """The first is the loader as it stands."""
    best_workers: int | None = None
    ceiling_fps: float | None = None
    limit: Literal["storage", "cpu", "workers"] | None = None
    model_fps: float | None = None
    """What that many devices would consume at perfect linearity."""
    enough_workers: int | None = None
    page_cache_share: float | None = None
    dataset_bytes: float | None = None
    page_cache_flatters: bool | None = None
    loader_arguments: str | None = None
    failure: Failure | None = None


class Verified(Result, frozen=True):
    """One of `verify`'s checks."""

    name: str
    outcome: Literal["pass", "fail", "note", "unchecked"]
    message: str
    id: str | None = None
    """The finding that it raises."""
    action: str | None = None
    where: str | None = None


class Verification(Saved, frozen=True, kw_only=True):
    devices: int | None = None
    checks: tuple[Verified, ...] = ()
    findings: tuple[Finding, ...] = ()
    failure: Failure | None = None


class Check(Result, frozen=True):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str | None = None


class Checkup(Result, frozen=True, kw_only=True):
    status: Literal["ok", "warning", "failed"]
    checks: tuple[Check, ...]


class Model(Result, frozen=True, kw_only=True):
    name: str
    parameters: int
    summary: str
    input: str
    batch_size: int
    data: str


class Models(Result, frozen=True, kw_only=True):
    models: tuple[Model, ...]
