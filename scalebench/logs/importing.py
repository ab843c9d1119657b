"""Reads what is to be imported, and only then writes it as runs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from scalebench.analysis.logs.stretches import fps_of, from_lines, what_is_missing
from scalebench.errors import UsageError, did_you_mean
from scalebench.logs import events, log_reader, nccl_tests, tables
from scalebench.logs.arguments import Size
from scalebench.logs.grids import MAX_TABLE_BYTES, NoTable
from scalebench.logs.launches import Logged, as_launches
from scalebench.logs.text import printable
from scalebench.records import Ending, Exchanged, Meaning, Record, Setup, Source
from scalebench.settings.declarations import COLLECTIVES, MAX_DEVICES, TimedCollective
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import unsynced, write_records, write_whole
from scalebench.store.writing import RunWriter, new_attempt, new_header
from scalebench.text import humanize

_TABLE_SUFFIXES = {".csv", ".tsv", ".md", ".xlsx", ".xlsm", ".xls", ".ods"}
_MOST_SERIES = 500
_MOST_RUNS_NAMED = 6
_MARKS = {"point": ".", "comma": ","}
Files = dict[Path, list[Size | None]]
Recorded = tuple[int, Sequence[Record]]
"""One launch: its device count, and what was read of it."""


def import_files(
    files: Files, request: Request, out: Path | None, collective: TimedCollective | None = None
) -> list[Path]:
    """Returns the runs' folders: several for several series. A given target is the run's name."""
    (first, sizes), *others = files.items()
    stem = printable(Path(first.stem))
    if any(kinds := [nccl_tests.is_nccl_test(path) for path in files]):
        if not all(kinds):
            message = "Some of these files are from nccl-tests, and some are not."
            raise UsageError(message, "Import each kind on its own.")
        launches = _nccl_launches(files, collective)
        collectives = {
            r.collective for _, rows in launches for r in rows if isinstance(r, Exchanged)
        }
        timed = tuple(c for c in COLLECTIVES if c in collectives)
        request = replace(request, job=replace(request.job, kind="collectives"), collectives=timed)
        return [_write(launches, request, request.job.target or "nccl-tests", out)]
    request = replace(request, collectives=())
    if sizes == [None] and not others and not request.pattern and first.is_file():
        is_table = bool(_TABLE_SUFFIXES & {suffix.lower() for suffix in first.suffixes})
        if is_table or not _is_log(first):
            try:
                series = tables.read_table(first, request.fps_is, _MARKS.get(request.decimal or ""))
                return _write_series(_chosen(series, request, first), request, stem, out)
            except NoTable:
                if is_table:
                    raise
    read = _read_logs(files, request)
    launches = [(each.devices, [*each.printed, each.source]) for each in read]
    return [_write(launches, request, request.job.target or read[0].source.model or stem, out)]


def _is_log(path: Path) -> bool:
    """No table is as large as a log may be, so a large file need not be read twice."""
    if path.stat().st_size > MAX_TABLE_BYTES or events.is_event_file(path):
        return True
    reader = log_reader.read_log(path, None, None)
    return bool(reader.runs()) or reader.summaries.is_inflated


def _runs_in(path: Path, request: Request) -> tuple[list[log_reader.Run], str | None, str]:
    """With the rank that the file names, and the start of its text if it holds no run."""
    if path.is_file() and events.is_event_file(path):
        return list(filter(None, [events.read_events(path)])), None, ""
    reader = log_reader.read_log(path, request.pattern, request.fps_is)
    runs = reader.runs(request.resumed_at)
    if not runs and reader.summaries.is_inflated:
        raise UsageError(
            f"The run in {path} was resumed, so the Trainer's rate counts steps that it did not "
            "time, and the file does not show what share of them.",
            "Give the checkpoint's step with --resumed-at STEP; 0 takes the rate as it stands.",
        )
    return runs, reader.summaries.rank, "" if runs else "".join(reader.head)


def _chosen_run(
    runs: list[log_reader.Run], devices: int | None, request: Request
) -> log_reader.Run:
    """Of runs that were appended to one file: the longest on that many devices."""
    fitting = [run for run in runs if run[1].devices == devices] or runs
    printed, source = max(fitting, key=lambda run: len(run[0]))
    others = []
    for number, (lines, other) in enumerate(runs[:_MOST_RUNS_NAMED], 1):
        if other is not source:
            count = other.devices or devices or 1
            fps = fps_of(from_lines(lines, other, count, request).measured)
            others.append(
                f"run {number}, on {humanize.devices(count)} ({humanize.number(fps)} FPS)"
            )
    if others:
        note = (
            f"{source.files[0]} holds {len(runs)} runs, one after another. "
            f"Left out {humanize.series(others)}."
        )
        source = replace(source, notes=(*source.notes, note))
    return printed, source


def _read_logs(files: Files, request: Request) -> list[Logged]:
    by_size: dict[int, list[Logged]] = {}
    silent: list[tuple[Size | None, str, str]] = []
    for path, sizes in files.items():
        (runs, rank, head), name = _runs_in(path, request), printable(path)
        if not runs:
            silent += [(size, name, head) for size in sizes]
            continue
        for size in sizes:
            printed, source = _chosen_run(runs, size[0] if size else None, request)
            devices, nodes = size or (source.devices, None)
            if not devices or devices > MAX_DEVICES:
                message = f"{name} does not say on how many devices it ran."
                raise UsageError(message, f"Put the count before it, such as 8={name}")
            if missing := what_is_missing(from_lines(printed, source, devices, request), name):
                raise UsageError(*missing)
            logged = Logged(devices, printed, replace(source, nodes=nodes), rank)
            by_size.setdefault(devices, []).append(logged)
    # Often only one rank prints, so a file with no speed is a mistake only if its size has none.
    for size, name, head in silent:
        if size is None or size[0] not in by_size:
            if Path(name).suffix.lower() in _TABLE_SUFFIXES and not request.pattern:
                message = f"{name} looks like a table, which gives its own device counts."
                raise UsageError(message, f"Name it alone: scalebench import {name}")
            raise log_reader.unrecognised(name, request.pattern, head)
        own = by_size[size[0]]
        own[0] = own[0].with_note(f"{name} holds no speed, and was left out.")
    return [each for n in sorted(by_size) for each in as_launches(by_size[n], request.files_are)]


def _nccl_launches(files: Files, named: TimedCollective | None) -> list[Recorded]:
    launches: list[Recorded] = []
    for path, sizes in files.items():
        for test in nccl_tests.read_nccl_tests(path, sizes[0] and sizes[0][0], named):
            source = Source(
                files=(printable(path),),
                format="nccl-tests",
                took="each size's out-of-place time; not the average, which spans all sizes",
                meaning=Meaning(),
                nodes=test.nodes,
                card=test.card,
            )
            launches.append((test.devices, [source, *test.rows]))
    return launches


def _chosen(
    series: dict[str, list[tables.Entry]], request: Request, path: Path
) -> dict[str, list[tables.Entry]]:
    if request.series is None and len(series) <= _MOST_SERIES:
        return series
    if request.series in series:
        return {request.series: series[request.series]}
    message = f"{path} holds {len(series)} series; at most {_MOST_SERIES} are imported at once."
    if request.series is not None:
        message = f"{path} has no series named {request.series}."
    names = humanize.series(repr(name) for name in list(series)[:30])
    raise UsageError(
        message, f"{did_you_mean(request.series or '', series)}--series takes {names}."
    )


def _write_series(
    series: dict[str, list[tables.Entry]],
    request: Request,
    stem: str,
    out: Path | None,
) -> list[Path]:
    def launches(entries: list[tables.Entry]) -> Iterable[Recorded]:
        rows = Counter(devices for devices, _, _ in entries)
        for devices, printed, source in entries:
            notes = source.notes
            if rows[devices] > 1:
                size = humanize.devices(devices)
                notes += (f"The {rows[devices]} rows for {size} were taken as repeats.",)
            yield devices, [printed, replace(source, notes=notes)]

    if len(series) == 1:
        ((name, entries),) = series.items()
        return [_write(list(launches(entries)), request, request.job.target or name or stem, out)]
    with closing(RunWriter(out, stem)) as parent:
        parent.check_is_empty()
        folders: list[Path] = []
        for number, (name, entries) in enumerate(series.items(), 1):
            folder = parent.folder / (re.sub(r"\W+", "-", name).strip("-")[:60] or "series")
            if folder.exists():
                folder = folder.with_name(f"{folder.name}.{number}")
            folders.append(
                _write(list(launches(entries)), replace(request, series=name), name or stem, folder)
            )
        return folders


def _write(launches: list[Recorded], request: Request, name: str, out: Path | None) -> Path:
    sizes = tuple(sorted({devices for devices, _ in launches}))
    repeats = Counter[int]()
    # A wide table makes thousands of files, and a busy disk takes milliseconds over each.
    with unsynced(), closing(RunWriter(out, name)) as writer:
        job = replace(request.job, target=name)
        writer.begin(new_header("import", replace(request, job=job, gpus=sizes)))
        plan = Plan(sizes=sizes, batch_sizes=dict.fromkeys(sizes, 0))
        writer.write_setup(Setup(plan, None))
        for devices, records in launches:
            trial = Trial("logged", devices, repeats[devices])
            repeats[devices] += 1
            folder = new_attempt(writer.folder / layout.TRIALS, trial, plan)
            write_records(folder / layout.LOGGED, records)
            write_whole(folder / layout.ENDING, Ending(reason="exited", ranks=(), wall_s=0))
        return writer.folder
