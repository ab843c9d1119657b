"""One function per command. Each returns data, and never prints or exits."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from scalebench import checkup
from scalebench.analysis.reader import summarise_reader
from scalebench.analysis.summary import summarise
from scalebench.analysis.verify import summarise_verify
from scalebench.errors import UsageError
from scalebench.launch.agent import Agent
from scalebench.progress import Progress, ignore
from scalebench.records import Listed
from scalebench.request import Target, amend, make_request
from scalebench.results import Checkup, Model, Models, ReaderReport, Report, Verification
from scalebench.spec import Request
from scalebench.store import layout
from scalebench.store.reading import read_header, read_run
from scalebench.sweep.preflight import ask_one_rank
from scalebench.sweep.readers import measure_readers
from scalebench.sweep.rounds import Rounds
from scalebench.sweep.session import open_session
from scalebench.sweep.verifying import verify_ranks

PathLike = str | os.PathLike[str]


def run(
    target: Target | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> Report:
    """Measures a built-in model, a workload file or a script (a list of words) at each count.

    Settings are the flags of `scalebench run`, with underscores. A failed size is a failed point
    in the report; a mistake raises UsageError. To resume, `out` alone is enough.
    """
    if resume and isinstance(target, str | os.PathLike) and Path(target, layout.HEADER).is_file():
        target, out = None, target
    if target is not None:
        request = make_request(target, **settings)
    elif resume and out:
        request = amend(read_header(Path(out).expanduser()).request, **settings)
    else:
        remedy = "For example: scalebench run resnet50 --gpus 1,4,8"
        raise UsageError("Name a model, a workload file, or a script after --.", remedy)
    with open_session("run", request, _folder(out), resume, progress, agent) as session:
        Rounds(session).run()
    return summarise(read_run(session.writer.folder))


def reader(
    target: PathLike | None,
    *,
    out: PathLike | None = None,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> ReaderReport:
    """Runs the data pipeline alone, `gpus` readers at once, and searches for its best setting."""
    request = _at_one_batch_size(target, settings)
    if request.script:
        raise UsageError("The reader search needs a model or a workload file.", "Name one.")
    with open_session("reader", request, _folder(out), False, progress, agent) as session:
        measure_readers(session)
    return summarise_reader(read_run(session.writer.folder))


def verify(
    target: Target | None,
    *,
    out: PathLike | None = None,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> Verification:
    """Checks that `gpus` devices train the same model as one. A fault is the status "fault"."""
    request = _at_one_batch_size(target, settings)
    with open_session("verify", request, _folder(out), False, progress, agent) as session:
        verify_ranks(session)
    return summarise_verify(read_run(session.writer.folder))


def _at_one_batch_size(target: Target | None, settings: dict[str, Any]) -> Request:
    if target is None:
        raise UsageError(
            "Name a model or a workload file.", "`scalebench models` lists the models."
        )
    request = make_request(target, **settings)
    if request.batch_size == "max":
        raise UsageError("--batch-size max is for `scalebench run`.", "Give it a number.")
    return request


def load(folder: PathLike) -> Report | ReaderReport | Verification:
    """Opens a saved run, finished or not. It needs no torch."""
    stored = read_run(Path(folder).expanduser())
    if stored.header.command == "verify":
        return summarise_verify(stored)
    return summarise_reader(stored) if stored.header.command == "reader" else summarise(stored)


def doctor(**settings: Any) -> Checkup:
    """Checks this machine. It takes `device`, `backend` and `plugin`."""
    return checkup.check_machine(make_request("tiny", **settings))


def models(agent: Agent | None = None) -> Models:
    """The built-in models, with parameters counted from the models themselves."""
    if agent is None:
        with Agent() as own:
            return models(own)
    listed = ask_one_rank(agent, "models", Request(target="tiny")).all(Listed)
    return Models(models=tuple(Model(**asdict(entry)) for entry in listed))


def _folder(out: PathLike | None) -> Path | None:
    return None if out is None else Path(out).expanduser()
