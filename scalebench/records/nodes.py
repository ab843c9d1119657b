"""What is seen of a launch from outside its ranks: telemetry, and how it ended."""

from typing import Literal

from msgspec import Struct

from scalebench.records.base import Record
from scalebench.records.own_costs import MemorySample

Reason = Literal[
    "exited",
    "failed",
    "stalled",
    "no-start",
    "interrupted",
    "launcher-died",
    "node-lost",
    "stopped",
]


class HostSample(Record, tag="hostsample", frozen=True, kw_only=True):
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


class GpuSample(Record, tag="gpusample", frozen=True, kw_only=True):
    at_s: float
    uuid: str
    util_pct: float | None
    memory_bytes: int | None
    power_w: float | None
    energy_j: float | None
    temperature_c: float | None
    clock_mhz: float | None
    throttle: tuple[str, ...] | None


class Neighbours(Record, tag="neighbours", frozen=True):
    """Other processes that were on a card before the launch."""

    uuid: str
    processes: int


SHORTEST_GAP_S = 0.5
"""If scalebench loses less time than this, a crowded host can be the cause."""


class Paused(Record, tag="paused", frozen=True):
    """Something stood still for `length_s`, between two moments of the host's monotonic clock."""

    what: Literal["job", "scalebench", "machine"]
    """`machine` is a suspension that only the wall clock shows."""
    began_s: float
    ended_s: float
    length_s: float


NodeRecord = HostSample | MemorySample | GpuSample | Neighbours | Paused


class RankExit(Struct, frozen=True, omit_defaults=True):
    code: int | None
    """Negative for a signal; None if the rank was still alive when scalebench ended the launch."""
    stopped: bool = False
    idle_s: float = 0.0
    stack: tuple[str, ...] = ()


class LostNode(Struct, frozen=True):
    node: int
    message: str
    silent: bool
    """It fell silent, as when a link is cut, and did not hang up."""


class Ending(Struct, frozen=True, kw_only=True):
    reason: Reason
    ranks: tuple[RankExit, ...]
    wall_s: float
    limit_s: float | None = None
    oom_kills: int | None = None
    lost: LostNode | None = None
    last_words: str | None = None
    """The line that best explains why a command measured by its output failed."""
    protection: str | None = None
    """What kept node 0's files unchanged: overlay or landlock."""
    refused_write: str | None = None
    """A line of the job's output that tells of a write which the protection may have refused."""
