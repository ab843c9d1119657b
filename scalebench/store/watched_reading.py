"""Reads a watched run as one launch, in memory that does not grow with its steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from scalebench.records import (
    WINDOWS,
    Built,
    Counted,
    Files,
    Fingerprint,
    GpuSample,
    HostSample,
    MemorySample,
    Node,
    Record,
    Setup,
    Started,
)
from scalebench.records.layouts import arrange
from scalebench.records.watching import Began, Hung, Process, ProcessRecord, Shown
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import read_lines
from scalebench.store.reading import RankData, RunData, TrialData, read_run
from scalebench.store.steps import STEP_DTYPE, StepReader, stacked
from scalebench.store.stretches import even_ends, regrouped, stretch_length
from scalebench.store.watched import Watcher, watchers_of

_WARMUP, _REAL = WINDOWS.index("warmup"), WINDOWS.index("real")
_LONGEST_SHOWN = 5
_MOST_READINGS = 1000


class Member(NamedTuple):
    folder: Path
    process: Process
    watcher: Watcher

    def rows(self) -> np.ndarray:
        return StepReader(layout.rank_steps(self.folder, self.process.rank)).new_steps()


@dataclass
class Start:
    """The ranks that trained together. A launcher that restarts them makes another."""

    members: dict[int, Member]
    records: dict[int, list[Record]] = field(default_factory=dict)
    steps: np.ndarray = field(default_factory=lambda: np.empty((0, 0), STEP_DTYPE))
    """By recorded rank, and then by stretch. The first stretch is the warm-up, if there is one."""
    tails: list[np.void] = field(default_factory=list)
    """What ranks did between their last step and their exit."""
    longest: list[tuple[int, float]] = field(default_factory=list)
    """The numbers and the times of the lead's longest steps."""

    @property
    def lead(self) -> Member:
        return self.members[min(self.members)]

    @property
    def missing(self) -> list[int]:
        return sorted(set(range(self.lead.process.devices)) - self.members.keys())

    @property
    def work(self) -> object:
        seen = (r for r in self.records[min(self.members)] if isinstance(r, Fingerprint))
        shapes = next((each.parameter_shapes_sha256 for each in seen), None)
        return self.lead.process.devices, tuple(self.missing), shapes

    @property
    def length_s(self) -> float:
        return float(self.steps["wall_s"][0] @ self.steps["steps"][0])

    @property
    def hangs(self) -> list[Hung]:
        return [h for h in self.lead.watcher.all(Hung) if h.process == self.lead.folder.name]

    def went_on_after(self, hung: Hung) -> bool:
        return bool(self.steps["steps"][0].sum() > hung.steps)

    def overlaps(self, other: "Start") -> bool:
        firsts_s, lasts_s = (
            [each.steps["end_s"][0, at] + each.lead.process.unix_offset_s for each in (self, other)]
            for at in (0, -1)
        )
        return bool(max(firsts_s) < min(lasts_s))


@dataclass(frozen=True)
class WatchedRun(RunData):
    watchers: Sequence[Watcher] = ()
    starts: Sequence[Start] = ()
    measured: Sequence[Start] = ()
    """Those that the launch is made of: all that did the same work as the longest."""
    left_out: int = 0
    """Starts that trained at the same time as a longer one, and so were other jobs."""


def _starts(watchers: Sequence[Watcher]) -> list[Start]:
    """The first steps of one start end together, and long before those of the next."""
    members = [
        Member(*each, watcher) for watcher in watchers for each in watcher.processes().items()
    ]
    starts: list[Start] = []
    for member in sorted(members, key=lambda m: m.process.joined_s + m.process.unix_offset_s):
        rank, devices = member.process.rank, member.process.devices
        if not starts or rank in starts[-1].members or starts[-1].lead.process.devices != devices:
            starts.append(Start({}))
        starts[-1].members[rank] = member
    return starts


def _in_turn(starts: Sequence[Start]) -> list[Start]:
    """Of those that trained at the same time, the longest. A second must not count twice."""
    kept: list[int] = []
    for index in sorted(range(len(starts)), key=lambda index: -starts[index].length_s):
        if not any(starts[index].overlaps(starts[other]) for other in kept):
            kept.append(index)
    return [starts[index] for index in sorted(kept)]


