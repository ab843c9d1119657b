"""What --profile found at one size."""

from scalebench.results.base import Result


class KernelKind(Result, frozen=True, kw_only=True):
    """Per step, as a mean over the ranks."""

    kind: str
    time_s: float
    share: float
    """Of the time in all kernels."""
    calls: float
    costliest: dict[str, float]
    """The seconds of its costliest few kernels, by name."""


class Profile(Result, frozen=True, kw_only=True):
    steps: int
    step_s: float
    """Under the profiler."""
    busy_share: float | None
    """The share of a step in which the device computes, as a mean over the ranks."""
    all_reduce_s: float | None
    """Per step, on the rank that waits least for the others."""
    hidden_share: float | None
    """The share of `all_reduce_s` during which the device went on computing."""
    kernels: tuple[KernelKind, ...]
    """Most costly first. On CPU ranks they are operators."""
    traces: tuple[str, ...]
