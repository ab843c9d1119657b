"""Reads what is to be imported, and only then writes it as runs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from scalebench.analysis.logs.stretches import from_lines, what_is_missing
from scalebench.errors import UsageError, did_you_mean
from scalebench.logs import log_reader, nccl_tests, tables
from scalebench.logs.arguments import Size
from scalebench.logs.launches import Logged, as_launches
from scalebench.records import Ending, Exchanged, Meaning, Record, Setup, Source
from scalebench.settings.declarations import COLLECTIVES
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import write_records, write_whole
from scalebench.store.writing import RunWriter, new_attempt, new_header
from scalebench.text import humanize

_TABLE_SUFFIXES = {".csv", ".tsv", ".md"}
_MOST_SERIES = 500
_MARKS = {"point": ".", "comma": ","}
Files = dict[Path, list[Size | None]]
Recorded = tuple[int, Sequence[Record]]
"""One launch: its device count, and what was read of it."""


def import_files(files: Files, request: Request, out: Path | None) -> list[Path]:
    """Returns the runs' folders: several for several series. A given target is the run's name."""
    (first, sizes), *others = files.items()
    stem = log_reader.printable(Path(first.stem))
    if any(kinds := [nccl_tests.is_nccl_test(path) for path in files]):
        if not all(kinds):
            message = "Some of these files are from nccl-tests, and some are not."
            raise UsageError(message, "Import each kind on its own.")
        launches = _nccl_launches(files, request)
        collectives = {
            r.collective for _, rows in launches for r in rows if isinstance(r, Exchanged)
        }
        timed = tuple(c for c in COLLECTIVES if c in collectives)
        request = replace(request, job=replace(request.job, kind="collectives"), collectives=timed)
        return [_write(launches, request, request.job.target or "nccl-tests", out)]
    request = replace(request, collectives=())
    if sizes == [None] and not others and not request.pattern and first.is_file():
        is_log = not _TABLE_SUFFIXES & {suffix.lower() for suffix in first.suffixes}
        if not (is_log and log_reader.read_log(first, None, None).result()):
            if series := tables.read_table(
                first, request.fps_is, _MARKS.get(request.decimal or "")
            ):
                return _write_series(_chosen(series, request, first), request, stem, out)
            if not is_log:
                message = f"{first} is no table of device counts and speeds, or is over 1 MiB."
                raise UsageError(message, f"{tables.EXAMPLE} A log needs its count: 8={first}")
    read = _read_logs(files, request)
    launches = [(each.devices, [*each.printed, each.source]) for each in read]
    return [_write(launches, request, request.job.target or read[0].source.model or stem, out)]


def _read_logs(files: Files, request: Request) -> list[Logged]:
    by_size: dict[int, list[Logged]] = {}
    silent: list[tuple[Size | None, str]] = []
    for path, sizes in files.items():
        reader, name = (
            log_reader.read_log(path, request.pattern, request.fps_is),
            log_reader.printable(path),
        )
        if (result := reader.result()) is None:
            silent += [(size, name) for size in sizes]
            continue
        printed, source = result
        for size in sizes:
            devices, nodes = size or (source.devices, None)
            if not devices:
                message = f"{name} does not say on how many devices it ran."
                raise UsageError(message, f"Put the count before it, such as 8={name}")
            if missing := what_is_missing(from_lines(printed, source, devices, request), name):
                raise UsageError(*missing)
            logged = Logged(devices, printed, replace(source, nodes=nodes), reader.summaries.rank)
            by_size.setdefault(devices, []).append(logged)
    # Often only one rank prints, so a file with no speed is a mistake only if its size has none.
    for size, name in silent:
        if size is None or size[0] not in by_size:
            raise log_reader.unrecognised(name, request.pattern)
        own = by_size[size[0]]
        own[0] = own[0].with_note(f"{name} holds no speed, and was left out.")
    return [each for n in sorted(by_size) for each in as_launches(by_size[n], request.files_are)]


def _nccl_launches(files: Files, request: Request) -> list[Recorded]:
    launches: list[Recorded] = []
    named = next(iter(request.collectives), None)
    for path, sizes in files.items():
        for test in nccl_tests.read_nccl_tests(path, sizes[0] and sizes[0][0], named):
            source = Source(
                files=(log_reader.printable(path),),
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
                size = humanize.count(devices, "device")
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
    with closing(RunWriter(out, name)) as writer:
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
