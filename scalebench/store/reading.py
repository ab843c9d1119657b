"""Reads a run folder back, with steps as arrays so that a thousand ranks fit in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from scalebench.errors import UsageError
from scalebench.records import (
    FORMAT,
    WINDOWS,
    Attempt,
    Built,
    Counted,
    Cut,
    Ending,
    Exchanged,
    Files,
    Finished,
    Header,
    LogRecord,
    NodeRecord,
    Paused,
    Profiled,
    Profiling,
    RankRecord,
    Reading,
    Record,
    Setup,
    Started,
    Window,
)
from scalebench.settings.declarations import DEFAULT_REPEATS, FLAGS
from scalebench.settings.plan import Trial
from scalebench.settings.request import Request
from scalebench.store import layout, migration
from scalebench.store.files import damaged, read_lines, read_whole
from scalebench.store.pauses import leave_out
from scalebench.store.slowest import Added, add_other_ranks
from scalebench.store.steps import STEP_DTYPE, StepReader, stacked
from scalebench.version import VERSION

T = TypeVar("T")
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class RankData:
    steps: np.ndarray
    """The fields of `Step`, and `wall_s`. An unknown loss is NaN."""
    records: list[Record]
    """Every record that is not a step."""
    log: Path

    def window(self, name: Window) -> np.ndarray:
        chosen = np.flatnonzero(self.steps["window"] == WINDOWS.index(name))
        # A measured window is one stretch, and a slice copies nothing.
        if len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1:
            return self.steps[chosen[0] : chosen[-1] + 1]
        return self.steps[chosen]

    def all(self, kind: type[R]) -> list[R]:
        return [record for record in self.records if isinstance(record, kind)]

    def first(self, kind: type[R]) -> R | None:
        return next(iter(self.all(kind)), None)


@dataclass(frozen=True)
class TrialData:
    trial: Trial
    attempt: int
    ranks: list[RankData]
    """Empty for a launch that is known by its log."""
    telemetry: list[list[Record]]
    """For each node."""
    ending: Ending | None
    torn: list[Path]
    _windows: dict[Window, np.ndarray] = field(default_factory=dict)
    logged: list[Record] = field(default_factory=list)
    per_node: int | None = None
    batch_size: int = 0
    folder: Path | None = None
    files: Files | None = None
    paused_steps: int = 0
    """How many steps pauses have taken out of the real window."""
    earlier_pauses: tuple[list[list[Paused]], ...] = ()
    """Those of each attempt that this one has replaced."""
    added: Added | None = None
    """What was added to an emulated launch's steps; None for any other launch."""

    @property
    def lag_s(self) -> float:
        """The part of every rank's `sync_s` that is a wait for the slowest emulated one."""
        return self.added.lag_s if self.added else 0.0

    @property
    def copies(self) -> int:
        """How many ranks each of `ranks` stands for."""
        return self.trial.devices if self.added else 1

    @property
    def pauses(self) -> list[list[Paused]]:
        """For each node."""
        return [[r for r in records if isinstance(r, Paused)] for records in self.telemetry]

    @property
    def built(self) -> Built | None:
        """The job as rank 0 described it."""
        return self.ranks[0].first(Built) if self.ranks else None

    def all(self, kind: type[R]) -> list[R]:
        """Of every rank, in the ranks' order."""
        return [record for rank in self.ranks for record in rank.all(kind)]

    def node_of(self, rank: int) -> int:
        return rank // self.per_node if self.per_node else 0

    @property
    def nodes(self) -> int:
        return self.node_of(self.trial.devices - 1) + 1

    def window(self, name: Window) -> np.ndarray:
        """The steps that every rank finished, indexed by rank and then by step."""
        if not self.ranks:
            return np.empty((1, 0), STEP_DTYPE)
        if name not in self._windows:
            self._windows[name] = stacked([rank.window(name) for rank in self.ranks])
        return self._windows[name]


