"""Values as people type them: 1,4,8 or 5% or 64M or 100Gbit/s."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from scalebench.errors import UsageError

SYNTHETIC_JPEG = "synthetic-jpeg"

_SEPARATORS = re.compile(r"[\s,;\uff0c\u3001\uff1b]+")
_AMOUNT = re.compile(r"\s*(\d{1,18}(?:\.\d*)?|\.\d+)(e[-+]?\d{1,2})?\s*(\S*)\s*", re.I)
_PREFIXES = ("", "k", "m", "g", "t")


def _split(given: object) -> tuple[float, str]:
    """NaN for what is no amount, as it fails every comparison."""
    match = _AMOUNT.fullmatch(str(given))
    return (float(match[1] + (match[2] or "")), match[3]) if match else (math.nan, "")


def share(given: float | str, flag: str, example: str, below: float = 1.0) -> float:
    """5% or 0.05. A bare 5 is refused, since a bare 1 could then be either."""
    value, unit = _split(given)
    value = value / 100 if unit == "%" else value
    if unit not in ("", "%") or not 0 <= value < below:
        raise UsageError(f"{flag} cannot be {given}.", f"Write a share, such as {example}.")
    return value


def positive(given: float | str, flag: str, example: str) -> float:
    value, unit = _split(str(given).lstrip("$\u20ac\u00a3\u00a5"))
    if unit or not 1e-12 < value < 1e18:
        raise UsageError(
            f"{flag} cannot be {given}.", f"Write a number above 0, such as {example}."
        )
    return value


def size_bytes(given: int | str, flag: str) -> int:
    """In powers of 1024, as for nccl-tests."""
    value, unit = _split(given)
    prefix = re.sub("i?b$", "", unit.lower())
    if prefix not in _PREFIXES or not 0 < value < 1e18:
        raise UsageError(f"{flag} cannot be {given}.", "Write a size, such as 4096, 64K or 1G.")
    return int(value * 1024 ** _PREFIXES.index(prefix))


def bytes_per_s(given: float | str, flag: str) -> float:
    """The unit is required: networks are sold in bits a second, and measured in bytes."""
    value, unit = _split(given)
    match = re.fullmatch(r"([kKmMgGtT])(B|b|[Bb]its?)(?:/s|ps|E)?", unit)
    if not match or not 1e-6 < value < 1e9:
        raise UsageError(
            f"{flag} cannot be {given}.", "Write it with its unit: 100Gbit or 12.5GB/s."
        )
    return value * 1000 ** _PREFIXES.index(match[1].lower()) / (1 if match[2] == "B" else 8)


def _whole_numbers(given: str | int | Iterable[int], flag: str, example: str) -> list[int]:
    parts: Iterable[object] = given if isinstance(given, Iterable) else [given]
    if isinstance(given, str):
        parts = _SEPARATORS.split(given.strip("[]() "))
    try:
        numbers = [int(str(part)) for part in parts if part != ""]
    except ValueError:
        numbers = []
    if not numbers:
        message = f"{flag} takes whole numbers, not {given!r}."
        raise UsageError(message, f"Write it like this: {flag} {example}")
    return numbers


def device_ids(given: str | int | Iterable[int], flag: str) -> list[int]:
    return _whole_numbers(given, flag, "4,5,6,7")


def device_counts(given: str | int | Iterable[int], flag: str) -> list[int]:
    numbers = _whole_numbers(given, flag, "1,4,8")
    if 0 in numbers:
        raise UsageError(
            f"{flag} takes device counts, such as 1,4,8, and 0 is no count.",
            f"To choose devices, use --device-ids {','.join(map(str, numbers))}",
        )
    return sorted(set(numbers))


def data_path(given: str | os.PathLike[str], flag: str) -> str:
    if given == SYNTHETIC_JPEG:
        return SYNTHETIC_JPEG
    path = Path(os.path.expanduser(given))
    remedy = f"Correct {flag}, leave it out for synthetic data, or use {flag} {SYNTHETIC_JPEG}"
    try:
        if not given or not path.exists():
            raise UsageError(f"The data path {path} does not exist.", remedy)
        if path.is_dir() and not any(path.iterdir()):
            raise UsageError(f"The data folder {path} is empty.", remedy)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", remedy) from error
    return os.path.abspath(path)


def key_values(given: Mapping[str, object] | Iterable[str], flag: str) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {key: str(value) for key, value in given.items()}
    pairs = {}
    for pair in one_or_several(given, flag):
        key, equals, value = pair.partition("=")
        if not (key and equals):
            message = f"{flag} takes KEY=VALUE, not {pair!r}."
            raise UsageError(message, f"Example: {flag} image_size=128")
        pairs[key] = value
    return pairs


def lower_case(given: object, flag: str) -> str:
    return str(given).lower()


def one_or_several(given: str | Iterable[str], flag: str) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def names_of(known: Iterable[str]) -> Callable[[str | Iterable[str], str], list[str]]:
    """A parser for a list of these names, in any letter case and with or without - and _."""
    spelt = {name.replace("_", ""): name for name in known}

    def parse(given: str | Iterable[str], flag: str) -> list[str]:
        named = _SEPARATORS.split(given) if isinstance(given, str) else given
        chosen = (spelt.get(re.sub("[-_]", "", name.lower()), name) for name in named if name)
        return list(dict.fromkeys(chosen))

    return parse
