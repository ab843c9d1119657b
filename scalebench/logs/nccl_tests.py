"""Reads what nccl-tests prints. Its columns vary by version and by collective."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scalebench.errors import UsageError
from scalebench.link_model import bus_factor
from scalebench.logs.text import TextFile
from scalebench.records import Exchanged
from scalebench.settings.declarations import MAX_DEVICES, TIMED_COLLECTIVES, TimedCollective

_MOST_ROWS = 100_000
# Both bandwidths are printed to 0.01, and one's error is up to doubled.
_ROUNDING_GB_S = 0.015
# Size, count, then type, operation and root as far as they apply; then the out-of-place columns.
_ROW = re.compile(
    r"(?:^|[\s:>])(\d{1,18}) +\d+ +([a-z]\w+)(?: +([a-z]+))?(?: +(-?\d+))?"
    r"(?: +([\d.e+]+) +([\d.]+) +([\d.]+) +(N/A|[\de.+-]+))(?: +\S+){3} +(\S+)"
)
_RANK = re.compile(r"# +Rank +(\d{1,6}) .{0,60}? on +(\S+) +device +\d+(?: +\[\S+\] +(.{1,60}))?")
_NAMED = re.compile(
    r"(all_?reduce|all_?gather|reduce_?scatter|broadcast|all_?to_?all|sendrecv|scatter|gather|reduce)",
    re.I,
)
_STARTS = re.compile(r"Collective test starting: (\w+)|(\w+_perf)\b")


@dataclass(frozen=True)
class _Row:
    size_bytes: int
    operation: str | None
    root: int | None
    time_s: float
    algbw: float
    busbw: float
    wrong: int | None


@dataclass(frozen=True)
class NcclTest:
    devices: int
    nodes: int | None
    card: str | None
    rows: list[Exchanged]


def is_nccl_test(path: Path) -> bool:
    head = ""
    # Not a pipe, which could be read only once.
    for block in TextFile(path) if path.is_file() else ():
        head += block
        if len(head) > 4 << 20:
            break
    return bool(re.search(r"#.{0,200}\balgbw +busbw\b", head))


def read_nccl_tests(
    path: Path, devices: int | None, named: TimedCollective | None
) -> list[NcclTest]:
    """One for each table in the file."""
    tests, file = [], TextFile(path)
    rows: list[_Row] = []
    ranks: dict[int, tuple[str, str | None]] = {}
    title, counts_wrong = "", False

    def close_table() -> None:
        count = max(ranks) + 1 if ranks else devices or _ranks_by_bandwidth(rows)
        if count is None:
            message = f"{path} does not list its ranks."
            raise UsageError(message, f"Give their number, such as 8={path}")
        if devices not in (None, count):
            raise UsageError(f"{path} lists {count} ranks, not {devices}.", f"Write {count}={path}")
        collective = named or _collective(path, title, rows, count)
        top = max(rows, key=lambda row: row.algbw)
        if top.algbw >= 1 and abs(top.busbw / top.algbw - bus_factor(collective, count)) > 0.02:
            raise UsageError(
                f"The busbw in {path} is not that of one {collective} among {count} ranks.",
                "Run nccl-tests without splitting its ranks into groups, or correct --collective.",
            )
        records = [
            Exchanged(
                collective=collective, size_bytes=r.size_bytes, time_s=r.time_s, wrong=r.wrong
            )
            for r in rows
        ]
        hosts = {host for host, _ in ranks.values()}
        card = next((card for _, card in ranks.values()), None)
        tests.append(NcclTest(count, len(hosts) or None, card, records))

    def lines() -> Iterator[str]:
        for block in file:
            yield from block.split("\n")
        yield file.rest

    for line in (line[:1000] for line in lines()):
        if rows and ("nThread" in line or _STARTS.search(line)) and "concluded" not in line:
            close_table()
            rows, ranks, title = [], {}, ""
        if started := _STARTS.search(line):
            title = title if "concluded" in line else started[1] or started[2]
        elif rank := _RANK.search(line):
            ranks[int(rank[1])] = rank[2], rank[3] and rank[3].strip()
        elif "busbw" in line:
            counts_wrong = "#wrong" in line
        elif (row := _row(line, counts_wrong)) and len(rows) < _MOST_ROWS:
            rows.append(row)
    if rows:
        close_table()
    if not tests:
        raise UsageError(f"{path} is from nccl-tests, but holds no result.", "Run the test again.")
    return tests


def _row(line: str, counts_wrong: bool) -> _Row | None:
    match = _ROW.search(line)
    try:
        if not match or not int(match[1]) or not 1e-3 < float(match[5]) < 1e15:
            return None
        # Older versions print the largest error, and no count.
        counts = [
            int(float(each)) for each in (match[8], match[9]) if counts_wrong and each != "N/A"
        ]
        wrong = sum(counts) if counts else None
        figures = float(match[5]) / 1e6, float(match[6]), float(match[7])
    except (ValueError, OverflowError):
        return None
    return _Row(int(match[1]), match[3], int(match[4]) if match[4] else None, *figures, wrong)


def _ranks_by_bandwidth(rows: list[_Row]) -> int | None:
    """For an excerpt with no list of ranks: an all-reduce's busbw is algbw x 2 (n - 1) / n."""
    top = max(rows, key=lambda row: row.algbw)
    # Up to a ratio of 1, other collectives would fit as well.
    if top.operation in (None, "none") or top.busbw <= top.algbw + _ROUNDING_GB_S:
        return None
    fitting = [
        count
        for count in range(3, MAX_DEVICES + 1)
        if abs(top.algbw * bus_factor("all_reduce", count) - top.busbw) <= _ROUNDING_GB_S
    ]
    return fitting[0] if len(fitting) == 1 else None


def _collective(path: Path, title: str, rows: list[_Row], devices: int) -> TimedCollective:
    """By the test's name; else by what its columns allow, which the file's name may narrow."""
    row = max(rows, key=lambda row: row.algbw)
    reduces = row.operation not in (None, "none")
    rooted = row.root is not None and row.root >= 0
    is_equal = row.algbw - row.busbw <= _ROUNDING_GB_S
    fits: list[TimedCollective] = ["all_reduce", "reduce_scatter"]
    if rooted and reduces:
        fits = ["reduce"]
    elif rooted:
        fits = ["broadcast"] if is_equal else ["scatter", "gather"]
    elif not reduces:
        fits = ["all_gather", "all_to_all"]
    elif devices > 1 and row.algbw >= 0.1:
        crosses_once = row.busbw / row.algbw < 1.5 * (devices - 1) / devices
        fits = ["reduce_scatter" if crosses_once else "all_reduce"]
        if abs(row.algbw - row.busbw) <= _ROUNDING_GB_S:
            # It prints an operation, though it reduces nothing.
            fits = ["sendrecv"] if devices > 2 else fits
    name = _NAMED.search(title or path.name)
    spelt = name and name[1].lower().replace("_", "")
    said = [known for known in TIMED_COLLECTIVES if known.replace("_", "") == spelt]
    if title and not said:
        message = f"{path} is from {title}, which scalebench does not read."
        raise UsageError(message, f"It reads {', '.join(TIMED_COLLECTIVES)}.")
    if said and (title or said[0] in fits or said == ["sendrecv"]):
        return said[0]
    if len(fits) > 1:
        message = f"{path} does not say which collective it timed."
        raise UsageError(message, f"Add --collective {' or '.join(fits)}.")
    return fits[0]
