"""The tables that the page and the Markdown share, as plain text that each of them escapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from scalebench.records import PHASES
from scalebench.report.phrases import cause_name, work_s
from scalebench.results import Comparison, Entry, Interval, LogView, Point, RankView, Report
from scalebench.text import humanize

T = TypeVar("T")
_MOST_EPOCHS = 20


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    """An interval, shown more quietly."""


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[Cell]]
    prose: frozenset[str] = frozenset()
    """The columns that hold words, not figures."""


def _table(
    items: Sequence[T], columns: Mapping[str, Callable[[T], object]], prose: Sequence[str] = ()
) -> Table:
    """A column with nothing known in it is left out."""
    cells = {name: [_cell(read(item)) for item in items] for name, read in columns.items()}
    kept = {name: c for name, c in cells.items() if {x.text for x in c} - {humanize.UNKNOWN, ""}}
    return Table(list(kept), [*map(list, zip(*kept.values(), strict=True))], frozenset(prose))


def _cell(value: object) -> Cell:
    if isinstance(value, Cell):
        return value
    if value is None:
        return Cell(humanize.UNKNOWN)
    return Cell(f"{value:,}" if isinstance(value, int) else str(value))


def ranged(show: Callable[[float], str], value: float | None, interval: Interval | None) -> Cell:
    if value is None:
        return Cell(humanize.UNKNOWN)
    return Cell(show(value), f"{show(interval[0])} to {show(interval[1])}" if interval else "")


def tenths(share: float) -> str:
    return humanize.percent(share, 1)


def times(ratio: float) -> str:
    return (humanize.number(ratio) if ratio >= 1 else f"{ratio:.2f}") + "\u00d7"


def in_points(share: float) -> str:
    return tenths(share).removesuffix("%")


def _whole(value: float | None, unit: str) -> str | None:
    return None if value is None else f"{value:,.0f}{unit}"


def _state(point: Point) -> str:
    if point.failure is None:
        return ""
    return point.failure.kind + (" in one launch" if point.is_measured else "")


def sizes(report: Report) -> Table:
    columns: dict[str, Callable[[Point], object]] = {
        "Devices": lambda p: p.devices,
        "Linearity": lambda p: ranged(tenths, p.linearity, p.linearity_interval),
        "FPS, all devices": lambda p: ranged(humanize.number, p.fps, p.fps_interval),
        "FPS per device": lambda p: humanize.number(p.fps_per_device),
        "Speed-up": lambda p: p.speedup and times(p.speedup),
        "Step": lambda p: humanize.duration(p.step_s),
        "Batch per device": lambda p: p.batch_per_device,
        "Global batch": lambda p: p.global_batch,
        "Nodes": lambda p: p.nodes,
        "Failure": _state,
    }
    return _table(report.points, columns, ["Failure"])


def losses(points: Sequence[Point]) -> Table:
    def column(cause: str) -> Callable[[Point], Cell]:
        return lambda p: ranged(
            in_points, (p.lost or {}).get(cause), (p.lost_intervals or {}).get(cause)
        )

    causes = dict.fromkeys(c for p in points for c, share in (p.lost or {}).items() if share)
    columns = {cause_name(cause).capitalize(): column(cause) for cause in causes}
    return _table(points, {"Devices": lambda p: p.devices, **columns})


def phases(points: Sequence[Point]) -> Table:
    def column(phase: str) -> Callable[[Point], str]:
        return lambda point: humanize.duration((point.phases_s or {}).get(phase))

    columns = {phase.capitalize(): column(phase) for phase in PHASES}
    return _table(points, {"Devices": lambda p: p.devices, **columns})


def efficiency(report: Report, points: Sequence[Point]) -> Table | None:
    unit = report.workload.unit if report.workload else None
    columns: dict[str, Callable[[Point], object]] = {
        "Devices": lambda p: p.devices,
        "GPU utilisation": lambda p: _whole(p.gpu_util_pct, "%"),
        "Peak memory": lambda p: humanize.size(p.peak_memory_bytes),
        f"{(unit or 'units').capitalize()}/s": lambda p: humanize.number(p.units_per_s),
        "TFLOP/s per device": lambda p: humanize.number(p.tflops_per_device),
        "MFU": lambda p: humanize.percent(p.mfu),
        "Joules per sample": lambda p: humanize.number(p.joules_per_sample),
        "FPS of the reader alone": lambda p: humanize.number(p.reader_ceiling_fps),
        "All-reduce alone": lambda p: p.link and humanize.duration(p.link.all_reduce_s),
        "Busy CPU cores": lambda p: humanize.number(p.host.cpu_busy_cores),
    }
    table = _table(points, columns)
    return table if len(table.headers) > 1 else None


def epochs(points: Sequence[Point]) -> Table | None:
    shown = [
        (point.devices, view)
        for point in points
        for view in point.epochs[:: -(-len(point.epochs) // _MOST_EPOCHS) or 1]
    ]
    table = _table(
        shown,
        {
            "Devices": lambda row: row[0],
            "Epoch": lambda row: row[1].epoch,
            "FPS": lambda row: humanize.number(row[1].fps),
            "Time": lambda row: humanize.duration(row[1].wall_s),
            "Data wait per step": lambda row: humanize.duration(row[1].phases_s.get("data")),
            "Wait at its start": lambda row: humanize.duration(row[1].first_wait_s),
        },
    )
    return table if shown else None


def logs(points: Sequence[Point]) -> Table | None:
    views = [(point.devices, point.log) for point in points if point.log]
    columns: dict[str, Callable[[tuple[int, LogView]], object]] = {
        "Devices": lambda row: row[0],
        "Lines used": lambda row: row[1].lines or None,
        "Time outside its steps": lambda row: humanize.duration(row[1].outside_s),
        "Accuracy": lambda row: ", ".join(f"{k} {v:g}" for k, v in row[1].accuracy.items()),
        "Files": lambda row: ", ".join(row[1].files),
    }
    return _table(views, columns, ["Accuracy", "Files"]) if views else None


def ranks(views: Sequence[RankView], several_nodes: bool) -> Table:
    columns: dict[str, Callable[[RankView], object]] = {
        "Rank": lambda r: str(r.rank),
        "Node": lambda r: r.node if several_nodes else None,
        "Device": lambda r: r.card and r.card.index,
        "Data wait": lambda r: humanize.duration(r.phases_s["data"]),
        "Own work": lambda r: humanize.duration(work_s(r)),
        "Sync": lambda r: humanize.duration(r.phases_s["sync"]),
        "Step when free": lambda r: humanize.duration(r.free_step_s),
        "GPU util": lambda r: _whole(r.gpu.util_pct, "%"),
        "Clock": lambda r: _whole(r.gpu.clock_mhz, " MHz"),
        "Hottest": lambda r: _whole(r.gpu.temperature_c, " \u00b0C"),
        "Power": lambda r: _whole(r.gpu.power_w, " W"),
        "Throttled by": lambda r: ", ".join(r.gpu.throttled or ()),
    }
    return _table(views, columns, ["Throttled by"])


def differences(comparison: Comparison) -> Table:
    """Those that change the work come first."""
    ordered = sorted(comparison.differences, key=lambda difference: not difference.changes_work)
    rows = [
        [Cell(d.name, "changes the work" * d.changes_work), *map(_cell, d.values)] for d in ordered
    ]
    headers = ["Setting", *comparison.labels]
    return Table(headers, rows, frozenset(headers))


class _Compared(NamedTuple):
    devices: int
    label: str
    is_baseline: bool
    entry: Entry


def _change(entry: Entry) -> str:
    if entry.cause_changed is None or entry.cause_change is None:
        return ""
    more = "more" if entry.cause_change > 0 else "fewer"
    name = cause_name(entry.cause_changed)
    return f"{name} costs {in_points(abs(entry.cause_change))} {more} points"


def compared(comparison: Comparison) -> Table:
    columns: dict[str, Callable[[_Compared], object]] = {
        "Devices": lambda r: r.devices if r.is_baseline else "",
        "Run": lambda r: Cell(r.label, "" if r.entry.state == "ok" else r.entry.state),
        "Against the baseline": lambda r: (
            "" if r.is_baseline else ranged(times, r.entry.ratio, r.entry.ratio_interval)
        ),
        "Gate": lambda r: r.entry.verdict or "",
        "FPS": lambda r: ranged(humanize.number, r.entry.fps, r.entry.fps_interval),
        "Linearity": lambda r: ranged(tenths, r.entry.linearity, r.entry.linearity_interval),
        "Peak memory": lambda r: humanize.size(r.entry.peak_memory_bytes),
        "Samples per joule": lambda r: humanize.number(r.entry.samples_per_joule),
        "Cost per million samples": lambda r: humanize.number(r.entry.cost_per_million),
        "Largest change": lambda r: _change(r.entry),
    }
    rows = [
        _Compared(size.devices, label, index == 0, entry)
        for size in comparison.sizes
        for index, (label, entry) in enumerate(zip(comparison.labels, size.runs, strict=True))
    ]
    return _table(rows, columns, ["Run", "Gate", "Largest change"])
