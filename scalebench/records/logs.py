"""What a log or a table says, as it says it. analysis/logs/ works out what that amounts to."""

from typing import Literal

from msgspec import Struct, field

from scalebench.records.base import Record
from scalebench.records.ranks import Exchanged
from scalebench.settings.declarations import Scope


class Printed(Record, tag="printed", frozen=True, gc=False):
    """One line's figures. `fps` and `batch` are per device or total, as the Meaning says."""

    epoch: int | None = None
    step: int | None = None
    of: int | None = None
    """How many steps the epoch has; or the run, where the count does not start again."""
    step_s: float | None = None
    data_s: float | None = None
    fps: float | None = None
    batch: float | None = None
    loss: float | None = None
    at_s: float | None = None
    """The line's own timestamp."""
    seen_s: float | None = None
    """When a running command printed it, on the host's clock."""
    after_evaluation: bool = False
    elapsed_s: float | None = None
    """A clock that adds up the steps' times, and may start again."""
    consumed: float | None = None
    """Samples so far, on all devices."""
    tokens: float | None = None
    """In the batch."""


Mean = Literal[
    "interval",  # over the steps since the line before
    "running",  # since the epoch began
    "either",  # one of those two
    "rates",  # of the rates of the steps since the line before, which is too high
    "elapsed",  # none: a clock stands beside the count of steps
    "blocks",  # over a stretch whose steps are not counted
    "whole",  # over the run
]


class Meaning(Struct, frozen=True, omit_defaults=True):
    """How a format's figures are to be read."""

    scope: Scope | None = None
    """None where it prints no rate, or does not say."""
    mean: Mean = "interval"
    covers: int | None = None
    """The figure is exact only for lines this few steps apart; beyond that, timestamps win."""
    window: int | None = None
    """A running mean forgets steps older than this."""
    origin: int = 1
    """The number of the first step that an epoch's mean counts."""
    carries: bool = False
    """The mean runs on from one epoch into the next."""
    dilutes: bool = False
    """A short interval's sums are still divided by the full one's steps."""
    last_saves: bool = False
    """The last step's time includes a checkpoint."""
    data_is_recent: bool = False
    """The wait for data is no running mean, though the step's time is."""
    from_zero: bool = False
    """The clock and the count of steps start together."""
    by_epoch: bool = False
    """The count lags behind the clock until an epoch's last line."""
    among_bars: bool = False
    """Other loops print the same line, and differ only in how many steps they have."""
    counts_tokens: bool = False
    """The rate is of tokens, not samples."""
    scope_varies: bool = False
    """The framework's scripts differ in it."""
    batch_is_per_device: bool = False
    """The program is given one device's batch, so its global batch grows with the devices."""


class Source(Record, tag="source", frozen=True, kw_only=True):
    """Where a launch's lines came from, and what else was said there. The last one holds."""

    files: tuple[str, ...]
    format: str
    took: str
    meaning: Meaning
    scope_is_given: bool = False
    """The scope is the user's word or a table's, and not a property of the format."""
    merged: bool = False
    """The files are ranks of one launch."""
    batch_size: int | None = None
    global_batch: int | None = None
    devices: int | None = None
    nodes: int | None = None
    samples: int | None = None
    """In the training set."""
    sequence_length: int | None = None
    global_tokens: int | None = None
    """In a step."""
    first_step: int = 0
    """Where a resumed run began, and its running mean with it."""
    model: str | None = None
    card: str | None = None
    precision: str | None = None
    unit: str | None = None
    accuracy: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


LogRecord = Printed | Source | Exchanged
