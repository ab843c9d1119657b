"""The commands that start processes."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from scalebench.api.boundary import public
from scalebench.api.saved import folder_of, least_linearity, load
from scalebench.errors import UsageError
from scalebench.launch.agent import Agent
from scalebench.launch.nodes.place import Place, find_place
from scalebench.logs.arguments import PathLike
from scalebench.progress import Progress, ignore
from scalebench.records import Listed
from scalebench.results import (
    Checkup,
    CommReport,
    Model,
    Models,
    ReaderReport,
    Report,
    Saved,
    Tuning,
    Verification,
)
from scalebench.settings import placeholders
from scalebench.settings.flag import Command
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.reading import read_header, read_request
from scalebench.sweep import nodes, preflight
from scalebench.sweep.doctor import check_machine
from scalebench.sweep.links import measure_links
from scalebench.sweep.readers import measure_readers
from scalebench.sweep.requests import Target, amend, comm_request, make_request
from scalebench.sweep.rounds import Rounds
from scalebench.sweep.session import Session, WorkChanged, header_for, open_session
from scalebench.sweep.tuning import Tuner
from scalebench.sweep.verifying import verify_ranks
from scalebench.workloads import catalog

R = TypeVar("R", bound=Saved)

_COMMANDS: dict[type[Saved], tuple[Command, Callable[[Session], None]]] = {
    Report: ("run", lambda session: Rounds(session).run()),
    Tuning: ("tune", lambda session: Tuner(session).run()),
    ReaderReport: ("reader", measure_readers),
    Verification: ("verify", verify_ranks),
    CommReport: ("comm", measure_links),
}


def _measure(
    kind: type[R],
    request: Request,
    out: PathLike | None,
    progress: Progress,
    agent: Agent | None,
    place: Place | None = None,
    resume: bool = False,
    least: float | None = None,
) -> R:
    command, work = _COMMANDS[kind]
    if placeholders.fixed_variables(request):
        # Python and torch read many variables as they start, which a running agent has done.
        agent = None
    if place and place.node:
        return nodes.follow(header_for(command, request), request, place, kind, progress, agent)
    folder = None if out is None else folder_of(out)
    with open_session(command, request, folder, resume, progress, agent, place) as session:
        with suppress(WorkChanged):
            work(session)
        result = load(session.writer.folder, least)
        if session.cluster:
            session.cluster.share(result)
    assert isinstance(result, kind)
    return result


def _take_place(settings: dict[str, Any]) -> Place:
    """Of torchrun's flags only the number of nodes is part of the request."""
    own = (settings.pop(name, None) for name in ("node_rank", "master_addr", "master_port"))
    place = find_place(settings.get("nnodes"), *own)
    if place.nodes > 1 or settings.get("nnodes") == 1:
        settings["nnodes"] = place.nodes if place.nodes > 1 else None
    return place


def _new_or_stored(
    command: Command,
    target: Target | None,
    out: PathLike | None,
    resume: bool,
    settings: dict[str, Any],
) -> tuple[Request, PathLike | None]:
    """With its folder, which a run that is resumed may have in place of a target."""
    if resume and isinstance(target, str | os.PathLike) and Path(target, layout.HEADER).is_file():
        target, out = None, target
    if target is not None or not (resume and out):
        return make_request(_named(target), command, **settings), out
    header = read_header(folder_of(out))
    if header.command != command:
        message = f"Cannot resume {out}: it was made by `scalebench {header.command}`."
        raise UsageError(message, "Start that command anew, with another --out.")
    # Giving up the protection is asked for anew, never taken from a stored run.
    stored = replace(read_request(folder_of(out)), write_in_place=False)
    return amend(stored, command, **settings), out


@public
def run(
    target: Target | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress = ignore,
    agent: Agent | None = None,
    min_linearity: float | str | None = None,
    **settings: Any,
) -> Report:
    """Measures a built-in model, a workload file or a script (a list of words) at each count.

    Settings are the flags of `scalebench run`, with underscores. A failed size is a failed point
    in the report; a mistake raises UsageError. To resume, `out` alone is enough.
    """
    least, place = least_linearity(min_linearity), _take_place(settings)
    request, out = _new_or_stored("run", target, out, resume, settings)
    if request.nnodes != place.nodes:
        message = f"Cannot resume {out}: it was measured on {request.nnodes} nodes."
        raise UsageError(message, f"Start it on each with --nnodes {request.nnodes}, or with srun.")
    return _measure(Report, request, out, progress, agent, place, resume, least)


@public
def tune(
    target: Target | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> Tuning:
    """Searches for faster settings at `gpus` devices, and proves the gain with fresh launches."""
    request, out = _new_or_stored("tune", target, out, resume, settings)
    # The ranks' timers are enough to choose what to try, and take a third of the time.
    return _measure(Tuning, replace(request, explain=False), out, progress, agent, resume=resume)


@public
def comm(
    *,
    out: PathLike | None = None,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> CommReport:
    """Times collectives at each device count, and each pair of ranks at the largest."""
    place = _take_place(settings)
    return _measure(CommReport, comm_request(settings), out, progress, agent, place)


@public
def reader(
    target: Target | None,
    *,
    out: PathLike | None = None,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> ReaderReport:
    """Runs the data pipeline alone, `gpus` readers at once, and searches for its best setting."""
    request = make_request(_named(target), "reader", **settings)
    return _measure(ReaderReport, request, out, progress, agent)


@public
def verify(
    target: Target | None,
    *,
    out: PathLike | None = None,
    progress: Progress = ignore,
    agent: Agent | None = None,
    **settings: Any,
) -> Verification:
    """Checks that `gpus` devices train the same model as one. A fault is the status "fault"."""
    request = make_request(_named(target), "verify", **settings)
    return _measure(Verification, request, out, progress, agent)


def _named(target: Target | None) -> Target:
    if target is None:
        raise UsageError(
            "Name a model, a workload file, or a script after --.",
            "For example resnet50; `scalebench models` lists the models.",
        )
    return target


@public
def doctor(**settings: Any) -> Checkup:
    """Checks this machine. It takes `device`, `backend` and `plugin`."""
    return check_machine(make_request("tiny", "doctor", **settings))


@public
def models(agent: Agent | None = None) -> Models:
    """The built-in models, with parameters counted from the models themselves."""
    request = make_request("tiny")
    if agent is None:
        with preflight.new_agent(request) as own:
            return models(own)
    listed = preflight.ask_one_rank(agent, "models", request).all(Listed)
    return Models(models=tuple(map(_model, listed)))


def _model(listed: Listed) -> Model:
    entry = catalog.lookup(listed.name)
    return Model(
        name=entry.name,
        parameters=listed.parameters,
        summary=entry.summary,
        input=entry.input.format_map(entry.options),
        batch_size=entry.batch_size,
        data=entry.data,
    )
