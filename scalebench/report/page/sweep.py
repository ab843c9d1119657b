"""The page of a sweep. A section with nothing to show is left out."""

import shlex
from collections.abc import Sequence

import numpy as np

from scalebench.analysis.curves import Curves
from scalebench.report import digest, tables
from scalebench.report.page import bars, over_time
from scalebench.report.page.by_size import Mark, fps_chart, share_chart
from scalebench.report.page.canvas import Chart
from scalebench.report.page.palette import pen
from scalebench.report.page.ranks import rank_sheet
from scalebench.report.page.render import render
from scalebench.report.phrases import headed_findings
from scalebench.report.reproduce import reproducing_command
from scalebench.report.tables import Cell, ranged, tenths, times
from scalebench.results import Point, Report
from scalebench.text import humanize

MOST_POINTS = 240
"""Of one curve: about one to every two pixels."""
_MOST_CURVES = 5
_MOST_WATERFALLS = 3
_MOST_RANK_SHEETS = 12
_GATE_TONES = {"pass": "good", "fail": "bad", "inconclusive": "unsure"}


def sweep_page(report: Report, launches: Sequence[Curves]) -> str:
    points, verdict = digest.measured(report), digest.verdict(report)
    shown = _spread(launches)
    explained = digest.explained(report)
    timed = [point for point in points if point.phases_s]
    ranked = [point for point in points[::-1] if len(point.ranks) > 1][:_MOST_RANK_SHEETS]
    resumable = report.status == "partial" and report.command == "run"
    return render(
        "sweep.html",
        report=report,
        title=digest.title(report),
        verdict=verdict,
        tone=_tone(report),
        gate_tone=report.gate and _GATE_TONES[report.gate.verdict],
        figures=_figures(report, verdict.point) if verdict.point else [],
        failures=digest.failures(report),
        scaling_charts=_scaling_charts(report, points),
        sizes=tables.sizes(report) if points else None,
        method=digest.method(report),
        waterfalls=[(p, bars.waterfall(p)) for p in explained[::-1][:_MOST_WATERFALLS]],
        losses=tables.losses(explained) if len(explained) > _MOST_WATERFALLS else None,
        stacks=bars.stacks(
            [(humanize.count(p.devices, "device"), p.phases_s or {}) for p in timed]
        ),
        phases=tables.phases(timed),
        is_logged=digest.is_logged(report),
        legend=[
            (pen(i), humanize.count(c.devices, "device") + " (unfinished)" * (not c.finished))
            for i, c in enumerate(shown)
        ],
        some_left_out=len(shown) < len(launches),
        has_epochs=any(len(launch.timeline.epoch_starts) for launch in shown),
        step_charts=over_time.step_charts(shown),
        epochs=tables.epochs(points),
        rank_sheets=[rank_sheet(point, point is ranked[0]) for point in ranked],
        reading_charts=over_time.reading_charts(shown),
        efficiency=tables.efficiency(report, points),
        findings=headed_findings(report.findings),
        settings=digest.settings(report),
        logs=tables.logs(points),
        command=reproducing_command(report),
        resume=resumable and f"scalebench run --resume --out {shlex.quote(report.folder)}",
    )


def _spread(launches: Sequence[Curves]) -> list[Curves]:
    """The smallest size, the largest, and as many between as can be told apart."""
    places = np.linspace(0, len(launches) - 1, min(len(launches), _MOST_CURVES))
    return [launches[round(place)] for place in places]


def _tone(report: Report) -> str:
    """No linearity is good or bad in itself, so only a failure or a gate colours the verdict."""
    if report.status != "ok":
        return "bad" if report.status == "failed" else "unsure"
    return _GATE_TONES[report.gate.verdict] if report.gate else "plain"


def _figures(report: Report, point: Point) -> list[tuple[str, Cell]]:
    scaled = point.devices != report.baseline
    data_s = (point.phases_s or {}).get("data")
    waiting = None if data_s is None or not point.step_s else data_s / point.step_s
    figures = {
        "Linearity": ranged(tenths, point.linearity if scaled else None, point.linearity_interval),
        "FPS, all devices": ranged(humanize.number, point.fps, point.fps_interval),
        "Speed-up": ranged(times, point.speedup if scaled else None, None),
        "Waiting for data": Cell(humanize.percent(waiting), "of each step"),
        "Step": Cell(humanize.duration(point.step_s)),
    }
    return [(name, cell) for name, cell in figures.items() if cell.text != humanize.UNKNOWN][:4]


def _scaling_charts(report: Report, points: Sequence[Point]) -> list[Chart]:
    charts = []
    rates = [Mark(p.devices, p.fps, p.fps_interval) for p in points if p.fps]
    if len(rates) > 1:
        ideal = [(p.devices, p.fps / p.linearity) for p in points if p.fps and p.linearity]
        charts.append(fps_chart([(pen(0), rates)], ideal if len(ideal) == len(rates) else ()))
    shares = [Mark(p.devices, p.linearity, p.linearity_interval) for p in points if p.linearity]
    if len(shares) > 1:
        floor = report.gate.min_linearity if report.gate else None
        charts.append(share_chart("Linearity", "Share of the ideal", [(pen(0), shares)], floor))
    return charts