def _real(rows: np.ndarray) -> np.ndarray:
    return rows[:-1] if len(rows) and rows["window"][-1] != _REAL else rows


def _ends(start: Start, length: int, warmup: int, recent_s: float | None) -> tuple[np.ndarray, int]:
    """Where the start's stretches end, and how many of its steps are not measured."""
    rows = _real(start.lead.rows())
    if not len(rows):
        return np.empty(0), 0
    numbers = np.cumsum(rows["steps"])
    if recent_s:
        is_recent = rows["end_s"] >= rows["end_s"][-1] - recent_s
        warmup = max(warmup, int(rows["steps"][~is_recent].sum()))
        length = max(stretch_length(numbers[-1] - warmup), int(rows["steps"][is_recent].max()))
    single = np.flatnonzero((rows["steps"] == 1) & (numbers > warmup))
    longest = single[np.argsort(-rows["wall_s"][single])[:_LONGEST_SHOWN]]
    start.longest = list(
        zip(numbers[longest].astype(int).tolist(), rows["wall_s"][longest].tolist(), strict=True)
    )
    return even_ends(rows, length, min(warmup, numbers[-1])), warmup


def _read(start: Start, ends: np.ndarray, warmup: int) -> None:
    by_rank = []
    for rank, member in sorted(start.members.items()):
        records = read_lines(layout.rank_records(member.folder, rank), ProcessRecord)[0]
        rows = member.rows()
        real = _real(rows)
        start.tails += list(rows[len(real) :].copy())
        latest = {type(r): r for r in records if isinstance(r, Built | Counted)}
        if isinstance(counted := latest.get(Counted), Counted):
            for column, settled in (("samples", counted.samples), ("units", counted.tokens)):
                real[column][: len(settled or ())] = (settled or ())[: len(real)]
        others = [record for record in records if type(record) not in latest]
        start.records[rank] = [Started(member.process.card), *latest.values(), *others]
        own_ends = ends[ends <= real["steps"].sum()]
        by_rank.append(regrouped(real, own_ends) if len(own_ends) else real[:0])
    start.steps = stacked(by_rank)
    if warmup:
        start.steps["window"][:, :1] = _WARMUP


def _share_out(start: Start, global_batch: int | None) -> None:
    """Ranks that train on the same samples count them once. That needs every rank's evidence."""
    shown = [
        {r.step: r.seen for r in own if isinstance(r, Shown)} for own in start.records.values()
    ]
    common = set.intersection(*map(set, shown)) if not start.missing else set()
    found = arrange([own[max(common)] for own in shown], global_batch) if common else None
    # A first step is too little to show that gradients are never shared.
    if found and found.fault and max(common) == 1:
        found = None
    for steps, (rank, records) in zip(start.steps, start.records.items(), strict=True):
        counts = [record for record in records if isinstance(record, Counted)]
        records[:] = [record for record in records if not isinstance(record, Counted)]
        if found:
            settled = {"layout": found.layout, "fault": found.fault}
            records += [msgspec.structs.replace(count, **settled) for count in counts]
        if found and found.layout and found.fault != "not-data-parallel":
            share = found.sample_shares[rank]
            steps["samples"] = steps["samples"] * share if share else 0
            steps["units"] *= found.token_shares[rank]
        else:
            steps["samples"] = np.nan


def _joined_steps(starts: Sequence[Start]) -> np.ndarray:
    """On the last start's clock, and with its epochs counted on from the earlier ones."""
    parts, epochs = [start.steps.copy() for start in starts], 0
    for start, part in zip(starts, parts, strict=True):
        part["epoch"] += epochs
        epochs = part["epoch"].max()
        for steps, rank in zip(part, start.records, strict=True):
            own, last = (each.members[rank].process for each in (start, starts[-1]))
            steps["end_s"] += own.unix_offset_s - last.unix_offset_s
    return np.concatenate(parts, axis=1)


