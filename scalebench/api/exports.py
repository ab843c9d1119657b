"""Turns results into files and text. The `to_` functions are the Python API."""

import io
import os
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from scalebench.analysis import curves
from scalebench.api.boundary import public
from scalebench.api.export_files import write_export, writing
from scalebench.errors import UsageError
from scalebench.report import markdown, trace
from scalebench.report.content import document_of
from scalebench.report.sizes_csv import write_sizes
from scalebench.report.steps_csv import write_steps
from scalebench.report.tensorboard import EventWriter
from scalebench.results import Comparison, ReaderReport, Report, Saved
from scalebench.store.reading import RunData
from scalebench.store.watched_reading import open_run

PathLike = str | os.PathLike[str]

_PAGE_POINTS = 240
"""Of one curve: about one to every two pixels."""
_PAGE_RANKS = 16
_TENSORBOARD_POINTS = 2000
"""For each launch. TensorBoard shows a thousand points of a curve unless it is told otherwise."""


@public
def to_html(result: Saved | Comparison, path: PathLike) -> None:
    """One file that needs no network, for a sweep, a reader search or a comparison."""
    if isinstance(result, Comparison | ReaderReport):
        write_page(result, None, path)
    else:
        report = sweep_only(result, "an HTML page")
        write_page(report, _stored(report), path)


@public
def to_markdown(result: Saved | Comparison) -> str:
    if not isinstance(result, Comparison | ReaderReport):
        result = sweep_only(result, "Markdown")
    return markdown.to_markdown(document_of(result, full=True))


@public
def to_csv(result: Saved, per: Literal["size", "step"] = "size", all_windows: bool = False) -> str:
    text = io.StringIO()
    if per == "size":
        write_sizes(sweep_only(result, "a CSV of sizes"), text)
    elif per == "step":
        write_steps(_stored(result), text, all_windows)
    else:
        raise UsageError(f"There is no CSV per {per}.", 'Give per="size" or per="step".')
    return text.getvalue()


@public
def to_tensorboard(result: Saved, log_dir: PathLike) -> Path:
    """Returns the folder in `log_dir` that holds this run's curves."""
    report = sweep_only(result, "TensorBoard curves")
    return write_tensorboard(report, _stored(report), log_dir)


@public
def to_trace(result: Saved, path: PathLike, all_windows: bool = False) -> bool:
    """Returns whether the steps were few enough to be shown with their phases."""
    return write_trace(_stored(sweep_only(result, "a trace")), path, all_windows)


def sweep_only(saved: Saved, wanted: str) -> Report:
    if not isinstance(saved, Report):
        raise UsageError(
            f"Only a sweep over sizes gives {wanted}, and {saved.folder} holds a "
            f"`scalebench {saved.command}` run.",
            "Use --json for its figures.",
        )
    return saved


def write_page(result: Saved | Comparison, run: RunData | None, path: PathLike) -> None:
    """`run` gives a sweep its curves."""
    # On use: matplotlib takes most of a second to import.
    from scalebench.report.page.render import to_page

    launches = []
    if run and isinstance(result, Report):
        found = (curves.first_launch(run, point.devices, _PAGE_POINTS) for point in result.points)
        launches = list(filter(None, found))
    page = to_page(document_of(result, full=True, most_ranks=_PAGE_RANKS, launches=launches))
    # A file name that is not UTF-8 reaches Python as surrogates.
    write_export(path, "page", [page.encode(errors="backslashreplace")])


def write_tensorboard(report: Report, run: RunData, log_dir: PathLike) -> Path:
    folder = Path(os.path.expanduser(log_dir)) / run.folder.resolve().name
    began = 0.0
    with suppress(ValueError):
        began = datetime.fromisoformat(report.created).timestamp()
    with writing(folder), closing(EventWriter(folder, began)) as writer:
        for point in report.points:
            writer.add_size(point)
            for launch in curves.launches(run, point.devices, _TENSORBOARD_POINTS):
                writer.add_steps(
                    point.devices, launch.timeline, launch.readings, "phases", launch.emulated
                )
    return folder


def write_trace(run: RunData, path: PathLike, all_windows: bool = False) -> bool:
    if any((rank.steps["steps"] > 1).any() for data in run.trials.values() for rank in data.ranks):
        message = f"{run.folder} holds stretches of steps, and a trace needs single ones."
        raise UsageError(message, "--csv and --html show the stretches.")
    steps = trace.count_steps(run, all_windows)
    if not steps:
        remedy = "A log does not time each rank; --csv and --html show what it has."
        raise UsageError(
            f"{run.folder} holds no measured steps of ranks to trace.",
            remedy
            if run.request.job.is_logged
            else "Add --all-windows for any warm-up steps, or finish the run.",
        )
    with_phases = steps <= trace.MOST_DETAILED_STEPS
    write_export(path, "trace", trace.trace_chunks(run, all_windows, with_phases))
    return with_phases


def _stored(saved: Saved) -> RunData:
    return open_run(Path(saved.folder))
