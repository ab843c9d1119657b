"""Finds the tables in a file: where each one's header is, and which columns matter."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from scalebench.errors import UsageError
from scalebench.logs import cells
from scalebench.logs.columns import Column, column
from scalebench.logs.grids import EXAMPLE, MAX_COLUMNS, Grid, NoTable, Sheet, readings_of

MAX_ROWS = 5000
_MOST_TABLES = 500
_TITLE_ROWS = 30
_SAMPLE_ROWS = 12
_UNNAMED = ("other", "model", "card")
_COUNTS = ("devices", "per_node")
_NAMING = ("series", "model", "card", "precision")
_TOTALS = re.compile(r"(?:grand )?total:?|sum|mean|average|合计|总计|平均值?", re.I)


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[Column]
    rows: Grid
    devices: Column
    speeds: list[Column]
    separator: str
    title: str = ""

    @cached_property
    def _by_kind(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for each in self.columns:
            indices.setdefault(each.kind, []).append(each.index)
        return indices

    def cell(self, row: list[str], kind: str) -> str:
        found = (row[index] for index in self._by_kind.get(kind, ()))
        return next((cell for cell in found if not cells.is_empty(cell)), "")


def tables_in(path: Path) -> tuple[list[Table], list[str]]:
    """With notes on what else the file holds."""
    readings = readings_of(path)
    for turned, sheets in itertools.product((False, True), readings):
        notes: list[str] = []
        if tables := [t for sheet in sheets for t in _stacked(path, sheet, turned, notes)]:
            return tables, notes
    remedy = f"{EXAMPLE} A log needs its count: 8={path}"
    raise NoTable(f"{path} is no table of device counts and speeds: {_lack(readings)}.", remedy)


def _lack(readings: list[list[Sheet]]) -> str:
    samples = [sheet.grid[:_TITLE_ROWS] for sheets in readings for sheet in sheets]
    grid = max(samples, key=lambda rows: sum(map(len, rows)), default=[])
    texts = [cell for row in grid for cell in row if cell]
    if any(column(0, text).kind in _COUNTS for text in texts):
        return "there is no column of speeds beside one of device counts"
    if not any(map(cells.is_number, texts)):
        return "there is no number in it"
    if all(map(cells.is_number, texts)):
        return "there is no header"
    return "there is no column of device counts"


def _stacked(path: Path, sheet: Sheet, turned: bool, notes: list[str]) -> Iterator[Table]:
    """The tables that stand one below another, each named by the line above it."""
    grid, title = sheet.grid, sheet.title
    for _ in range(_MOST_TABLES):
        found = _header_row(path, grid, sheet.separator, turned)
        if found is None:
            if grid is not sheet.grid and any(cells.is_number(c) for row in grid for c in row):
                notes.append(f"Left out the rows from `{grid[0][0]}` on.")
            return
        start, sample = found
        if len(grid) > MAX_ROWS:
            message = f"{path} has {len(grid):,} rows; a table may have {MAX_ROWS:,}."
            raise UsageError(message, "Keep one row for each device count and repeat.")
        end = _end(grid, start, sample, turned)
        if start and (above := _title(grid[start - 1])):
            title = f"{sheet.title} {above}".strip()
        elif not turned and (below := _title(grid[start + 1])):
            title = f"{sheet.title} {below}".strip()
        for rows in _side_by_side(_oriented(grid[start:end], turned)):
            if table := _under_header(path, rows[0], rows[1:], sheet.separator):
                if not turned:
                    _check_widths(table, grid[start + 1 : end], len(grid[start]))
                yield replace(table, title=title)
        header, grid, title = grid[start], grid[end:], sheet.title
        if not grid:
            return
        if len(grid) > 1 and _title(grid[0]) and not _is_header(grid[1], header):
            # Several parts share one header.
            grid = [grid[0], header, *grid[1:]]
    raise UsageError(f"{path} holds over {_MOST_TABLES} tables.", "Split the file.")


def _header_row(path: Path, grid: Grid, separator: str, turned: bool) -> tuple[int, Table] | None:
    """Judged by a few rows, so that a large file which is no table is soon known as such."""
    for start in range(min(len(grid), _TITLE_ROWS)):
        part = grid[start : start + (_TITLE_ROWS if turned else _SAMPLE_ROWS)]
        if turned and _title(grid[start]):
            continue
        if not turned:
            if len(part) > 1 and part[1] != part[0] and _is_header(part[1], part[0]):
                # The upper of two rows of headers only groups the columns.
                continue
            # The table below would outvote a short one.
            later = (i for i in range(2, len(part)) if _is_header(part[i], part[0]))
            part = part[: next(later, None)]
        rows = _oriented([row[:_SAMPLE_ROWS] for row in part] if turned else part, turned)
        if rows and (table := _under_header(path, rows[0], rows[1:], separator)):
            return start, table
    return None


def _oriented(grid: Grid, turned: bool) -> Grid:
    """With rows of one length, and the sizes running down."""
    width = max(map(len, grid[:2]))
    if width > MAX_COLUMNS:
        message = f"The table has {width:,} columns; it may have {MAX_COLUMNS:,}."
        raise NoTable(message, "Split it, or keep the columns that matter.")
    rows = [(row + [""] * width)[:width] for row in grid]
    if turned:
        return [list(row) for row in zip(*rows, strict=True) if any(row)]
    return rows


def _title(row: list[str]) -> str:
    filled = [cell for cell in row if cell]
    is_title = len(filled) == 1 and not cells.device_count(filled[0])
    return filled[0].lstrip("# ") if is_title and not cells.is_number(filled[0]) else ""


def _is_header(row: list[str], header: list[str]) -> bool:
    if row == header:
        return True
    if _title(row) or any(map(cells.is_number, row)):
        return False
    kinds = {column(0, cell).kind for cell in row}
    return not kinds.isdisjoint(_COUNTS) and not any(map(cells.is_empty, filter(None, row)))


def _end(grid: Grid, start: int, table: Table, turned: bool) -> int:
    """Where the next table or its title starts. A header that recurs amid new sizes is none."""
    header = grid[start + table.devices.index if turned else start]
    naming = [table.devices.index, *(c.index for c in table.columns if c.kind in _NAMING)]
    seen: set[tuple[str, ...]] = set()
    for index in range(start + (table.devices.index if turned else 0) + 1, len(grid) - 1):
        row, below = grid[index], grid[index + 1]
        if turned:
            is_alike = bool(row[0]) and row[0] == header[0]
            if is_alike or sum(bool(cells.device_count(cell, False)) for cell in row) > 1:
                return index - bool(_title(grid[index - 1]))
            continue
        is_again = tuple(below[i] for i in naming if i < len(below)) in seen
        if _title(row):
            if seen and (is_again or _is_header(below, header)):
                return index
        elif _is_header(row, header):
            if seen and (is_again or row != header):
                return index
        else:
            seen.add(tuple(row[i] for i in naming if i < len(row)))
    return len(grid)


def _side_by_side(rows: Grid) -> Iterator[Grid]:
    """A header of device counts that stands twice starts a second table."""
    header = rows[0]
    counts = [text for text in header if column(0, text).kind in _COUNTS]
    twice = next((text for text in counts if counts.count(text) > 1), None)
    places = [index for index, text in enumerate(header) if text == twice] or [0]
    edges = [*(place - places[0] for place in places), len(header)]
    for left, right in itertools.pairwise(edges):
        yield [row[left:right] for row in rows]


def _check_widths(table: Table, rows: Grid, width: int) -> None:
    for row in rows:
        if any(map(cells.is_number, row[width:])):
            raise UsageError(
                f"In {table.path}, the row `{table.separator.join(row)}` has more cells than the "
                "header.",
                "Put numbers that hold a comma in double quotes, or name every column.",
            )


def _under_header(path: Path, header: list[str], rows: Grid, separator: str) -> Table | None:
    rows = [row for row in rows if row != header and not row[0].startswith("#")]
    rows = [row for row in rows if not _TOTALS.fullmatch(row[0])]
    columns = [column(index, text) for index, text in enumerate(header)]

    def mostly(test: Any, column: Column) -> bool:
        filled = [row[column.index] for row in rows if not cells.is_empty(row[column.index])]
        return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)

    counts = [
        column
        for kind in ("devices", "per_node")
        for column in columns
        if column.kind == kind and mostly(cells.device_count, column)
    ]
    counts += [c for c in columns if mostly(lambda cell: cells.device_count(cell, False), c)]
    if not counts or cells.device_count(counts[0].header):
        return None
    # `GPU` above names heads the kind of card.
    columns = [
        replace(c, kind="card") if c.kind == "devices" and c not in counts else c for c in columns
    ]
    numeric = [c for c in columns if c is not counts[0] and mostly(cells.is_number, c)]
    rates = [c for c in numeric if c.kind == "rate"]
    for speeds in (
        *([c for c in rates if c.scope == scope] for scope in ("total", None, "per-device")),
        [c for c in numeric if c.kind == "time"],
        [replace(c, scope=None) for c in numeric if c.kind in _UNNAMED and c.header],
    ):
        if speeds:
            # Beside a column per device, a plain one is the total.
            if speeds[0] in rates and {c.scope for c in rates} == {None, "per-device"}:
                speeds = [replace(c, scope="total") for c in speeds]
            return _with_cards(Table(path, columns, rows, counts[0], speeds, separator))
    return None


def _with_cards(table: Table) -> Table:
    """`8x A100` names the card too, which then gets a column."""
    named = [cells.cards(row[table.devices.index]) for row in table.rows]
    if not any(named):
        return table
    rows = [[*row, card[1] if card else ""] for row, card in zip(table.rows, named, strict=True)]
    columns = [*table.columns, Column(len(table.columns), "card", "card", None)]
    return replace(table, rows=rows, columns=columns)
