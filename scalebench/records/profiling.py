"""What a rank saw of its device's idle time."""

from msgspec import Struct

from scalebench.records.base import Record


class Kernel(Struct, frozen=True, array_like=True):
    """All calls of one kernel; on the CPU, of one operator without those that it called."""

    name: str
    calls: int
    time_s: float


class Profiled(Record, tag="profiled", frozen=True, kw_only=True):
    """Totals of a trace. Time in which several kernels ran at once counts once."""

    steps: int
    wall_s: float
    kernels: tuple[Kernel, ...]
    busy_s: float | None
    """In kernels other than collectives and copies. None if the profiler saw no kernel."""
    idle_s: float | None
    """With nothing at all on the accelerator."""
    blocked_s: float | None
    """How long the host waited for the accelerator."""
    all_reduce_s: float | None
    hidden_s: float | None
    """The part of `all_reduce_s` in which the device also computed."""


class HostLead(Record, tag="host-lead", frozen=True):
    """How far the host was ahead of the device, as means over the real window's steps."""

    in_passes_s: float
    """The most, at the end of a forward or a backward pass."""
    in_other_s: float
    """The least, at the end of a stretch of the phase `other`."""


class HostWaits(Record, tag="host-waits", frozen=True):
    """The lines that made the host wait for the device, in steps that no figure uses."""

    steps: int
    lines: tuple[tuple[str, int], ...]
    """Each with the number of steps in which it did."""