@dataclass(frozen=True)
class RunData:
    folder: Path
    header: Header
    request: Request
    setup: Setup | None
    """None if the run was ended before it had looked at the devices."""
    cut: Cut | None
    trials: dict[Trial, TrialData]
    """The latest attempt at each."""
    written: Path | None = None
    """The folder that holds what the job wrote, if it wrote anything."""

    @property
    def repeats(self) -> int:
        return self.cut.repeats if self.cut else self.request.repeats or DEFAULT_REPEATS

    @property
    def unknown_settings(self) -> list[str]:
        """Those that a newer release stored."""
        return sorted(self.header.request.keys() - FLAGS.keys())


def _recount(steps: np.ndarray, counted: Counted) -> None:
    """A launch that failed later has steps that were never counted."""
    steps["samples"] = np.nan
    for column, settled in (("samples", counted.samples), ("units", counted.tokens)):
        known = (settled or ())[: len(steps)]
        steps[column][: len(known)] = known


def read_trial(folder: Path) -> TrialData | None:
    """None for a folder whose launch was killed before it began."""
    attempt = read_attempt(folder)
    ending = read_whole(folder / layout.ENDING, Ending)
    if attempt is None:
        if ending is not None:
            raise UsageError(f"{folder / layout.ATTEMPT} is missing.", "Restore it from a copy.")
        return None
    devices, per_node = attempt.trial.devices, attempt.per_node
    if attempt.emulated:
        devices = 1
    has_ranks = attempt.trial.task != "logged"
    if min(devices, per_node or 1) < 1 or (has_ranks and ending and len(ending.ranks) != devices):
        raise UsageError(f"{folder} is damaged: its rank counts disagree.", "Restore it.")
    torn = []

    def read(path: Path, kind: object) -> list[Record]:
        records, was_torn = read_lines(path, kind)
        if was_torn:
            torn.append(path)
        return records

    ranks = []
    for rank in range(devices if has_ranks else 0):
        records = read(layout.rank_records(folder, rank), RankRecord)
        reader = StepReader(layout.rank_steps(folder, rank))
        steps, others = migration.steps_apart(reader.new_steps(), records)
        if reader.is_torn:
            torn.append(layout.rank_steps(folder, rank))
        data = RankData(steps, others, layout.rank_log(folder, rank))
        if (before := data.first(Profiling)) and not data.first(Finished):
            others.append(before.finished)
        if (finished := data.first(Finished)) and finished.late_warmup:
            steps["window"][-finished.late_warmup :] = WINDOWS.index("real")
        if counts := data.all(Counted):
            _recount(steps, counts[-1])
        ranks.append(data)
    nodes = range((devices - 1) // (per_node or devices) + 1)
    telemetry = [read(layout.telemetry(folder, node), NodeRecord) for node in nodes]
    launch = TrialData(
        attempt.trial,
        attempt.attempt,
        ranks,
        telemetry,
        ending,
        torn,
        logged=[]
        if has_ranks
        else migration.logged_to_newest(read(folder / layout.LOGGED, LogRecord)),
        per_node=per_node,
        batch_size=attempt.batch_size,
        folder=folder,
        files=read_whole(folder / layout.FILES, Files),
    )
    if ranks and any(launch.pauses):
        launch = _without_pauses(launch)
    return _with_other_ranks(launch) if attempt.emulated else launch


def _with_other_ranks(data: TrialData) -> TrialData:
    (rank,) = data.ranks
    # It is the loss of one rank's gradients alone, which only another such launch can be held to.
    if data.trial.task != "check":
        rank.steps["loss"] = np.nan
    started, built = rank.first(Started), rank.first(Built)
    on_accelerator, has_workers = (
        bool(started and started.card),
        bool(built and built.loader.workers),
    )
    added = add_other_ranks(rank.steps, data.trial.devices, on_accelerator, has_workers)
    return replace(data, added=added)


def _without_pauses(data: TrialData) -> TrialData:
    by_node, ranks = data.pauses, data.ranks
    pauses = [by_node[data.node_of(rank)] for rank in range(len(ranks))]
    gone = leave_out([rank.steps for rank in ranks], pauses, ranks[0].first(Built))
    # The reader's ceiling, the link and the profile follow the real window; no record says when.
    is_late = any(
        pause.ended_s > real["end_s"][-1]
        for rank, own in zip(ranks, pauses, strict=True)
        if len(real := rank.window("real"))
        for pause in own
    )
    if is_late:
        late = (Reading, Exchanged, Profiled)
        ranks = [
            replace(rank, records=[r for r in rank.records if type(r) not in late])
            for rank in ranks
        ]
    return replace(data, ranks=ranks, paused_steps=gone)


def _latest(attempts: Iterable[TrialData]) -> dict[Trial, TrialData]:
    trials: dict[Trial, TrialData] = {}
    for data in sorted(attempts, key=attrgetter("attempt")):
        earlier = trials.get(data.trial)
        pauses = (*earlier.earlier_pauses, earlier.pauses) if earlier else ()
        trials[data.trial] = replace(data, earlier_pauses=tuple(filter(any, pauses)))
    return trials


def _read_versioned(path: Path, kind: type[T]) -> T | None:
    """A file that states its format, in the newest format. None if it is absent."""
    document = read_whole(path, dict)
    if document is None:
        return None
    try:
        if (version := migration.format_of(document)) > FORMAT:
            message = f"{path} is in run format {version}, newer than this scalebench's {FORMAT}."
            raise UsageError(message, "Upgrade scalebench to open it.")
        return msgspec.convert(migration.to_newest(path.name, document), kind)
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(path, error) from error


def read_attempt(folder: Path) -> Attempt | None:
    return _read_versioned(folder / layout.ATTEMPT, Attempt)


def read_header(folder: Path) -> Header:
    header = _read_versioned(folder / layout.HEADER, Header) if folder.is_dir() else None
    if header is None:
        cause = f"has no {layout.HEADER}" if folder.exists() else "does not exist"
        remedy = "Name the folder of a saved run"
        if inside := next(folder.glob(f"*/{layout.HEADER}"), None):
            remedy += f", such as {inside.parent}"
        elif folder.is_file():
            cause, remedy = "is a file", "Make a run of a log or a table with `scalebench import`"
        raise UsageError(f"{folder} is not a run: it {cause}.", f"{remedy}.")
    return header


def _request_of(header: Header, folder: Path) -> Request:
    """Settings that this release does not know are passed over; the header still has them."""
    try:
        request = msgspec.convert({**header.request, "job": header.job}, Request)
    except msgspec.ValidationError as error:
        if header.tool_version == VERSION:
            raise damaged(folder / layout.HEADER, error) from error
        raise UsageError(
            f"{folder} has a setting that this scalebench, {VERSION}, cannot read: {error}.",
            f"It may be newer: open it with scalebench {header.tool_version}, which made it.",
        ) from error
    # Runs of early releases may hold secrets that were not masked then.
    return request.masked()


def read_request(folder: Path) -> Request:
    return _request_of(read_header(folder), folder)


def _trial_folders(folder: Path) -> list[Path]:
    """Not by glob, which takes a folder that it cannot read for an empty one."""
    try:
        entries = list((folder / layout.TRIALS).iterdir())
    except FileNotFoundError:
        return []
    return sorted(path for path in entries if path.match("n*-a*") and not path.is_file())


def read_run(folder: Path) -> RunData:
    header = read_header(folder)
    request = _request_of(header, folder)
    attempts = filter(None, map(read_trial, _trial_folders(folder)))
    trials = _latest(attempts)
    setup = read_whole(folder / layout.SETUP, Setup)
    if trials and setup is None:
        raise UsageError(f"{folder / layout.SETUP} is missing.", "Restore it from a copy.")
    # A sweep that is under way has a hidden folder there.
    written = next((each.parent for each in folder.glob(f"{layout.WRITTEN}/[!.]*")), None)
    cut = read_whole(folder / layout.CUT, Cut)
    return RunData(folder, header, request, setup, cut, trials, written)
