"""Checks each setting on its own, and words a wrong one by its flag."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from scalebench.errors import UsageError, did_you_mean
from scalebench.spec import SYNTHETIC_JPEG, Request, flag

EXCLUSIVE = (("batch_size", "global_batch_size"), ("steps", "epochs"))
SEPARATORS = re.compile(r"[\s,;\uff0c\u3001\uff1b]+")


def given_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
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


def whole_numbers(given: str | int | Iterable[int], name: str) -> list[int]:
    if isinstance(given, int):
        return [given]
    parts = SEPARATORS.split(given.strip("[]() ")) if isinstance(given, str) else given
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


def as_request(values: Mapping[str, Any]) -> Request:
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
