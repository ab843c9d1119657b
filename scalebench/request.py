"""Turns what a user gave into a Request, or says what is wrong with it. It needs no torch."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import asdict

from scalebench import command, quantities, words
from scalebench.errors import UsageError, did_you_mean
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
EXCLUSIVE = (("batch_size", "global_batch_size"), ("steps", "epochs"))
_SEPARATORS = re.compile(r"[\s,;\uff0c\u3001\uff1b]+")


def make_request(target: Target, **settings: Any) -> Request:
    """Settings are named as the fields of Request; None stands for one that was not given."""
    given = _given(settings)
    for name in sorted(given.keys() & _OTHER_COMMANDS):
        raise UsageError(f"{flag(name)} belongs to another command.", "Drop it.")
    if given.get("from_log"):
        request = _command_request(target, given)
    elif given.keys() & {"pattern", "fps_is"}:
        raise UsageError("--pattern and --fps-is are for reading a log.", "Add --from-log.")
    elif isinstance(target, str | os.PathLike):
        request = _convert({**given, "target": _target(os.fspath(target))})
    else:
        request = _script_request(command.script_words(target), given)
    _check_builtin(request)
    _check_combinations(request)
    if request.gpus:
        check_divides(request, request.gpus)
    return request


def checked_settings(name: str = "", /, **settings: Any) -> Request:
    """For the commands that have no target."""
    request = _convert({**_given(settings), "target": name})
    if request.pattern is not None:
        users_format(request.pattern)
    return request


def comm_request(**settings: Any) -> Request:
    names = settings.pop("collectives", None) or COLLECTIVES
    spelt = {name.replace("_", ""): name for name in COLLECTIVES}
    named = _SEPARATORS.split(names) if isinstance(names, str) else names
    chosen = [spelt.get(re.sub("[-_]", "", name.lower()), name) for name in named if name]
    for name in settings.keys() & {"min_bytes", "max_bytes"}:
        if settings[name] is not None:
            settings[name] = quantities.size_bytes(settings[name], flag(name))
    collectives = list(dict.fromkeys(chosen or COLLECTIVES))
    request = _convert({**_given(settings), "target": "collectives", "collectives": collectives})
    if (request.min_bytes or 0) > (request.max_bytes or math.inf):
        raise UsageError("--min-bytes is above --max-bytes.", "Swap them.")
    _check_combinations(request)
    return request


def _command_request(target: Target, given: dict[str, Any]) -> Request:
    if isinstance(target, str | os.PathLike):
        remedy = "Write `scalebench run --from-log -- COMMAND`; a saved log goes to `import`."
        raise UsageError("--from-log runs a command, which comes after --.", remedy)
    words_ = command.foreign_words(target)
    for name in sorted(given.keys() & {*_WORKLOAD_ONLY, "epochs", "explain", "plugin", "nnodes"}):
        if given[name] and (name, given[name]) != ("nnodes", 1):
            raise UsageError(
                f"{flag(name)} does not apply to --from-log, which only reads what is printed.",
                "Give the command its own arguments after --; it starts its own ranks.",
            )
    if given.get("batch_size") == "max":
        raise UsageError("--batch-size max does not apply to a command.", "Give it a number.")
    if command.names_batch(words_) and not given.keys() & set(EXCLUSIVE[0]):
        raise UsageError("The command has a batch placeholder.", "Give -b or --global-batch-size.")
    if pattern := given.get("pattern"):
        groups = {ALIASES.get(name, name) for name in users_format(pattern).line.groupindex}
        if not groups & {"step_s", "step_ms"} and "fps_is" not in given:
            message = "--pattern does not say whether its rate is per device or for all devices."
            raise UsageError(message, "Add --fps-is per-device or --fps-is total.")
    files = [word for word in words_ if re.fullmatch(r"[\w./-]+\.(py|sh)", word)]
    own = {"target": Path([*files, words_[0]][0]).name, "script": words_, "cwd": os.getcwd()}
    return _convert({**given, **own, "explain": False})


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given.keys() - set(Request.__struct_fields__):
        hint = did_you_mean(name, Request.__struct_fields__)
        raise UsageError(f"There is no setting named {name}.", f"{hint}See docs/python.md.")
    for first, second in EXCLUSIVE:
        if first in given and second in given:
            raise UsageError(f"{flag(first)} and {flag(second)} exclude each other.", "Drop one.")
    for name in given.keys() & {"gpus", "device_ids"}:
        given[name] = whole_numbers(given[name], name)
    if "gpus" in given:
        given["gpus"] = _device_counts(given["gpus"])
    if "data" in given:
        given["data"] = _data_path(os.fspath(given["data"]))
    if "options" in given:
        given["options"] = {key: str(value) for key, value in given["options"].items()}
    if isinstance(given.get("plugin"), str):
        given["plugin"] = [given["plugin"]]
    return given


def amend(stored: Request, **settings: Any) -> Request:
    """A stored request with the settings that were given again, to resume its run."""
    request = _convert({**asdict(stored), **_given(settings)})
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
    return _convert({"explain": False, **given, **own})


def whole_numbers(given: str | int | Iterable[int], name: str) -> list[int]:
    if isinstance(given, int):
        return [given]
    parts = _SEPARATORS.split(given.strip("[]() ")) if isinstance(given, str) else given
    try:
        numbers = [int(str(part)) for part in parts if part != ""]
    except ValueError:
        numbers = []
    if not numbers:
        example = "1,4,8" if name == "gpus" else "4,5,6,7"
        message = f"{flag(name)} takes whole numbers, not {given!r}."
        raise UsageError(message, f"Write it like this: {flag(name)} {example}")
    return numbers


def _device_counts(numbers: list[int]) -> list[int]:
    if 0 in numbers:
        raise UsageError(
            "--gpus takes device counts, such as 1,4,8, and 0 is no count.",
            f"To choose devices, use --device-ids {','.join(map(str, numbers))}",
        )
    return sorted(set(numbers))


def _data_path(data: str) -> str:
    if data == SYNTHETIC_JPEG:
        return data
    path = Path(data).expanduser()
    remedy = f"Correct --data, leave it out for synthetic data, or use --data {SYNTHETIC_JPEG}"
    try:
        if not data or not path.exists():
            raise UsageError(f"The data path {path} does not exist.", remedy)
        if path.is_dir() and not any(path.iterdir()):
            raise UsageError(f"The data folder {path} is empty.", remedy)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", remedy) from error
    return os.path.abspath(path)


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


def _convert(values: Mapping[str, Any]) -> Request:
    try:
        request = msgspec.convert(values, Request, strict=False)
        msgspec.json.encode(request)
    except UnicodeEncodeError as error:
        raise UsageError(f"{error.object!r} is not valid UTF-8.", "Rename it.") from error
    except msgspec.ValidationError as error:
        name = re.findall(r"`\$\.(\w+)", str(error))[-1]
        info = inspect.type_info(Request)
        assert isinstance(info, inspect.StructType)
        allowed = _allowed(next(field.type for field in info.fields if field.name == name))
        value = values[name]
        shown = ",".join(map(str, value)) if isinstance(value, list) else value
        raise UsageError(f"{flag(name)} cannot be {shown}.", f"It takes {allowed}.") from error
    return request


def _allowed(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types):
            return " or ".join(_allowed(t) for t in types if not isinstance(t, inspect.NoneType))
        case inspect.VarTupleType(item_type):
            return f"a list, each {_allowed(item_type)}"
        case inspect.IntType(ge=least, le=most):
            return f"a whole number from {least} to {most:,}"
        case inspect.FloatType(le=most):
            return f"a number above 0, up to {most:,}"
        case inspect.LiteralType(values):
            return " or ".join(map(str, values))
        case inspect.BoolType():
            return "true or false"
    return "text"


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
