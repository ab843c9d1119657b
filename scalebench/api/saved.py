"""The commands that only read and write files. They need no torch."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scalebench.analysis import comparison, emulation, prediction
from scalebench.analysis.comm import summarise_links
from scalebench.analysis.gate import with_gate
from scalebench.analysis.reader import summarise_reader
from scalebench.analysis.summary import summarise
from scalebench.analysis.tuning import summarise_tuning
from scalebench.analysis.verify import summarise_verify
from scalebench.analysis.watched import summarise_watched
from scalebench.api.boundary import public
from scalebench.errors import UsageError
from scalebench.logs import importing
from scalebench.logs.arguments import PathLike, Sources, files_of
from scalebench.results import (
    CommReport,
    Comparison,
    Prediction,
    ReaderReport,
    Report,
    Reports,
    Tuning,
    Verification,
)
from scalebench.settings import parsing
from scalebench.settings.checks import checked_request
from scalebench.settings.declarations import TIMED_COLLECTIVES, TimedCollective
from scalebench.settings.job import Job
from scalebench.store.reading import RunData, read_run
from scalebench.store.watched_reading import open_run
from scalebench.sweep.link_choice import link_from
from scalebench.sweep.requests import import_request
from scalebench.text import humanize

DEFAULT_LINEARITY = 0.8
_SUMMARIES: dict[str, Callable[[Any], Any]] = {
    "run": summarise,
    "watch": summarise_watched,
    "tune": summarise_tuning,
    "reader": summarise_reader,
    "verify": summarise_verify,
    "comm": summarise_links,
}


def folder_of(given: PathLike) -> Path:
    return Path(os.path.expanduser(given))


def least_linearity(given: float | str | None) -> float | None:
    return None if given is None else parsing.share(given, "--min-linearity", "0.85 or 85%", 2)


@public
def load(
    folder: PathLike, min_linearity: float | str | None = None
) -> Report | Tuning | ReaderReport | Verification | CommReport:
    """Opens a saved run, finished or not."""
    least, stored = least_linearity(min_linearity), open_run(folder_of(folder))
    if least is not None:
        return with_gate(_sweep(stored, "--min-linearity"), least)
    return _SUMMARIES[_kind(stored)](stored)


def _kind(stored: RunData) -> str:
    """The command whose report it gives; an import stands for one of two."""
    job = stored.request.job
    return {"collectives": "comm", "logs": "run"}.get(job.kind, stored.header.command)


def _sweep(stored: RunData, needed_by: str) -> Report:
    if (made_by := _kind(stored)) not in ("run", "watch"):
        raise UsageError(
            f"{needed_by} needs a training sweep, and {stored.folder} is a run of `{made_by}`.",
            "Name one made by `scalebench run` or `scalebench import`.",
        )
    return _SUMMARIES[made_by](stored)


@public
def import_files(
    sources: Sources,
    *,
    out: PathLike | None = None,
    name: str | None = None,
    collective: TimedCollective | None = None,
    **settings: Any,
) -> Report | CommReport | Reports:
    """Makes a run of `{1: "one.log", 8: "eight.log"}`, of a table, or of nccl-tests' output.

    Settings are the flags of `scalebench import`, with underscores.
    """
    request = import_request(name or "", settings)
    if collective not in (None, *TIMED_COLLECTIVES):
        message = f"There is no collective named {collective}."
        raise UsageError(message, f"Name one of {humanize.series(TIMED_COLLECTIVES)}.")
    folders = importing.import_files(
        files_of(sources), request, None if out is None else folder_of(out), collective
    )
    if len(folders) > 1:
        reports = tuple(summarise(read_run(folder)) for folder in folders)
        return Reports(folder=str(folders[0].parent), runs=reports)
    stored = read_run(folders[0])
    return _SUMMARIES[_kind(stored)](stored)


@public
def compare(
    *folders: PathLike,
    max_regression: float | str | None = None,
    prices: Sequence[float | str] | None = None,
    same_work: bool = False,
) -> Comparison:
    """The first run is the baseline. Prices are per device-hour: one for all, or one for each.

    `same_work` vouches for runs that cannot show that they did the same work.
    """
    if len(folders) < 2:
        raise UsageError("Name two runs or more.", "For example: scalebench compare runs/a runs/b")
    allowed = None
    if max_regression is not None:
        allowed = parsing.share(max_regression, "--max-regression", "5% or 0.05")
    each = [parsing.positive(price, "--price", "1.80") for price in prices or ()]
    if len(each) not in (0, 1, len(folders)):
        message = f"There are {humanize.count(len(each), 'price')} for {len(folders)} runs."
        raise UsageError(message, "Give one for all or one for each, with a decimal point.")
    reports = [_sweep(open_run(folder_of(folder)), "compare") for folder in folders]
    per_run = each * len(folders) if len(each) == 1 else each
    return comparison.compare(reports, allowed, per_run, same_work)


@public
def predict(
    folder: PathLike,
    *,
    min_linearity: float | str | None = None,
    link_speed: str | None = None,
    reader_fps: float | str | None = None,
    price: float | str | None = None,
    **settings: Any,
) -> Prediction:
    """Estimates `gpus`. What-ifs are `nproc_per_node`, `link_speed` ("100Gbit"), `batch_size`,
    `global_batch_size`, `grad_accum` and `reader_fps`. `price` is per device-hour."""
    asked = checked_request("predict", Job("logs", ""), settings)
    least = least_linearity(min_linearity)
    what_ifs = {
        "per_node": asked.nproc_per_node,
        "batch_size": asked.batch_size,
        "global_batch_size": asked.global_batch_size,
        "grad_accum": settings.get("grad_accum") and asked.grad_accum,
        "link_speed": link_speed and link_from(link_speed, "--link-speed"),
        "reader_fps": reader_fps and parsing.positive(reader_fps, "--reader-fps", "5000"),
    }
    stored = open_run(folder_of(folder))
    report, left_out = emulation.real_part(_sweep(stored, "predict"))
    found = prediction.predict(
        stored,
        report,
        asked.gpus or (),
        DEFAULT_LINEARITY if least is None else least,
        {name: value for name, value in what_ifs.items() if value},
        None if price is None else parsing.positive(price, "--price", "1.80"),
    )
    return replace(found, notes=(*left_out, *found.notes))
