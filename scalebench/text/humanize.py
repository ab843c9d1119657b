"""Numbers as people read them. An unknown one is n/a."""

import math
from collections.abc import Iterable

UNKNOWN = "n/a"


def number(value: float | None) -> str:
    """At least three significant digits, and never an exponent."""
    if value is None:
        return UNKNOWN
    places = min(6, max(0, 2 - math.floor(math.log10(abs(value))))) if value else 0
    return f"{value:,.{places}f}"


def percent(share: float | None, places: int = 0) -> str:
    return UNKNOWN if share is None else f"{round(share * 100, places) + 0.0:.{places}f}%"


def points(share: float) -> str:
    return str(round(share * 100))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for least, scale, unit in ((7200, 3600, "h"), (120, 60, "min"), (1, 1, "s")):
        if seconds >= least:
            return f"{number(seconds / scale)} {unit}"
    return f"{number(round(seconds * 1000, 2))} ms"


def size(size_bytes: float | None) -> str:
    if size_bytes is None:
        return UNKNOWN
    power = min(4, int(math.log(max(size_bytes, 1), 1024)))
    if power == 0:
        return f"{size_bytes:.0f} B"
    return f"{number(size_bytes / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def count(amount: float, noun: str, plural: str = "") -> str:
    shown = f"{amount:,}" if isinstance(amount, int) else f"{amount:g}"
    return f"{shown} {noun if amount == 1 else plural or noun + 's'}"


def devices(number: int, emulated: bool = False) -> str:
    return count(number, "emulated device" if emulated else "device")


def series(items: Iterable[object]) -> str:
    *rest, last = map(str, items)
    return f"{', '.join(rest)} and {last}" if rest else last
