"""What `reader`, `verify`, `doctor` and `models` answer."""

from typing import Literal

from scalebench.results.base import Failure, Finding, Result, Saved


class ReaderSetting(Result, frozen=True, kw_only=True):
    workers: int
    prefetch: int
    threads: int
    fps: float
    cpu_busy: float | None


class ReaderStage(Result, frozen=True, kw_only=True):
    name: str
    seconds_per_sample: float
    where: str | None = None
    """The line of the user's code that takes most of it."""


class ReaderReport(Saved, frozen=True, kw_only=True):
    readers: int | None = None
    settings: tuple[ReaderSetting, ...] = ()
    """The first is the loader as it stands."""
    best_workers: int | None = None
    ceiling_fps: float | None = None
    limit: Literal["storage", "cpu", "workers"] | None = None
    stages: tuple[ReaderStage, ...] = ()
    """Most costly first."""
    model_fps: float | None = None
    """What that many devices would consume at perfect linearity."""
    enough_workers: int | None = None
    page_cache_share: float | None = None
    dataset_bytes: float | None = None
    page_cache_flatters: bool | None = None
    loader_arguments: str | None = None
    failure: Failure | None = None


class Verified(Result, frozen=True):
    """One of `verify`'s checks."""

    name: str
    outcome: Literal["pass", "fail", "note", "unchecked"]
    message: str
    id: str | None = None
    """The finding that it raises."""
    action: str | None = None
    where: str | None = None
    applies: bool = True
    """False for a check that this kind of job never gets, and that no verdict waits for."""


class Verification(Saved, frozen=True, kw_only=True):
    devices: int | None = None
    checks: tuple[Verified, ...] = ()
    findings: tuple[Finding, ...] = ()
    failure: Failure | None = None


class Check(Result, frozen=True):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str | None = None


class Checkup(Result, frozen=True, kw_only=True):
    status: Literal["ok", "warning", "failed"]
    checks: tuple[Check, ...]


class Model(Result, frozen=True, kw_only=True):
    name: str
    parameters: int
    summary: str
    input: str
    batch_size: int
    data: str


class Models(Result, frozen=True, kw_only=True):
    models: tuple[Model, ...]
