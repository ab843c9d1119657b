"""What ranks record."""

from operator import attrgetter
from typing import Literal

from msgspec import Struct, field

from scalebench.records.base import Record
from scalebench.records.counting import Counted
from scalebench.records.own_costs import Hoard, Kept, Place
from scalebench.records.profiling import HostLead, HostWaits, Profiled
from scalebench.records.stages import Staged
from scalebench.records.target import FirstBatch, GaveUp, Validated
from scalebench.records.verifying import (
    Compared,
    Contents,
    Evaluated,
    Fetched,
    Noise,
    Pass,
    RanOut,
    Rates,
    Slope,
    State,
    Weights,
)
from scalebench.records.windows import Window
from scalebench.records.work import Inputs, Loaded, Summed
from scalebench.settings.declarations import TimedCollective

PHASES = ("data", "transfer", "forward", "backward", "sync", "optimizer", "other")
_PHASE_TIMES = attrgetter(*(f"{phase}_s" for phase in PHASES))
Habit = Literal["anomaly-detection", "sync-every-batch", "needless-find-unused", "sparse-gradients"]
FailureKind = Literal["exception", "out-of-memory", "signal", "early-exit", "hang", "interrupted"]

READER_GAIN = 1.1
"""How much faster one loader setting must be than another to count as better."""

EXIT_CANNOT_RECORD = 74
"""A rank's exit code when it cannot write even its own failure (EX_IOERR)."""


class Step(Record, tag="step", frozen=True, gc=False):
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
    round: int = 0
    """Which round of its window it belongs to, where a window is run several times."""
    collectives_s: float = 0.0
    """The part of `sync_s` that went on collectives which the job called itself."""
    compile_s: float = 0.0
    """How long the host spent in torch.compile. Like `gc_s`, it may lie in any phase."""
    checkpoint_s: float = 0.0
    """The part of `other_s` that went on saving."""
    stall_s: float = 0.0
    """Under `watch`: what a far longer step took beyond the usual, for no cause that was timed."""
    steps: int = 1
    """Under `watch` a row may be a stretch, which holds the means of this many steps."""

    @property
    def wall_s(self) -> float:
        return sum(_PHASE_TIMES(self))


class Card(Struct, frozen=True):
    index: int
    name: str | None = None
    uuid: str | None = None
    memory_bytes: int | None = None


class Hardware(Record, tag="hardware", frozen=True):
    """What torch can use."""

    device: str
    backend: str
    cards: tuple[Card, ...]
    bf16: bool
    versions: dict[str, str]
    missing_internals: tuple[str, ...] = ()
    """The private parts of torch that scalebench uses and this torch lacks, with what is lost."""


class Started(Record, tag="started", frozen=True):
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
    where: str | None = None
    """The line of the user's that built it."""
    dataset_where: str | None = None
    """The line at which the user's dataset defines how a sample is read."""


class Built(Record, tag="built", frozen=True, kw_only=True):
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
    """Costly things that the job was seen to do."""
    wrapper: str | None = None
    """What a script put its model in: DDP, FSDP, DeepSpeed or `none`. None if not recorded."""
    wrapper_where: str | None = None
    """The line of the user's that built its DDP."""
    own_exchanges: int = 0
    """The collectives that a script without DDP called between backward and an update."""
    exchange_where: str | None = None
    """The line of the user's that called most of them."""
    seen_settings: dict[str, bool | float | str | None] = field(default_factory=dict)
    """Further settings that a script was seen to have, by scalebench's names for them."""


class Fingerprint(Record, tag="fingerprint", frozen=True, kw_only=True):
    """What a rank trained, as seen in its first step. None stands for what could not be seen."""

    parameter_shapes_sha256: str | None
    parameters: int | None
    inputs: tuple[str, ...] | None
    """Each tensor of one batch, such as `float32[8, 3, 224, 224]`."""
    precision: str | None
    """The narrowest floating-point type in the loss's graph: bf16, fp16, fp32 or fp64."""
    optimizer: str
    frozen_parameters: int | None = None


class Expect(Record, tag="expect", frozen=True):
    """How many more steps the rank means to take; it feeds the estimate of time left."""

    steps: int


class Measured(Record, tag="measured", frozen=True):
    """The real window has ended, after this many steps. No later failure takes its figure away."""

    steps: int


class Queued(Record, tag="queued", frozen=True):
    """How long a rank was ready to run and had no core, in one round of a window."""

    window: Window
    wall_s: float
    main_s: float
    all_s: float
    """Summed over its threads, those of the backend included."""


class Emulated(Record, tag="emulated", frozen=True):
    """What stood in for the other ranks."""

    link_s: float
    """How long one step's collectives held the link."""
    slowest_link_s: float
    fastest_link_s: float
    """The same on other machines with such a link."""
    readers: int
    """How many ranks' loaders ran, with the real rank's own."""


class Alive(Record, tag="alive", frozen=True):
    """A rank is validating: no step ends meanwhile, and that is no hang."""


class Note(Record, tag="note", frozen=True):
    text: str


class Reading(Record, tag="reading", frozen=True, kw_only=True):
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
    cpu_demand: float | None = None
    """The share of the usable cores that this reader ran on or queued for. It may exceed 1."""


class Listed(Record, tag="listed", frozen=True, kw_only=True):
    """A built-in model's size, which only torch can count. The catalog has the rest."""

    name: str
    parameters: int


class Exchanged(Record, tag="exchanged", frozen=True, kw_only=True):
    """One collective at one size, or a message between a pair of ranks."""

    collective: TimedCollective | Literal["pair"]
    size_bytes: int
    time_s: float
    wrong: int | None = None
    """How many elements came out wrong; None if they were not checked."""
    pair: tuple[int, int] | None = None


class Finished(Record, tag="finished", frozen=True, kw_only=True):
    """A rank's last record. Without it from every rank, a launch has not succeeded."""

    steps: int
    peak_memory_bytes: int | None = None
    flops_per_sample: float | None = None
    transports: tuple[str, ...] = ()
    late_warmup: int = 0
    """How many of the last warm-up steps count as measured, as a script ended before any was."""
    free_is_void: bool = False
    """The job's own collectives tied the ranks together in the free window."""


class Profiling(Record, tag="profiling", frozen=True):
    """Every figure is recorded. Should the profile fail, this stands in for the last record."""

    finished: Finished


class Raised(Record, tag="raised", frozen=True, kw_only=True):
    kind: FailureKind
    message: str
    remedy: str
    where: str | None
    """The innermost line of the user's own code."""
    at_s: float


class Asked(Record, tag="asked", frozen=True):
    """A rank's answer when the launch has stalled: the collectives that it has issued."""

    collectives: int | None
    by_group: dict[str, int] | None = None
    is_waiting: bool | None = None
    """Whether its device has yet to finish one of them."""


RankRecord = (
    Step
    | Hardware
    | Started
    | Built
    | Counted
    | Fingerprint
    | Inputs
    | Summed
    | Loaded
    | Expect
    | Measured
    | Validated
    | GaveUp
    | FirstBatch
    | Queued
    | Place
    | Kept
    | Hoard
    | Emulated
    | Alive
    | Note
    | Reading
    | Staged
    | Listed
    | Exchanged
    | HostLead
    | HostWaits
    | Profiling
    | Profiled
    | Finished
    | Raised
    | Asked
    | Pass
    | Fetched
    | Contents
    | Weights
    | State
    | Slope
    | Compared
    | Evaluated
    | Noise
    | RanOut
    | Rates
)
