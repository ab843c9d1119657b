"""Turns what a user named into a typed job and a Request, or says what is wrong with it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scalebench.errors import UsageError, did_you_mean
from scalebench.logs.patterns import ALIASES, users_format
from scalebench.settings import masking, placeholders
from scalebench.settings.checks import checked_request
from scalebench.settings.declarations import COLLECTIVES
from scalebench.settings.flag import Command
from scalebench.settings.goal import goal_of
from scalebench.settings.job import DEFAULT_FUNCTION, Job, file_and_function
from scalebench.settings.parsing import SYNTHETIC_JPEG
from scalebench.settings.request import Request
from scalebench.sweep.script_jobs import script_job, scripts_in
from scalebench.text import humanize
from scalebench.workloads import catalog

Target = str | os.PathLike[str] | Sequence[str]
"""A model's name, a workload file, or the words of a script's command line."""


def make_request(
    target: Target, command: Command = "run", /, *, from_log: bool | None = None, **settings: Any
) -> Request:
    """None stands for a setting that was not given."""
    if from_log and command != "run":
        raise UsageError("--from-log is for `scalebench run`.", "Drop it.")
    request = checked_request(command, _command(target) if from_log else _job(target), settings)
    masking.remember(request.job.words, request.options)
    if request.job.kind == "built-in":
        _check_builtin(request)
    elif request.job.kind == "command":
        _check_command(request)
    return request


def comm_request(settings: Mapping[str, Any]) -> Request:
    request = checked_request("comm", Job("collectives", "collectives"), settings)
    return replace(request, collectives=request.collectives or COLLECTIVES)


def import_request(name: str, settings: Mapping[str, Any]) -> Request:
    request = checked_request("import", Job("logs", name), settings)
    if request.pattern is not None:
        users_format(request.pattern)
    return request


def amend(
    stored: Request, command: Command, *, from_log: bool | None = None, **settings: Any
) -> Request:
    """A stored request with the settings that were given again, to resume its run."""
    if from_log and stored.job.kind != "command":
        raise UsageError("The run was not made with --from-log.", "Drop it.")
    request = checked_request(command, stored.job, settings, base=stored)
    masking.remember((), request.options)
    job = request.job
    texts = (job.target, *job.words, job.cwd, request.data, request.pattern, request.options)
    if masking.MASK in repr(texts):
        message = "The run's secrets were not saved, so it cannot be resumed from its folder alone."
        raise UsageError(message, "Give the whole command again, with --resume.")
    return request


def _job(target: Target) -> Job:
    if not isinstance(target, str | os.PathLike):
        return script_job(target)
    target = os.fspath(target)
    file, function = file_and_function(target)
    if not file.endswith(".py"):
        if os.sep in target or not target.strip():
            remedy = "Name a built-in model (see `scalebench models`) or a .py file."
            raise UsageError(f"{target!r} is neither a model nor a workload file.", remedy)
        return Job("built-in", catalog.normalise(target))
    path = Path(os.path.expanduser(file))
    if not path.is_file():
        hint = did_you_mean(str(path), map(str, path.parent.glob("*.py")))
        raise UsageError(f"The workload file {path} does not exist.", f"{hint}Check the path.")
    suffix = "" if function == DEFAULT_FUNCTION else f":{function}"
    return Job("file", os.path.abspath(path) + suffix)


def _command(target: Target) -> Job:
    if isinstance(target, str | os.PathLike):
        remedy = "Write `scalebench run --from-log -- COMMAND`; a saved log goes to `import`."
        raise UsageError("--from-log runs a command, which comes after --.", remedy)
    words = placeholders.command_words(target)
    name = Path(next(scripts_in(words), words[0])).name
    return Job("command", name, tuple(words), os.getcwd())


def _check_command(request: Request) -> None:
    has_batch = request.batch_size or request.global_batch_size
    if placeholders.names_batch(request.job.words) and not has_batch:
        raise UsageError("The command has a batch placeholder.", "Give -b or --global-batch-size.")
    if request.pattern:
        groups = {ALIASES.get(name, name) for name in users_format(request.pattern).line.groupindex}
        if not groups & {"step_s", "step_ms", "elapsed_s"} and request.fps_is is None:
            message = "--pattern does not say whether its rate is per device or for all devices."
            raise UsageError(message, "Add --fps-is per-device or --fps-is total.")


def _check_builtin(request: Request) -> None:
    entry = catalog.lookup(request.job.target)
    if goal_of(request):
        _check_can_score(request, entry)
    if request.data == SYNTHETIC_JPEG and not entry.jpeg_layout:
        raise UsageError(f"{entry.name} reads no images.", f"Give --data {entry.data}, or none.")
    if unknown := request.options.keys() - entry.options.keys():
        key = min(unknown)
        remedy = f"{did_you_mean(key, entry.options)}It takes {humanize.series(entry.options)}."
        raise UsageError(f"{entry.name} has no option named {key}.", remedy)


def _check_can_score(request: Request, entry: catalog.Builtin) -> None:
    if entry.data != catalog.CLASS_FOLDERS:
        message = f"{entry.name} cannot train to a target: only the built-in classifiers validate."
        raise UsageError(message, "Write a workload file with `validation` and `score`.")
    if request.data in (None, SYNTHETIC_JPEG):
        message = "Synthetic data has random labels, so no target can be reached on it."
        raise UsageError(message, "Give --data a folder that holds train/ and val/.")
    if (value := request.target_accuracy or 0) > 1:
        raise UsageError(
            "--target-accuracy is a fraction.", f"For {value:g}%, give {value / 100:g}."
        )
