"""Amounts as people type them: 5%, 64M, 100Gbit/s."""

import math
import re

from scalebench.errors import UsageError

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
