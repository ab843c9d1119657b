"""A table file becomes rows of cells."""

import csv
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from scalebench.errors import UsageError
from scalebench.logs import cells
from scalebench.logs.text import TextFile
from scalebench.text.decoding import WITH_UNMARKED_UTF16

MAX_TABLE_BYTES = 2 << 20
MAX_COLUMNS = 1000
_MAX_WORKBOOK_BYTES = 4 << 20
"""Unpacked, without its pictures."""
_MOST_SHEET_CELLS = 1_000_000
EXAMPLE = "A table needs samples a second or step times: `gpus,total fps`, `gpus,step time (s)`."
_PLUS_MINUS = re.compile(r" ?(?:\u00b1|\+/?-|\$?\\pm\$?) ?")
_SPREAD = re.compile(r" ?\(?\u00b1[\d.,]{1,20} ?%?\)?")
_SAVE_AS = "Save it as .xlsx or as CSV."

Grid = list[list[str]]


class NoTable(UsageError):
    """The file may still be a log."""


class Sheet(NamedTuple):
    grid: Grid
    separator: str
    title: str = ""


def readings_of(path: Path) -> list[list[Sheet]]:
    """A workbook's sheets, or text under each separator in turn; only one shows a header."""
    if path.suffix.lower() in (".xls", ".ods"):
        raise UsageError(f"{path} is a kind of workbook that scalebench does not read.", _SAVE_AS)
    if path.suffix.lower() in (".xlsx", ".xlsm") or zipfile.is_zipfile(path):
        return [_workbook(path)]
    file, text = TextFile(path, WITH_UNMARKED_UTF16), ""
    for block in file:
        text += block
        if len(text) > MAX_TABLE_BYTES:
            message = f"{path} is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table."
            raise NoTable(message, f"Keep the rows that matter. A log needs its count: 8={path}")
    text = _normal(text + file.rest)
    readings = []
    for separator in (each for each in "\t;|, " if each in text):
        rows = lines = text.split("\n")
        if separator == " ":
            # Columns that are lined up are parted by more blanks than a header's words are.
            gap = r" {2,}" if any("  " in line.strip() for line in lines) else " "
            rows, separator = [re.sub(gap, "\t", line.strip()) for line in lines], "\t"
        parsed = csv.reader(map("{}\n".format, rows), delimiter=separator, skipinitialspace=True)
        try:
            readings.append([Sheet(_grid(parsed), separator)])
        except csv.Error:
            continue
    return readings


def _normal(text: str) -> str:
    return _PLUS_MINUS.sub("\u00b1", unicodedata.normalize("NFKC", text))


def _grid(rows: Iterable[list[str]]) -> Grid:
    # Markdown's rule under the header is no row.
    filled = (row for row in rows if re.search(r"[^-:=+\s]", "".join(row)))
    grid = [[_cell(cell) for cell in row] for row in filled]
    if grid and len(grid[0]) == 2 and all(map(cells.is_number, grid[0])):
        grid.insert(0, ["devices", "column 2"])
    return grid


def _cell(text: str) -> str:
    """A spread is dropped, as it does not say what it is a spread of."""
    text = " ".join(text.split())
    return _SPREAD.sub("", text) if "\u00b1" in text else text


def _workbook(path: Path) -> list[Sheet]:
    # On use, to keep --help quick.
    import openpyxl

    too_large = UsageError(
        f"{path} is over the limit for a workbook: {_MAX_WORKBOOK_BYTES >> 20} MiB unpacked, and "
        f"{_MOST_SHEET_CELLS:,} cells from A1 to a sheet's last.",
        "Copy the table into a new one.",
    )
    sheets = []
    try:
        with zipfile.ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if "/media/" not in part.filename]
        if sum(part.file_size for part in parts) > _MAX_WORKBOOK_BYTES:
            raise too_large
        with path.open("rb") as file, warnings.catch_warnings():
            # They are about styles and extensions, which hold no values.
            warnings.simplefilter("ignore")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                for sheet in book.worksheets:
                    # The stated size is often wrong.
                    sheet.reset_dimensions()
                    rows, copies = itertools.tee(sheet.iter_rows(values_only=True))
                    sizes = itertools.accumulate(len(row) or 1 for row in copies)
                    if any(size > _MOST_SHEET_CELLS for size in sizes):
                        raise too_large
                    grid = _grid(list(map(_text, row)) for row in rows)
                    sheets.append(Sheet(grid, ",", sheet.title if len(book.worksheets) > 1 else ""))
    except UsageError:
        raise
    # openpyxl passes on whatever its zip, XML and type checks raise.
    except Exception as error:
        message = f"{path} is no workbook that can be read: {error}."
        raise UsageError(message, f"If it has a password, remove that. {_SAVE_AS}") from error
    return sheets


def _text(value: object) -> str:
    if isinstance(value, float) and not value.is_integer():
        # With three decimals, the point could pass for a thousands mark.
        return f"{value:.9f}"
    return "" if value is None else _normal(str(value))
