"""What ranks record for `verify`."""

from scalebench.records.base import Record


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
