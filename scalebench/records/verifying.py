"""What ranks record for `verify`."""

from msgspec import Struct

from scalebench.records.base import Record

COMPARED_UPDATES = 3
"""How many a workload makes both on N devices and on one."""


class Pass(Record, tag="pass", frozen=True):
    """One epoch of one rank's training loader."""

    dataset: int
    indices: tuple[int, ...] | None = None
    """In the order asked for, up to a limit; None for a stream."""
    batches: int | None = None
    made_at: str | None = None
    is_endless: bool = False
    """Whether its sampler has no length, and goes on from epoch to epoch."""


class Fetched(Record, tag="fetched", frozen=True):
    """One batch as a reader made it. The strings are fingerprints."""

    dataset: int
    worker: int
    draws: dict[str, str]
    """For each generator that was drawn from, where its draws began."""
    samples: tuple[str, ...]
    seeded_at: str | None
    number: int = 0
    """How many batches this reader had made before it, in this pass."""


class Contents(Record, tag="contents", frozen=True):
    """Fingerprints of a few samples under fixed seeds: equal where ranks hold the same dataset."""

    samples: tuple[str, ...]
    length: int


class Weights(Record, tag="weights", frozen=True):
    """Each parameter's sum, and its sum of magnitudes, after this many updates."""

    updates: int
    sums: dict[str, tuple[float, float]]
    where: str | None
    not_finite: tuple[str, ...] = ()
    """The trained parameters that hold a NaN or an infinity, on this rank."""
    frozen: tuple[str, ...] = ()


class Held(Struct, frozen=True):
    """A buffer or a frozen parameter, as a backward pass begins."""

    name: str
    size: int
    sums: tuple[float, float]
    changes: bool
    """Whether it changed since the update before."""
    where: str | None


class State(Record, tag="state", frozen=True):
    """What one update's loss was computed from, beside its batch and the trained parameters."""

    held: tuple[Held, ...]


class Slope(Record, tag="slope", frozen=True):
    """Some elements of the gradient in a script's first update."""

    parameters: int
    values: tuple[float, ...]
    where: str | None


class RanOut(Record, tag="ran-out", frozen=True):
    """An epoch was ended for all ranks, as one had no further batch."""

    batches: int
    has_more: bool


class Draw(Struct, frozen=True):
    """Random numbers that a step drew, outside its reader."""

    source: str
    """The operator; or the generator, where only its state was seen."""
    state: str
    """A fingerprint of the generator's state before it."""
    shape: tuple[int, ...] | None = None
    where: str | None = None


class Noise(Record, tag="noise", frozen=True):
    """One update's draws."""

    batch_size: int
    """0 if it is not known."""
    draws: tuple[Draw, ...]


class Rates(Record, tag="rates", frozen=True):
    """Learning rates, each the mean over the optimizer's groups."""

    used: tuple[float, ...]
    """In each update."""
    foreseen: tuple[float, ...]
    """After each further turn of the scheduler."""
    where: str | None
    global_batch: int | None = None
    """None where scalebench chose it, and so made it equal. 0 if a script's is not known."""
    batches: int | None = None
    """In an epoch."""
    turns: int = 0
    """Between how many updates the scheduler was stepped."""
    calls: int | None = None
    """How often it was stepped in each turn."""


class Evaluated(Record, tag="evaluated", frozen=True):
    """One rank's pass over a validation set, and what the script did after its last batch."""

    indices: tuple[int, ...]
    length: int
    made_at: str | None
    sent: tuple[float, ...] = ()
    """The numbers that it gave to collectives."""
    cuts: tuple[tuple[int, int], ...] = ()
    """The rows before and after, of each tensor from which it selected some."""
    gathers_samples: bool = False
    """Whether it gathered something for each sample, and not only totals."""
    holds_exactly: bool = False
    """Whether it then came to hold one item for each sample of the set."""
    is_hidden: bool = False
    """Whether the results went on in lists, NumPy or compiled code, where no cut is seen."""


class Compared(Record, tag="compared", frozen=True, kw_only=True):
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
