"""What the charts show, and their captions. `page.plots` draws them."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from scalebench.analysis.curves import Curves
from scalebench.analysis.stats import is_too_wide
from scalebench.report.document import Chart, Charts, Line
from scalebench.results import Interval, Point, RankView, Report
from scalebench.text import humanize

T = TypeVar("T")
_MOST_CURVES = 5
_WIDEST_LINEAR = 16
"""Over a wider range of sizes, the small ones would crowd into a corner of a linear axis."""
_READINGS = {
    "gpu_util_pct": ("GPU utilisation", "Percent, mean of the cards", 1),
    "gpu_memory_bytes": ("GPU memory", "GiB, on the fullest card", 2**30),
    "gpu_power_w": ("GPU power", "Watts per card", 1),
    "gpu_temperature_c": ("GPU temperature", "\u00b0C, on the hottest card", 1),
    "cpu_busy_cores": ("CPU", "Busy cores, whoever used them", 1),
    "host_memory_bytes": ("Host memory", "GiB", 2**30),
}


def size_line(
    series: int,
    marks: Sequence[tuple[int, float | None, Interval | None]],
    emulated: Collection[int] = (),
) -> Line:
    """From a device count, a value and its interval at each size. Unknown values are left out."""
    # A whisker too wide to mean anything would flatten the line. The table says so in words.
    known = [
        (
            devices,
            value,
            None if is_too_wide(value, interval) and devices not in emulated else interval,
        )
        for devices, value, interval in marks
        if value
    ]
    xs, ys, intervals = [m[0] for m in known], [m[1] for m in known], [m[2] for m in known]
    return Line(series, xs, ys, intervals, emulated=emulated)


def _emulated_key(lines: Sequence[Line]) -> str:
    return (
        "; hollow marks are emulated, with their ranges" if any(e.emulated for e in lines) else ""
    )


def throughput(lines: Sequence[Line], unit: str, ideal: Sequence[float] = ()) -> Chart:
    sizes = [devices for line in lines for devices in line.xs]
    is_wide = max(sizes) > _WIDEST_LINEAR * min(sizes)
    caption = f"{unit.capitalize()} per second, all devices"
    if is_wide:
        caption += "; logarithmic axes"
    caption += _emulated_key(lines)
    return Chart("rates", "Throughput", caption, "devices", lines, ideal, "ideal", True, is_wide)


def shares(title: str, caption: str, lines: Sequence[Line], limit: float | None = None) -> Chart:
    if key := _emulated_key(lines):
        caption += key
    elif any(any(line.intervals) for line in lines):
        caption += "; whiskers are 95% intervals"
    guide = [] if limit is None else [limit]
    return Chart("shares", title, caption, "devices", lines, guide, "fails the gate")


def scaling(report: Report, points: Sequence[Point]) -> Charts | None:
    charts, emulated = [], [point.devices for point in points if point.emulated]
    rates = size_line(0, [(p.devices, p.fps, p.fps_interval) for p in points], emulated)
    if len(rates.xs) > 1:
        ideal = [p.fps / p.linearity for p in points if p.fps and p.linearity]
        charts.append(
            throughput([rates], report.unit, ideal if len(ideal) == len(rates.xs) else ())
        )
    linearity = size_line(
        0, [(p.devices, p.linearity, p.linearity_interval) for p in points], emulated
    )
    if len(linearity.xs) > 1:
        limit = report.gate.min_linearity if report.gate else None
        charts.append(shares("Linearity", "Share of the ideal", [linearity], limit))
    return Charts(charts) if charts else None


def spread(sizes: Sequence[T]) -> list[T]:
    """The smallest size, the largest and as many between as can be told apart."""
    places = np.linspace(0, len(sizes) - 1, min(len(sizes), _MOST_CURVES))
    return [sizes[round(place)] for place in places]


def _with_legend(launches: Sequence[Curves]) -> tuple[list[Curves], list[str]]:
    shown = spread(launches)
    return shown, [
        humanize.devices(each.devices, each.emulated) + ("" if each.finished else " (unfinished)")
        for each in shown
    ]


def steps(launches: Sequence[Curves]) -> Charts | None:
    shown, legend = _with_legend(launches)
    columns: dict[tuple[str, str], Callable[[Curves], np.ndarray]] = {
        ("FPS per device", "Samples per second"): lambda c: c.timeline.fps / c.devices,
        ("Step time", "Milliseconds"): lambda c: c.timeline.step_s * 1000,
        ("Data wait", "Milliseconds per step"): lambda c: c.timeline.phases_s["data"] * 1000,
        ("Loss", "As the job computed it"): lambda c: c.timeline.loss,
    }
    charts = []
    for (title, caption), read in columns.items():
        lines = [
            Line(
                i, c.timeline.step.tolist(), read(c).tolist(), (), c.timeline.epoch_starts.tolist()
            )
            for i, c in enumerate(shown)
            if np.isfinite(read(c)).any()
        ]
        if lines:
            from_zero = title != "Loss"
            charts.append(
                Chart("steps", title, caption, "measured step", lines, from_zero=from_zero)
            )
    hint = f"One launch of {'some of the sizes' if len(shown) < len(launches) else 'each size'}."
    if any(len(launch.timeline.epoch_starts) for launch in shown):
        hint += " Ticks along the top mark where a size began a new epoch."
    return Charts(charts, hint, legend) if charts else None


def readings(launches: Sequence[Curves]) -> Charts | None:
    shown, legend = _with_legend(launches)
    charts = []
    for name, (title, caption, divisor) in _READINGS.items():
        by_size = [[node[name] for node in launch.readings if name in node] for launch in shown]
        times_s = [series.at_s for nodes in by_size for series in nodes]
        # Lone readings of a very short window say nothing about time.
        if not any(len(at_s) > 1 for at_s in times_s):
            continue
        scale, unit = (60, "minutes") if max(t[-1] for t in times_s) > 600 else (1, "seconds")
        lines = [
            # One line for all of a size's nodes, broken between them, keeps the page small.
            Line(
                index,
                [x / scale for series in nodes for x in (*series.at_s, np.nan)][:-1],
                [y / divisor for series in nodes for y in (*series.values, np.nan)][:-1],
            )
            for index, nodes in enumerate(by_size)
            if nodes
        ]
        label, from_zero = f"{unit} of measuring", name != "gpu_temperature_c"
        charts.append(Chart("readings", title, caption, label, lines, from_zero=from_zero))
    hint = "During the measured steps."
    if any(len(launch.readings) > 1 for launch in shown):
        hint += " Each node has a line, in the colour of its size."
    return Charts(charts, hint, legend) if charts else None


def work_s(rank: RankView) -> float:
    """The part of its step in which a rank waits for nothing."""
    return sum(rank.phases_s[phase] for phase in ("forward", "backward", "optimizer", "other"))


def every_rank(ranks: Sequence[RankView]) -> Charts:
    numbers = [rank.rank for rank in ranks]
    lines = {
        "Own work of every rank": Line(0, numbers, [1000 * work_s(r) for r in ranks]),
        "Data wait of every rank": Line(1, numbers, [1000 * r.phases_s["data"] for r in ranks]),
    }
    caption = "Milliseconds per step"
    return Charts([Chart("ranks", title, caption, "rank", [line]) for title, line in lines.items()])
