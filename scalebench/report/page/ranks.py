"""The ranks of one size side by side. Of many, the slowest get a bar and all get a chart."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scalebench.report import tables
from scalebench.report.page.bars import Stack, stacks
from scalebench.report.page.canvas import Chart, chart
from scalebench.report.page.palette import BLUE, ORANGE
from scalebench.report.phrases import work_s
from scalebench.results import Point

_MOST_BARS = 16
_SLOWEST = 8


@dataclass(frozen=True)
class RankSheet:
    devices: int
    is_cut: bool
    stacks: list[Stack]
    table: tables.Table
    charts: list[Chart]


def rank_sheet(point: Point, with_charts: bool) -> RankSheet:
    is_cut = len(point.ranks) > _MOST_BARS
    shown = list(point.ranks)
    if is_cut:
        # A late rank is the one that the others wait for, whether work or data made it late.
        shown.sort(key=lambda rank: -work_s(rank) - rank.phases_s["data"])
        del shown[_SLOWEST:]
    charts = []
    if is_cut and with_charts:
        work, wait = zip(*((work_s(r), r.phases_s["data"]) for r in point.ranks), strict=True)
        charts = [_by_rank("Own work", work, BLUE), _by_rank("Data wait", wait, ORANGE)]
    return RankSheet(
        devices=point.devices,
        is_cut=is_cut,
        stacks=stacks([(f"rank {rank.rank}", rank.phases_s) for rank in shown]),
        table=tables.ranks(shown, several_nodes=any(rank.node for rank in point.ranks)),
        charts=charts,
    )


def _by_rank(title: str, seconds: tuple[float, ...], colour: str) -> Chart:
    def draw(axes: Axes) -> None:
        # An outline, so that one slow rank among a thousand is still a visible line.
        heights = np.array(seconds) * 1000
        axes.fill_between(range(len(heights)), heights, step="mid", color=colour, alpha=0.2, lw=0)
        axes.plot(heights, drawstyle="steps-mid", color=colour, linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 8, 10]))
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set_ylim(0, 1.1 * heights.max() or 1)

    return chart(f"{title} of every rank", "Milliseconds per step", "rank", draw)
