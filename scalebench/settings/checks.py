"""Checks settings against their declarations, and words a wrong one by its flag."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from scalebench.errors import UsageError, did_you_mean
from scalebench.settings.declarations import EXCLUSIVE, FLAGS, Settings, flag
from scalebench.settings.flag import Command
from scalebench.settings.goal import check_goal, default_time_budget
from scalebench.settings.job import Job, JobKind
from scalebench.settings.request import Request, defaults_for, values_of

_WHY_NOT: dict[JobKind, tuple[str, str]] = {
    "script": (
        "a script, which makes that choice itself",
        "Give the script its own arguments after --.",
    ),
    "command": (
        "--from-log, which only reads what is printed",
        "Give the command its own arguments after --; it starts its own ranks.",
    ),
}


def checked_request(
    command: Command, job: Job, given: Mapping[str, Any], base: Settings | None = None
) -> Request:
    """None stands for a setting that was not given, which then has its value in `base`."""
    defaults = defaults_for(job.kind)
    values = {}
    for name, value in given.items():
        if value is not None:
            _check_is_taken(name, command)
            parse = FLAGS[name].parse
            values[name] = parse(value, flag(name)) if parse else value
            is_off = value is False or value == "none"
            if not (is_off and getattr(defaults, name) == value):
                _check_applies(name, job.kind)
    for first, second in EXCLUSIVE:
        if first in values and second in values:
            raise UsageError(f"{flag(first)} and {flag(second)} exclude each other.", "Drop one.")
    if values.get("cuda_graphs") is True:
        values["compile"] = True
    request = as_request(job, {**values_of(base or defaults), **values})
    check_goal(request)
    if base is None and "time_budget" not in values:
        request = replace(request, time_budget=default_time_budget(request))
    if request.batch_size == "max" and not (command == "run" and job.is_workload):
        message = "--batch-size max is for `scalebench run` of a model or a workload file."
        raise UsageError(message, "Give it a number.")
    for name in values:
        _check_overrides(request, name)
        if not strategy_allows(request, name):
            message = f"{written(name, getattr(request, name))} does not work with --strategy fsdp."
            raise UsageError(message, "Drop one of them.")
    if (request.min_bytes or 0) > (request.max_bytes or math.inf):
        raise UsageError("--min-bytes is above --max-bytes.", "Swap them.")
    if command == "tune" and request.repeats == 1:
        raise UsageError("One pair of launches proves no gain.", "Use --repeats 2 or more.")
    if command in ("run", "tune", "reader", "verify", "comm"):
        _check_devices(request)
        check_divides(request, request.gpus or ())
    return request


def _check_is_taken(name: str, command: Command) -> None:
    if name not in FLAGS:
        hint = did_you_mean(name, FLAGS)
        raise UsageError(f"There is no setting named {name}.", f"{hint}See docs/python.md.")
    if command not in FLAGS[name].commands:
        message = f"{flag(name)} is for `scalebench {FLAGS[name].commands[0]}`, not `{command}`."
        raise UsageError(message, "Drop it.")


def _check_applies(name: str, kind: JobKind) -> None:
    if kind in FLAGS[name].jobs:
        return
    if "logs" in FLAGS[name].jobs:
        raise UsageError(f"{flag(name)} is for reading a log.", "Add --from-log.")
    if kind == "command" and name.startswith("emulate"):
        message = (
            f"{flag(name)} does not work with --from-log, whose ranks scalebench cannot reach."
        )
        raise UsageError(message, "Drop --from-log, if the command trains with PyTorch.")
    job, remedy = _WHY_NOT.get(kind, ("this kind of job", "Drop it."))
    raise UsageError(f"{flag(name)} does not apply to {job}.", remedy)


def _check_overrides(request: Request, name: str) -> None:
    """For a script, these two defaults stand for its own choice, so to give them does nothing."""
    is_default = getattr(request, name) == getattr(Settings(), name)
    if request.job.kind == "script" and name in ("prefetch", "broadcast_buffers") and is_default:
        message = f"The default of {flag(name)} leaves a script's own choice as it is."
        raise UsageError(message, "Drop it, or set that value in the script.")


def strategy_allows(settings: Settings, name: str) -> bool:
    if settings.strategy == "ddp" or not FLAGS[name].ddp_only:
        return True
    value, default = getattr(settings, name), getattr(Settings(), name)
    # To turn off what is not on by default asks for nothing.
    return value == default or (value is False and not default)


def written(name: str, value: object) -> str:
    """The flag that gives a setting this value."""
    return flag(name).replace("--", "--no-") if value is False else flag(name)


def as_request(job: Job, values: Mapping[str, Any]) -> Request:
    try:
        request = msgspec.convert({**values, "job": job}, Request, strict=False)
        msgspec.json.encode(request)
    except UnicodeEncodeError as error:
        raise UsageError(f"{error.object!r} is not valid UTF-8.", "Rename it.") from error
    except msgspec.ValidationError as error:
        name = re.findall(r"`\$\.(\w+)", str(error))[-1]
        value, allowed = values[name], _allowed(type_of(name))
        shown = ",".join(map(str, value)) if isinstance(value, list) else value
        raise UsageError(f"{flag(name)} cannot be {shown}.", f"It takes {allowed}.") from error
    return request


def type_of(name: str) -> inspect.Type:
    """With its limits."""
    return inspect.type_info(Settings.__annotations__[name])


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


def _check_devices(request: Request) -> None:
    ids, most = request.device_ids or (), max(request.gpus or (0,))
    if len(set(ids)) < len(ids) and request.backend != "gloo":
        remedy = "Name each once; only with --backend gloo can ranks share a device."
        raise UsageError("--device-ids names a device twice.", remedy)
    if request.emulate_between is not None and request.emulate is None:
        raise UsageError("--emulate-between needs --emulate.", "Name the link inside a node too.")
    if request.emulate is not None:
        if request.nnodes > 1:
            remedy = "Run it on one, and describe the others with --nproc-per-node."
            raise UsageError("--emulate does not run across nodes.", remedy)
        return
    each = f" on each of {request.nnodes} nodes" if request.nnodes > 1 else ""
    if ids and most > len(ids) * request.nnodes:
        message = f"--gpus asks for {most} devices, and --device-ids names {len(ids)}{each}."
        raise UsageError(message, "Name more devices, or ask for fewer.")
    if request.nproc_per_node and most > request.nproc_per_node * request.nnodes:
        message = f"--gpus asks for {most} devices, more than --nproc-per-node{each}."
        raise UsageError(message, "Raise or drop --nproc-per-node.")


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
