"""Reads device counts and speeds from a table, as people save one."""

import itertools
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.logs import cells
from scalebench.logs.columns import Column, rate_multiple, scope_in, seconds_in
from scalebench.logs.grids import EXAMPLE, Grid
from scalebench.logs.headers import Table, tables_in
from scalebench.logs.text import printable
from scalebench.records import Meaning, Printed, Source
from scalebench.settings.declarations import MAX_DEVICES, Scope
from scalebench.text import humanize

_LABELS = ("series", "model", "card", "precision")
# No device gets this much faster by having neighbours.
_IMPOSSIBLE_GAIN = 1.3

Entry = tuple[int, Printed, Source]
"""A device count, and what the table gives for it."""


def read_table(path: Path, fps_is: Scope | None, decimal: str | None) -> dict[str, list[Entry]]:
    """Each series by its name."""
    tables, notes = tables_in(path)
    series: dict[str, list[Entry]] = {}
    for number, table in enumerate(tables, 1):
        title = (table.title or f"table {number}") if len(tables) > 1 else ""
        for label, entries in _series(table, fps_is, decimal).items():
            name = f"{title} {label}".strip()
            series[f"{name} ({number})" if name in series else name] = [
                (devices, printed, replace(source, notes=(*source.notes, *notes)))
                for devices, printed, source in entries
            ]
    if not series:
        raise UsageError(f"{path} has a header, but no row with a speed.", EXAMPLE)
    return series


def _series(table: Table, fps_is: Scope | None, decimal: str | None) -> dict[str, list[Entry]]:
    groups = _groups(table)
    if decimal is None:
        speeds = [[row[c.index] for row in rows] for c in table.speeds for rows in groups.values()]
        others = [cell for row in table.rows for cell in row if not cells.unit_of(cell)]
        decimal = cells.decimal_mark(table.path, speeds, others, table.separator)
    series = {}
    for (label, rows), speed in itertools.product(groups.items(), table.speeds):
        name = " ".join(filter(None, (label, speed.header if len(table.speeds) > 1 else "")))
        if entries := _entries(table, rows, speed, fps_is, decimal):
            series[f"{name} ({speed.index + 1})" if name in series else name] = entries
    return series


def _count(table: Table, row: list[str]) -> tuple[int, int | None]:
    cell, stated = row[table.devices.index], table.cell(row, "nodes")
    devices, nodes = cells.device_count(cell) or (0, None)
    if stated.isdecimal() and len(stated) < 6 and not nodes:
        nodes = int(stated) or None
        if nodes and table.devices.kind == "per_node":
            devices *= nodes
    if not 1 <= devices <= MAX_DEVICES:
        raise UsageError(
            f"In {table.path}, {cell!r} under `{table.devices.header}` is no device count.",
            f"Write a number from 1 to {MAX_DEVICES:,}, or the likes of 2n8g; or drop that row.",
        )
    return devices, nodes


def _groups(table: Table) -> dict[str, Grid]:
    """By the columns that name things, and by any other that tells equal device counts apart."""
    speeds = [c.index for c in table.speeds]
    # A footnote has no speed, and a row of totals no count.
    rows = [
        row
        for row in table.rows
        if any(cells.is_number(row[i]) for i in speeds)
        or cells.device_count(row[table.devices.index])
        if any(map(str.isdigit, row[table.devices.index]))
        or cells.device_count(row[table.devices.index])
    ]
    free = [c for c in table.columns if c.index not in (*speeds, table.devices.index)]
    for above, row in itertools.pairwise(rows):
        for c in free:
            # A merged cell is saved in its first row only.
            if c.kind in (*_LABELS, "nodes", "batch_size") and not row[c.index]:
                row[c.index] = above[c.index]

    def split(keys: list[Column]) -> dict[str, Grid]:
        varying = [c for c in keys if len({row[c.index] for row in rows}) > 1] or keys[:1]
        groups: dict[str, Grid] = {}
        for row in rows:
            groups.setdefault(" ".join(row[c.index] for c in varying), []).append(row)
        return groups

    def is_series(group: Grid) -> bool:
        return len({_count(table, row)[0] for row in group}) > 1

    def repeats(groups: dict[str, Grid]) -> int:
        return sum(len(g) - len({_count(table, row)[0] for row in g}) for g in groups.values())

    # Numbers under `run` count repeats.
    free = [c for c in free if c.kind != "series" or not all(r[c.index].isdecimal() for r in rows)]
    named = [c for c in free if c.kind == "series" and len(split([c])) < len(rows)]
    keys = named or [c for c in free if c.kind in _LABELS[1:]]
    for c in free:
        if c.kind in (*_LABELS, "other", "batch_size", "global_batch", "accumulation"):
            finer = split([*keys, c])
            if repeats(finer) < repeats(split(keys)) and any(map(is_series, finer.values())):
                keys.append(c)
    return split(keys)


