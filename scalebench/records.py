"""What was observed. These types are the run format; docs/run-format.md describes them."""

from operator import attrgetter
from typing import Literal

from msgspec import Struct

from scalebench.spec import Command, Plan, Request, Trial

FORMAT = 1

PHASES = ("data", "transfer", "forward", "backward", "sync", "optimizer", "other")
_PHASE_TIMES = attrgetter(*(f"{phase}_s" for phase in PHASES))
WINDOWS = ("warmup", "real", "reader", "cached", "lockstep", "free", "between")
Window = Literal["warmup", "real", "reader", "cached", "lockstep", "free", "between"]
Habit = Literal["anomaly-detection", "sync-every-batch", "needless-find-unused"]
FailureKind = Literal["exception", "out-of-memory", "signal", "early-exit", "hang", "interrupted"]

READER_GAIN = 1.1
"""How much faster one loader setting must be than another to count as better."""

EXIT_CANNOT_RECORD = 74
"""A rank's exit code when it cannot write even its own failure (EX_IOERR)."""


class Record(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    """One line of a .jsonl file. Times named `at_s` or `end_s` are on the host's own clock."""


class Step(Record, frozen=True, gc=False):
    """From the end of one update to the end of the next. The seven phases sum to that time."""

    window: Window
    epoch: int
    samples: int
    units: int
    end_s: float
    data_s: float
    transfer_s: float
    forward_s: float
    backward_s: float
    sync_s: float
    optimizer_s: float
    other_s: float
    host_wait_s: float
    """How long the host waited for the reader; `data_s` is the part that starved the device."""
    gc_s: float
    loss: float | None = None
    nonfinite: bool = False
    validation_s: float = 0.0
    """The part of `other_s` that a script spent validating."""

    @property
    def wall_s(self) -> float:
        return sum(_PHASE_TIMES(self))


class Card(Struct, frozen=True):
    index: int
    name: str | None = None
    uuid: str | None = None
    memory_bytes: int | None = None


class Hardware(Record, frozen=True):
    """What torch can use."""

    device: str
    backend: str
    cards: tuple[Card, ...]
    bf16: bool
    versions: dict[str, str]


class Started(Record, frozen=True):
    card: Card | None


class Loader(Struct, frozen=True, kw_only=True):
    kind: Literal["map", "iterable", "ready", "pool", "none"]
    samples: int | None
    """In the whole dataset, where that is known."""
    batches: int | None
    """In one epoch of one rank, where that is known."""
    workers: int
    prefetch: int
    persistent: bool
    pinned: bool


class Built(Record, frozen=True, kw_only=True):
    """The workload as a rank found it."""

    parameters: int
    gradient_bytes: int
    buffer_bytes: int
    loader: Loader
    unit: str | None
    optimizer: str | None
    fused: bool
    channels_last: bool
    sync_bn: bool
    passes: int = 1
    """Batches in one update."""
    habits: tuple[Habit, ...] = ()
    """Costly things that a script was seen to do."""


class Expect(Record, frozen=True):
    """How many more steps the rank means to take; it feeds the estimate of time left."""

    steps: int


class Alive(Record, frozen=True):
    """A script is validating: no step ends meanwhile, and that is no hang."""


class Note(Record, frozen=True):
    text: str


class Reading(Record, frozen=True, kw_only=True):
    """One reader's speed under one setting of its loader."""

    workers: int
    prefetch: int
    threads: int
    samples: int
    wall_s: float
    cpu_busy: float | None
    """The share of the usable cores that was busy, whoever used them."""
    read_bytes_per_sample: float | None
    disk_bytes_per_sample: float | None


class Listed(Record, frozen=True, kw_only=True):
    """A built-in model."""

    name: str
    parameters: int
    summary: str
    input: str
    batch_size: int
    data: str


class Pass(Record, frozen=True):
    """One epoch of one rank's training loader."""

    dataset: int
    indices: tuple[int, ...] | None = None
    """In the order asked for, up to a limit; None for a stream."""
    batches: int | None = None
    made_at: str | None = None


class Fetched(Record, frozen=True):
    """One batch as a reader made it. The strings are fingerprints."""

    dataset: int
    worker: int
    draws: dict[str, str]
    """For each generator that was drawn from, where its draws began."""
    samples: tuple[str, ...]
    seeded_at: str | None


class Contents(Record, frozen=True):
    """Fingerprints of a few samples under fixed seeds: equal where ranks hold the same dataset."""

    samples: tuple[str, ...]
    length: int


class Weights(Record, frozen=True):
    """Each parameter's sum, and its sum of magnitudes, after this many updates."""

    updates: int
    sums: dict[str, tuple[float, float]]
    where: str | None


class Compared(Record, frozen=True, kw_only=True):
    """N devices' gradient against one device's. Errors are relative, and None if not finite."""

    errors: dict[str, float | None]
    factor: float | None
    scaled_error: float | None
    """What is left once one device's gradient is multiplied by `factor`."""
    parts_error: float | None
    """N devices' gradient against the mean of one device's on each rank's samples."""
    shares: tuple[float, ...]
    weighted_error: float | None
    """The whole batch's gradient against those parts, weighted by `shares`."""
    update_error: float | None
    repeatable: bool
    batch_norm_shift: float | None
    where: str | None
    optimizer_where: str | None


class Finished(Record, frozen=True, kw_only=True):
    """A rank's last record. Without it from every rank, a launch has not succeeded."""

    steps: int
    peak_memory_bytes: int | None = None
    flops_per_sample: float | None = None
    transports: tuple[str, ...] = ()
    late_warmup: int = 0
    """How many of the last warm-up steps count as measured, as a script ended before any was."""
    free_is_void: bool = False
    """The job's own collectives tied the ranks together in the free window."""


class Raised(Record, frozen=True, kw_only=True):
    kind: FailureKind
    message: str
    remedy: str
    where: str | None
    """The innermost line of the user's own code."""
    at_s: float


class Asked(Record, frozen=True):
    """A rank's answer when the launch has stalled: the rank with the fewest is the late one."""

    collectives: int | None


RankRecord = (
    Step
    | Hardware
    | Started
    | Built
    | Expect
    | Alive
    | Note
    | Reading
    | Listed
    | Finished
    | Raised
    | Asked
    | Pass
    | Fetched
    | Contents
    | Weights
    | Compared
)


class HostSample(Record, frozen=True, kw_only=True):
    """CPU times and disk reads are running totals; CPU times cover the usable cores only."""

    at_s: float
    cpu_busy_s: float | None
    cpu_own_s: float
    cpu_steal_s: float | None
    memory_bytes: int
    disk_read_bytes: int | None
    workers: int
    worker_threads: int
    worker_cores: int | None
    """How many cores the loader workers, taken together, are allowed to run on."""


class GpuSample(Record, frozen=True, kw_only=True):
    at_s: float
    uuid: str
    util_pct: float | None
    memory_bytes: int | None
    power_w: float | None
    energy_j: float | None
    temperature_c: float | None
    clock_mhz: float | None
    throttle: tuple[str, ...] | None


class Neighbours(Record, frozen=True):
    """Other processes that were on a card before the launch."""

    uuid: str
    processes: int


NodeRecord = HostSample | GpuSample | Neighbours


class RankExit(Struct, frozen=True, omit_defaults=True):
    code: int | None
    """Negative for a signal; None if the rank was still alive when scalebench ended the launch."""
    stopped: bool = False
    idle_s: float = 0.0
    stack: tuple[str, ...] = ()


class Ending(Struct, frozen=True, kw_only=True):
    reason: Literal["exited", "failed", "stalled", "no-start", "interrupted", "launcher-died"]
    ranks: tuple[RankExit, ...]
    wall_s: float
    limit_s: float | None = None
    oom_kills: int | None = None


class Machine(Struct, frozen=True, kw_only=True):
    host: str
    system: str
    python: str
    cpu: str | None
    cores: float
    """Usable ones: the affinity mask, cut by a cgroup quota."""
    memory_bytes: int
    driver: str | None
    environ: dict[str, str]


class Header(Struct, frozen=True, kw_only=True):
    """run.json"""

    format: int
    tool_version: str
    command: Command
    created: str
    request: Request
    workload_sha256: str | None
    machine: Machine


class Setup(Struct, frozen=True):
    """setup.json"""

    plan: Plan
    hardware: Hardware
    remote_data: bool = False
    """Whether --data lies on a network or FUSE file system."""


class Attempt(Struct, frozen=True):
    """launch.json"""

    trial: Trial
    attempt: int


class Cut(Struct, frozen=True):
    """cut.json: the time budget ended the sweep after this many rounds."""

    repeats: int
