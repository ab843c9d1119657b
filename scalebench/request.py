"""Turns what a user gave into a Request, or says what is wrong with it. It needs no torch."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from scalebench import command, quantities, words
from scalebench.errors import UsageError, did_you_mean
from scalebench.flags import EXCLUSIVE, SEPARATORS, as_request, given_settings
from scalebench.masking import MASK
from scalebench.parsing.formats import ALIASES, users_format
from scalebench.spec import COLLECTIVES, SYNTHETIC_JPEG, Request, flag
from scalebench.workloads import catalog

Target = str | os.PathLike[str] | Sequence[str]
"""A model's name, a workload file, or the words of a script's command line."""

_WORKLOAD_ONLY = {
    *("data", "workers", "prefetch", "options", "precision", "channels_last", "compile"),
    *("sync_bn", "strategy", "bucket_mb", "grad_compression", "broadcast_buffers"),
    *("find_unused_parameters", "deterministic", "backend", "seed"),
}
_OTHER_COMMANDS = {"files_are", "series", "decimal", "collectives", "min_bytes", "max_bytes"}


def make_request(target: Target, **settings: Any) -> Request:
    """Settings are named as the fields of Request; None stands for one that was not given."""
    given = given_settings(settings)
    for name in sorted(given.keys() & _OTHER_COMMANDS):
        raise UsageError(f"{flag(name)} belongs to another command.", "Drop it.")
    if given.get("from_log"):
        request = _command_request(target, given)
    elif given.keys() & {"pattern", "fps_is"}:
        raise UsageError("--pattern and --fps-is are for reading a log.", "Add --from-log.")
    elif isinstance(target, str | os.PathLike):
        request = as_request({**given, "target": _target(os.fspath(target))})
    else:
        request = _script_request(command.script_words(target), given)
    _check_builtin(request)
    _check_combinations(request)
    if request.gpus:
        check_divides(request, request.gpus)
    return request


def checked_settings(name: str = "", /, **settings: Any) -> Request:
    """For the commands that have no target."""
    request = as_request({**given_settings(settings), "target": name})
    if request.pattern is not None:
        users_format(request.pattern)
    return request


def comm_request(**settings: Any) -> Request:
    names = settings.pop("collectives", None) or COLLECTIVES
    spelt = {name.replace("_", ""): name for name in COLLECTIVES}
    named = SEPARATORS.split(names) if isinstance(names, str) else names
    chosen = [spelt.get(re.sub("[-_]", "", name.lower()), name) for name in named if name]
    for name in settings.keys() & {"min_bytes", "max_bytes"}:
        if settings[name] is not None:
            settings[name] = quantities.size_bytes(settings[name], flag(name))
    collectives = list(dict.fromkeys(chosen or COLLECTIVES))
    request = as_request(
        {**given_settings(settings), "target": "collectives", "collectives": collectives}
    )
    if (request.min_bytes or 0) > (request.max_bytes or math.inf):
        raise UsageError("--min-bytes is above --max-bytes.", "Swap them.")
    _check_combinations(request)
    return request


def _command_request(target: Target, given: dict[str, Any]) -> Request:
    if isinstance(target, str | os.PathLike):
        remedy = "Write `scalebench run --from-log -- COMMAND`; a saved log goes to `import`."
        raise UsageError("--from-log runs a command, which comes after --.", remedy)
    line = command.foreign_words(target)
    for name in sorted(given.keys() & {*_WORKLOAD_ONLY, "epochs", "explain", "plugin", "nnodes"}):
        if given[name] and (name, given[name]) != ("nnodes", 1):
            raise UsageError(
                f"{flag(name)} does not apply to --from-log, which only reads what is printed.",
                "Give the command its own arguments after --; it starts its own ranks.",
            )
    if given.get("batch_size") == "max":
        raise UsageError("--batch-size max does not apply to a command.", "Give it a number.")
    if command.names_batch(line) and not given.keys() & set(EXCLUSIVE[0]):
        raise UsageError("The command has a batch placeholder.", "Give -b or --global-batch-size.")
    if pattern := given.get("pattern"):
        groups = {ALIASES.get(name, name) for name in users_format(pattern).line.groupindex}
        if not groups & {"step_s", "step_ms"} and "fps_is" not in given:
            message = "--pattern does not say whether its rate is per device or for all devices."
            raise UsageError(message, "Add --fps-is per-device or --fps-is total.")
    files = [word for word in line if re.fullmatch(r"[\w./-]+\.(py|sh)", word)]
    own = {"target": Path([*files, line[0]][0]).name, "script": line, "cwd": os.getcwd()}
    return as_request({**given, **own, "explain": False})


def amend(stored: Request, **settings: Any) -> Request:
    """A stored request with the settings that were given again, to resume its run."""
    request = as_request({**asdict(stored), **given_settings(settings)})
    if any(MASK in text for text in (*request.script, *request.options.values())):
        message = "The run's secrets were not saved, so it cannot be resumed from its folder alone."
        raise UsageError(message, "Give the whole command again, with --resume.")
    return request


def _script_request(script: list[str], given: dict[str, Any]) -> Request:
    for name in sorted(given.keys() & _WORKLOAD_ONLY):
        raise UsageError(
            f"{flag(name)} does not apply to a script, which makes that choice itself.",
            "Give the script its own arguments after --.",
        )
    if given.get("batch_size") == "max":
        raise UsageError("--batch-size max does not apply to a script.", "Give it a number.")
    target = script[1] if script[0] == "-m" else os.path.abspath(script[0])
    own = {"target": target, "script": script, "cwd": os.getcwd()}
    return as_request({"explain": False, **given, **own})


def _target(target: str) -> str:
    file = Request(target=target).file
    if file is None:
        if os.sep in target or not target.strip():
            remedy = "Name a built-in model (see `scalebench models`) or a .py file."
            raise UsageError(f"{target!r} is neither a model nor a workload file.", remedy)
        return catalog.normalise(target)
    path = Path(file[0]).expanduser()
    if not path.is_file():
        hint = did_you_mean(str(path), map(str, path.parent.glob("*.py")))
        raise UsageError(f"The workload file {path} does not exist.", f"{hint}Check the path.")
    return os.path.abspath(path) + ("" if file[1] == "workload" else f":{file[1]}")


def _check_builtin(request: Request) -> None:
    entry = catalog.lookup(request.target) if request.is_builtin else None
    if request.data == SYNTHETIC_JPEG and entry and not entry.jpeg_layout:
        raise UsageError(f"{entry.name} reads no images.", f"Give --data {entry.data}, or none.")
    if entry:
        for key in request.options.keys() - entry.options.keys():
            remedy = f"{did_you_mean(key, entry.options)}It takes {words.series(entry.options)}."
            raise UsageError(f"{entry.name} has no option named {key}.", remedy)


def _check_combinations(request: Request) -> None:
    ids = request.device_ids or ()
    if len(set(ids)) < len(ids) and request.backend != "gloo":
        remedy = "Name each once; only with --backend gloo can ranks share a device."
        raise UsageError("--device-ids names a device twice.", remedy)
    each = f" on each of {request.nnodes} nodes" if request.nnodes > 1 else ""
    if ids and request.gpus and request.gpus[-1] > len(ids) * request.nnodes:
        raise UsageError(
            f"--gpus asks for {request.gpus[-1]} devices, and --device-ids names {len(ids)}{each}.",
            "Name more devices, or ask for fewer.",
        )
    if (
        request.gpus
        and request.gpus[-1] > (request.nproc_per_node or request.gpus[-1]) * request.nnodes
    ):
        message = f"--gpus asks for {request.gpus[-1]} devices, more than --nproc-per-node{each}."
        raise UsageError(message, "Raise or drop --nproc-per-node.")
    if request.strategy == "fsdp":
        for name in ("bucket_mb", "grad_compression", "find_unused_parameters", "channels_last"):
            if getattr(request, name):
                message = f"{flag(name)} does not work with --strategy fsdp."
                raise UsageError(message, "Drop one of them.")


def check_divides(request: Request, sizes: Iterable[int]) -> None:
    total = request.global_batch_size
    parts = [devices * request.grad_accum for devices in sizes]
    if total is None or not any(total % part for part in parts):
        return
    unit = math.lcm(*parts)
    near = [size for size in (total // unit * unit, (total // unit + 1) * unit) if size]
    devices = next(part for part in parts if total % part) // request.grad_accum
    passes = f" x {request.grad_accum} accumulated batches" if request.grad_accum > 1 else ""
    raise UsageError(
        f"A global batch of {total} does not divide among {devices} devices{passes}.",
        f"Use --global-batch-size {' or '.join(map(str, near))}.",
    )
