"""What the results of every command share."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from scalebench.records import Built, FailureKind, Hardware, Machine, Node
from scalebench.settings.declarations import Settings
from scalebench.settings.job import Job, JobKind
from scalebench.settings.plan import Plan
from scalebench.settings.request import Request, values_of

JSON_FORMAT = 1
"""The version of what --json prints. Run folders have a version of their own."""

Interval = tuple[float, float]
Status = Literal["ok", "partial", "failed", "fault", "inconclusive"]
"""Only `verify` finds a fault, or is inconclusive: it could not make a check that applies."""
Verdict = Literal["pass", "regression", "inconclusive"]


class Result(Struct, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        # msgspec's own encoder refuses a path that is not UTF-8. NaN becomes null.
        return json.loads(json.dumps(msgspec.to_builtins(self)), parse_constant=lambda _: None)


class RequestView(Settings, frozen=True, kw_only=True):
    """What was asked for, with the job's names beside the settings."""

    kind: JobKind
    target: str
    script: tuple[str, ...]
    cwd: str | None
    from_log: bool

    @classmethod
    def of(cls, request: Request) -> "RequestView":
        job = request.job
        return cls(
            kind=job.kind,
            target=job.target,
            script=job.words,
            cwd=job.cwd,
            from_log=job.kind == "command",
            **values_of(request),
        )

    @property
    def job(self) -> Job:
        return Job(self.kind, self.target, self.script, self.cwd)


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
    where: str | None = None
    """Its place in the user's code: the file, the line's number and its text."""
    cost: float | None = None
    """The share of the step that it takes, where that was measured."""
    confirmed: bool = True
    """False when a single launch is all the evidence."""
    node: int | None = None
    emulated: bool = False


class Saved(Result, frozen=True, kw_only=True):
    """What every report on a run folder holds."""

    format: int = JSON_FORMAT
    status: Status
    command: str
    folder: str
    created: str
    tool_version: str
    request: RequestView
    plan: Plan | None
    hardware: Hardware | None
    machine: Machine | None
    """None in an imported run."""
    workload: Built | None
    notes: tuple[str, ...]
    nodes: tuple[Node, ...] = ()
    """All of them, if there were several."""
    workload_sha256: str | None = None
