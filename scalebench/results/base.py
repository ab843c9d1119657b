"""What the results of every command share."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from scalebench.records import FORMAT, Built, FailureKind, Hardware, Machine, Node
from scalebench.spec import Plan, Request

Interval = tuple[float, float]
Status = Literal["ok", "partial", "failed", "fault"]
"""Only `verify` finds a fault."""
Verdict = Literal["pass", "regression", "inconclusive"]


class Result(Struct, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return msgspec.json.decode(msgspec.json.encode(self))


class Failure(Result, frozen=True, kw_only=True):
    rank: int | None
    kind: FailureKind
    message: str
    action: str
    where: str | None = None
    stack: tuple[str, ...] = ()
    log: str | None = None
    steps_saved: int = 0
    fps_so_far: float | None = None
    """Over the measured steps before the failure. It enters no other figure."""
    node: int | None = None


class Finding(Result, frozen=True, kw_only=True):
    id: str
    devices: int
    rank: int | None = None
    phase: str | None = None
    message: str
    action: str
    cost: float | None = None
    """The share of the step that it takes, where that was measured."""
    confirmed: bool = True
    """False when a single launch is all the evidence."""
    node: int | None = None


class Saved(Result, frozen=True, kw_only=True):
    """What every report on a run folder holds."""

    format: int = FORMAT
    status: Status
    command: str
    folder: str
    created: str
    tool_version: str
    request: Request
    plan: Plan | None
    hardware: Hardware | None
    machine: Machine | None
    """None in an imported run."""
    workload: Built | None
    notes: tuple[str, ...]
    nodes: tuple[Node, ...] = ()
    """All of them, if there were several."""
    workload_sha256: str | None = None
