"""Charts of one launch per size: its steps, and the telemetry of the same stretch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scalebench.analysis.curves import Curves
from scalebench.report.page.canvas import Chart, chart
from scalebench.report.page.palette import Pen, pen

_MOST_EPOCH_MARKS = 40
_MOST_EPOCH_RULES = 12
_READINGS = {
    "gpu_util_pct": ("GPU utilisation", "Percent, mean of the cards", 1),
    "gpu_memory_bytes": ("GPU memory", "GiB, on the fullest card", 2**30),
    "gpu_power_w": ("GPU power", "Watts per card", 1),
    "gpu_temperature_c": ("GPU temperature", "\u00b0C, on the hottest card", 1),
    "cpu_busy_cores": ("CPU", "Busy cores, whoever used them", 1),
    "host_memory_bytes": ("Host memory", "GiB", 2**30),
}

_Trace = tuple[Pen, np.ndarray, np.ndarray]


def _draw(axes: Axes, traces: Sequence[_Trace], from_zero: bool) -> None:
    for index, (own, xs, ys) in enumerate(traces):
        # Staggered, so that the shapes of lines that coincide can all be seen.
        every = max(1, len(xs) // 5)
        marked = slice(every * (index + 1) // (len(traces) + 1), None, every)
        axes.plot(xs, ys, color=own.colour, marker=own.marker, markevery=marked, linewidth=1.2)
    axes.set_xlim(left=0)
    if from_zero:
        # From zero, so that noise does not look like change.
        tallest = max(float(ys[np.isfinite(ys)].max()) for _, _, ys in traces)
        axes.set_ylim(-0.02 * (tallest or 1), 1.1 * tallest or 1)


def _mark_epochs(axes: Axes, launches: Sequence[Curves]) -> None:
    """Each size has its own lane along the top, as its epochs have their own length."""
    few = sum(len(launch.timeline.epoch_starts) for launch in launches) <= _MOST_EPOCH_RULES
    where = axes.get_xaxis_transform()
    for index, launch in enumerate(launches):
        starts, colour = launch.timeline.epoch_starts, pen(index).colour
        starts = starts[:: -(-len(starts) // _MOST_EPOCH_MARKS) or 1]
        if len(starts):
            top = 1.09 - 0.025 * index
            lane: dict[str, Any] = {"transform": where, "color": colour, "clip_on": False}
            axes.vlines(starts, top - 0.05, top, linewidth=1.6, **lane)
            if few:
                axes.vlines(starts, 0, top, linewidth=0.7, linestyles=":", alpha=0.7, **lane)


def step_charts(launches: Sequence[Curves]) -> list[Chart]:
    def one(
        title: str, caption: str, read: Callable[[Curves], np.ndarray], from_zero: bool = True
    ) -> Chart | None:
        traces = [(pen(i), c.timeline.step, read(c)) for i, c in enumerate(launches)]
        traces = [trace for trace in traces if np.isfinite(trace[2]).any()]

        def draw(axes: Axes) -> None:
            _draw(axes, traces, from_zero)
            _mark_epochs(axes, launches)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))

        return chart(title, caption, "measured step", draw) if traces else None

    charts = [
        one("FPS per device", "Samples per second", lambda c: c.timeline.fps / c.devices),
        one("Step time", "Milliseconds", lambda c: c.timeline.step_s * 1000),
        one("Data wait", "Milliseconds per step", lambda c: c.timeline.phases_s["data"] * 1000),
        one("Loss", "As the job computed it", lambda c: c.timeline.loss, from_zero=False),
    ]
    return list(filter(None, charts))


def reading_charts(launches: Sequence[Curves]) -> list[Chart]:
    charts = []
    for name, (title, caption, unit) in _READINGS.items():
        found = [(i, c.readings[name]) for i, c in enumerate(launches) if name in c.readings]
        # Lone readings of a very short window say nothing about time.
        if any(len(series.at_s) > 1 for _, series in found):
            longest_s = max(series.at_s[-1] for _, series in found)
            scale, across = (60, "minutes") if longest_s > 600 else (1, "seconds")
            traces = [(pen(i), s.at_s / scale, s.values / unit) for i, s in found]
            draw = partial(_draw, traces=traces, from_zero=name != "gpu_temperature_c")
            charts.append(chart(title, caption, f"{across} of measuring", draw, 2.0))
    return charts
