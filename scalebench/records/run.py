"""The whole files of a run folder."""

from typing import Any

from msgspec import Struct

from scalebench.records.ranks import Hardware
from scalebench.settings.flag import Command
from scalebench.settings.job import Job
from scalebench.settings.plan import Plan, Trial

FORMAT = 2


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
    job: Job
    request: dict[str, Any]
    """Every setting by its name, as plain values: a later release may know more of them."""
    workload_sha256: str | None
    machine: Machine | None
    """None in an imported run: the machine that read the logs did not make them."""
    masked_digests: dict[str, str | None] = {}
    """Keyed digests of the request's masked values; None where the user could keep no key."""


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
    batch_size: int = 0
    """Per device, as the plan and the trial's variant gave it; 0 where neither did."""
    per_node: int | None = None
    format: int = FORMAT
    emulated: bool = False
    """Whether one real rank stood for all of the trial's."""


class Cut(Struct, frozen=True):
    """cut.json: the time budget ended the sweep after this many rounds, or `tune` chose so many."""

    repeats: int
