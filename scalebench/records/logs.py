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


class Meaning(Struct, frozen=True, omit_defaults=True):
    """How a format's figures are to be read."""

    scope: Scope | None = None
    """None where it prints no rate, or does not say."""
    mean: Literal["interval", "running", "either", "whole"] = "interval"
    """Over the steps since the last line; since the epoch began; one of those two; or the run."""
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
    model: str | None = None
    card: str | None = None
    precision: str | None = None
    unit: str | None = None
    accuracy: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


LogRecord = Printed | Source | Exchanged