def _entries(
    table: Table, rows: Grid, speed: Column, fps_is: Scope | None, decimal: str
) -> list[Entry]:
    skipped = [_count(table, row)[0] for row in rows if cells.is_empty(row[speed.index])]
    rows = [row for row in rows if not cells.is_empty(row[speed.index])]
    if not rows:
        return []
    counts = [_count(table, row) for row in rows]
    if len({pair for pair in counts if pair[1]}) > len({n for n, nodes in counts if nodes}):
        raise UsageError(
            f"In {table.path}, the same `{table.devices.header}` stands with several node counts.",
            "If it is per node, head it `gpus per node`; else give each layout its own series.",
        )
    values = [_value(table, row, speed, decimal) for row in rows]
    notes = (
        [f"{printable(table.path)} has no figure for {humanize.series(skipped)} devices."]
        if skipped
        else []
    )
    scope, took = None, f"`{speed.header}` as the time of a step"
    if speed.kind != "time":
        said = speed.scope or scope_in(table.cell(rows[0], "unit") or rows[0][speed.index])
        scope = said or fps_is or _only_possible_scope(table, speed, counts, values)
        took = f"`{speed.header}` as {'all devices together' if scope == 'total' else 'per device'}"
        if not (said or fps_is):
            took += ", the only way that it can be meant"
        if fps_is not in (None, scope):
            notes.append(f"--fps-is {fps_is} was not applied: the table says {scope}.")
    entries = []
    for row, (devices, nodes), value in zip(rows, counts, values, strict=True):
        said_of_it: dict[str, Any] = {k: table.cell(row, k) or None for k in (*_LABELS[1:], "unit")}
        said_of_it["unit"] = said_of_it["unit"] or speed.unit
        passes = cells.number(table.cell(row, "accumulation"), decimal) or 1
        for kind, times in (("batch_size", passes), ("global_batch", 1)):
            batch = (cells.number(table.cell(row, kind), decimal) or 0) * times
            said_of_it[kind] = int(batch) if batch and 1 <= batch < 1 << 40 else None
        source = Source(
            files=(printable(table.path),),
            format="table",
            took=took,
            meaning=Meaning(scope, "whole"),
            scope_is_given=True,
            nodes=nodes,
            notes=tuple(notes),
            **said_of_it,
        )
        entries.append((devices, Printed(fps=value) if scope else Printed(step_s=value), source))
    return entries


def _value(table: Table, row: list[str], speed: Column, decimal: str) -> float:
    cell = row[speed.index]
    value, unit = cells.number(cell, decimal), cells.unit_of(cell)
    is_time = speed.kind == "time"
    multiple = (seconds_in(unit) if is_time else rate_multiple(unit)) if unit else 1.0
    if not (value and multiple and 1e-9 < value < 1e15):
        raise UsageError(
            f"In {table.path}, {cell!r} under `{speed.header}` is no speed.",
            "Write samples a second, above 0 and with the same decimal mark as the others, or "
            "leave it empty. Head step times `step time (s)`.",
        )
    if not is_time:
        # A cell's own multiple, as in `1.2k`, comes before the header's.
        return value * (speed.multiple if multiple == 1 and speed.kind == "rate" else multiple)
    seconds = seconds_in(unit) or speed.seconds or seconds_in(table.cell(row, "unit"))
    if seconds is None and value >= 20:
        message = f"In {table.path}, {cell} under `{speed.header}` may be seconds or milliseconds."
        raise UsageError(message, "Add (s) or (ms) to the header.")
    return value * (seconds or 1.0)


def _only_possible_scope(
    table: Table, speed: Column, counts: list[tuple[int, int | None]], values: list[float]
) -> Scope:
    by_size = sorted(zip((devices for devices, _ in counts), values, strict=True))
    gain = max((value for n, value in by_size if n > by_size[0][0]), default=0) / by_size[0][1]
    if speed.kind == "rate" and (by_size[-1][0] == 1 or gain >= _IMPOSSIBLE_GAIN):
        return "total"
    what = "is per device or for all devices" if speed.kind == "rate" else "holds samples a second"
    raise UsageError(
        f"{table.path} does not say whether `{speed.header}` {what}.",
        "Add --fps-is per-device or --fps-is total. Head step times `step time (s)`.",
    )
