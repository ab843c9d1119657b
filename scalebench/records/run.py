"""The whole files of a run folder."""

from msgspec import Struct

from scalebench.records.ranks import Hardware
from scalebench.spec import Command, Plan, Request, Trial

FORMAT = 1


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
    machine: Machine | None
    """None in an imported run: the machine that read the logs did not make them."""


class Node(Struct, frozen=True):
    machine: Machine
    hardware: Hardware


class Setup(Struct, frozen=True):
    """setup.json"""

    plan: Plan
    hardware: Hardware | None
    """None in an imported run."""
    remote_data: bool = False
    """Whether --data lies on a network or FUSE file system."""
    nodes: tuple[Node, ...] = ()
    """All of them, if there are several."""


class Attempt(Struct, frozen=True):
    """launch.json"""

    trial: Trial
    attempt: int
    per_node: int | None = None


class Cut(Struct, frozen=True):
    """cut.json: the time budget ended the sweep after this many rounds."""

    repeats: int