def _telemetry(members: Sequence[Member]) -> list[Record]:
    """Of one node. Readings grow rarer with age, so they are thinned to an even pace."""
    first, watchers = members[0].process, list(dict.fromkeys(each.watcher for each in members))
    local = [w for w in watchers if any(b.host == first.machine.host for b in w.all(Began))]
    kept: dict[object, GpuSample | MemorySample | HostSample] = {}
    for watcher in local:
        samples = [
            record
            for record in watcher.records
            if isinstance(record, GpuSample | MemorySample | HostSample)
            and record.at_s >= first.joined_s
            # A watcher would take the ranks of another on its node for other load.
            and (len(local) == 1 or not isinstance(record, HostSample))
        ]
        period_s = max(0.1, (samples[-1].at_s - first.joined_s) / _MOST_READINGS) if samples else 1
        for sample in samples:
            owner = getattr(sample, "uuid", watcher)
            kept[type(sample), owner, sample.at_s // period_s] = sample
    return sorted(kept.values(), key=attrgetter("at_s"))


def _as_launch(starts: Sequence[Start], request: Request) -> tuple[TrialData, Setup]:
    last, steps = starts[-1], _joined_steps(starts)
    lead = last.lead.process
    by_node: dict[tuple[str, int], list[Member]] = {}
    for _, member in sorted(last.members.items()):
        by_node.setdefault((member.process.machine.host, member.process.node), []).append(member)
    nodes = list(by_node.values())
    per_node: int | None = len(nodes[0])
    in_order = [member.process.rank for node in nodes for member in node]
    if (
        len(nodes) == 1
        or last.missing
        or in_order != sorted(in_order)
        or {len(n) for n in nodes} != {per_node}
    ):
        nodes, per_node = nodes[:1], None
    # A rank with no records gets the others' mean, which changes no mean and never stands out.
    mean = steps[0].copy()
    for name in (name for name in STEP_DTYPE.names or () if name.endswith("_s")):
        mean[name] = steps[name].mean(axis=0)
    own = dict(zip(last.records, steps, strict=True))
    built = [record for record in last.records[lead.rank] if isinstance(record, Built)]
    ranks = [
        RankData(own.get(rank, mean), last.records.get(rank, [*built]), last.lead.folder)
        for rank in range(lead.devices)
    ]
    named = tuple(file for began in last.lead.watcher.all(Began) for file in began.files)
    launch = TrialData(
        Trial("train", lead.devices),
        attempt=len(starts) - 1,
        ranks=ranks,
        telemetry=list(map(_telemetry, nodes)),
        ending=None,
        torn=[],
        per_node=per_node,
        files=Files(0, named),
    )
    described = [
        Node(
            node[0].process.machine,
            msgspec.structs.replace(
                lead.hardware, cards=tuple(filter(None, (each.process.card for each in node)))
            ),
        )
        for node in nodes
    ]
    plan = Plan(
        sizes=(lead.devices,),
        device=lead.hardware.device,
        backend=lead.hardware.backend,
        device_ids=tuple(card.index for card in described[0].hardware.cards),
        threads=lead.threads,
        per_node=per_node,
    )
    return launch, Setup(plan, described[0].hardware, nodes=tuple(described) if per_node else ())


def read_watched(run: RunData, recent_s: float | None = None) -> WatchedRun:
    """With `recent_s`, only that much of the latest start is measured."""
    watchers, request = watchers_of(run.folder), run.request
    starts = _starts(watchers)[-1 if recent_s else 0 :]
    length = stretch_length(sum(_real(start.lead.rows())["steps"].sum() for start in starts))
    for start in starts:
        warmup = 1 if request.warmup is None else request.warmup
        _read(start, *_ends(start, length, warmup, recent_s))
        _share_out(start, request.global_batch_size)
    trained = [start for start in starts if start.steps.size]
    starts = _in_turn(trained)
    left_out = len(trained) - len(starts)
    result = WatchedRun(**vars(run), watchers=watchers, starts=starts, left_out=left_out)
    if not starts:
        return result
    work = max(starts, key=lambda start: start.length_s).work
    measured = [start for start in starts if start.work == work]
    launch, setup = _as_launch(measured, request)
    header = msgspec.structs.replace(run.header, machine=measured[-1].lead.process.machine)
    return replace(
        result, header=header, setup=setup, trials={launch.trial: launch}, measured=measured
    )


def open_run(folder: Path) -> RunData:
    """A run of any command."""
    run = read_run(folder)
    return read_watched(run) if run.header.command == "watch" else run
