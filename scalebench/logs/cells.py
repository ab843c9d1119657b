"""A table's cells become numbers."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from scalebench.errors import UsageError

_EMPTY = re.compile(r"|-+|\u2014|/|n/?a|#n/a|null|none|nan|oom|\?", re.I)
_NUMBER = re.compile(
    r"[~\u2248+]?\s*(\d[\d.,' ]{0,30}|[.,]\d{1,30})([eE][-+]?\d{1,2})?\s*([^\d\s.,][^\d]{0,30})?"
)
_LAYOUT = re.compile(r"(\d{1,4}) ?(?:n|nodes?|\u673a) ?[x*]? ?(\d{1,4}) ?(?:g|c|gpus?|\u5361)")
_PADDLE_LAYOUT = re.compile(r"n(\d{1,4})c(\d{1,5})")
_UNIT = r"(?:x|g|[gnxtm]pus?|gcus?|cards?|devices?|\u5361|\u5f20\u5361?)"
_COUNT = re.compile(rf"(\d{{1,5}})(?:[.,]0+)? ?-?({_UNIT})?(?: ?\(.*\))?")
_CARD = r"([a-z][a-z ]{0,30}-?\d{1,4}[\w -]{0,30}|\d{4}[a-z ]{0,10})"
_CARDS = re.compile(
    rf"(\d{{1,5}})(?: ?[x*\u00d7] ?| (?!x)(?=[a-z])){_CARD}|{_CARD} ?[x*\u00d7] ?(\d{{1,3}})", re.I
)
_CHINESE = dict(zip("\u5355\u4e00\u53cc\u4e24\u4e8c\u56db\u516b", "1122248", strict=True))


def is_empty(cell: str) -> bool:
    return bool(_EMPTY.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def unit_of(cell: str) -> str:
    match = _NUMBER.fullmatch(cell)
    return (match[3] or "").strip().lower() if match else ""


def cards(cell: str) -> tuple[int, str] | None:
    """The count and the kind in `8x A100` or `A100 x8`."""
    match = _CARDS.fullmatch(cell)
    return match and (int(match[1] or match[4]), (match[2] or match[3]).strip())


@functools.lru_cache(maxsize=1 << 14)
def device_count(cell: str, bare: bool = True) -> tuple[int, int | None] | None:
    """Devices and nodes from `8`, `8 GPUs`, `2n8g` or `N2C16`. `bare` admits a plain number."""
    text = "".join(_CHINESE.get(character, character) for character in cell.lower())
    if match := _LAYOUT.fullmatch(text):
        return int(match[1]) * int(match[2]), int(match[1])
    if match := _PADDLE_LAYOUT.fullmatch(text):
        return int(match[2]), int(match[1])
    match = _COUNT.fullmatch(text)
    if not match and (named := cards(text)):
        return named[0], None
    return (int(match[1]), None) if match and (bare or match[2] not in (None, "x")) else None


def _digits(cell: str) -> str:
    match = _NUMBER.fullmatch(cell)
    return re.sub("[' ]", "", match[1]).rstrip(".,") if match else ""


def number(cell: str, decimal: str) -> float | None:
    match, digits = _NUMBER.fullmatch(cell), _digits(cell)
    if not match or _mark_in(digits) not in (None, decimal):
        return None
    try:
        plain = digits.replace("," if decimal == "." else ".", "").replace(",", ".")
        return float(plain + (match[2] or ""))
    except ValueError:
        return None


def _mark_in(digits: str) -> str | None:
    """The decimal mark, where this number alone shows it."""
    marks = re.findall("[.,]", digits)
    if not marks or re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1]


def decimal_mark(
    path: Path, columns: Sequence[Sequence[str]], others: Sequence[str], separator: str
) -> str:
    """1,234 may be a thousand or one. Other cells decide, and then what the speeds could be."""
    cells = [cell for column in columns for cell in column]
    for evidence in (cells, others):
        if len(shown := {_mark_in(_digits(cell)) for cell in evidence} - {None}) == 1:
            return str(shown.pop())
    open_cells = [cell for cell in cells if re.search("[.,]", _digits(cell))]
    if not open_cells:
        return "."

    def spread(mark: str) -> float:
        known = ([n for cell in column if (n := number(cell, mark))] for column in columns)
        return max(max(values, default=1) / min(values, default=1) for values in known)

    # The wrong mark puts some figures a thousand times from the rest.
    tighter, wider = sorted(".,", key=spread)
    if spread(wider) > 5 * spread(tighter):
        return tighter
    if separator == "," or (separator != ";" and "," not in "".join(open_cells)):
        return "."
    raise UsageError(
        f"In {path}, {open_cells[0]} may hold a decimal mark or a thousands mark.",
        "Say which mark is the decimal one: --decimal point or --decimal comma.",
    )
