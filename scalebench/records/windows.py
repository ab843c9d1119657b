"""The windows that a step can belong to. A new window is one entry in this table."""

from typing import TYPE_CHECKING, Literal, NamedTuple

Sync = Literal["gradients", "steps", "nothing"]
"""What ranks share: their gradients, only the moment at which each step ends, or nothing."""


class WindowKind(NamedTuple):
    label: str
    """What the progress line says meanwhile."""
    batches: Literal["reader", "cache"] = "reader"
    sync: Sync = "gradients"
    removes: str | None = None
    """The cause of lost linearity that it takes away, on top of those of the windows above it."""


# These windows take turns every few steps, so one label keeps the progress line still.
_IN_ROUNDS = "taking causes away"
WINDOW_KINDS = {
    "warmup": WindowKind("warming up"),
    "real": WindowKind("measuring"),
    "reader": WindowKind("reader alone"),
    "cached": WindowKind(_IN_ROUNDS, "cache", "gradients", removes="reader"),
    "lockstep": WindowKind(_IN_ROUNDS, "cache", "steps", removes="communication"),
    "free": WindowKind(_IN_ROUNDS, "cache", "nothing", removes="straggler"),
    # Steps that no figure uses, such as the first after a change of window.
    "between": WindowKind("between windows"),
    # One batch of the warm-up, on either side of the real window: their difference is the drift.
    "before": WindowKind("checking for drift", "cache"),
    "after": WindowKind("checking for drift", "cache"),
    "profiled": WindowKind("profiling"),
}
WINDOWS = tuple(WINDOW_KINDS)
CONTROLLED = tuple(name for name, kind in WINDOW_KINDS.items() if kind.removes)
FIRST_ROUNDS = 6
"""The controlled windows have at most this many rounds before their spread may call for more."""

if TYPE_CHECKING:
    Window = str
else:
    Window = Literal[WINDOWS]
