"""A sweep's report in the terminal. It fits 80 columns."""

import math

from rich.text import Text

from scalebench.report import charts, details, logs
from scalebench.report.common import (
    GATE_STYLES,
    show_ending,
    show_failure,
    show_findings,
    show_title,
)
from scalebench.report.phrases import BATCH_MODES, failed_on
from scalebench.report.screen import Cell, Screen
from scalebench.results import Interval, Point, Report
from scalebench.text import humanize

_CAUSES = {"small_batch": "small batch", "straggler": "waiting for the slowest rank"}
_REMOVED = {
    "reader": "reader fixed",
    "communication": "+ no communication",
    "straggler": "+ no straggler",
    "contention": "+ no contention",
    "small_batch": "+ full batch",
    "unseparated": "+ unseparated",
}


def show_report(screen: Screen, report: Report, chart: bool = False, ranks: bool = False) -> None:
    show_title(screen, report)
    measured = [point for point in report.points if point.is_measured]
    show_table(screen, report)
    if measured:
        _show_arithmetic(screen, report, measured)
        if measured[0].log:
            logs.show_logs(screen, measured)
        else:
            _show_steps(screen, report, measured)
        details.show_efficiency(screen, report, measured)
        details.show_epochs(screen, measured)
    if chart and (timed := [point for point in measured if len(point.fps_over_time) > 1]):
        details.show_over_time(screen, timed)
    if ranks:
        details.show_ranks(screen, [point for point in measured if point.ranks])
    _show_losses(screen, report, [point for point in measured[1:] if point.lost])
    if measured:
        show_findings(screen, report.findings)
    for point in report.points:
        if point.failure and (point.failure.kind != "interrupted" or point.failure.steps_saved):
            show_failure(screen, humanize.count(point.devices, "device"), point.failure)
    show_ending(screen, report)
    if report.gate:
        screen.say(report.gate.message, style=GATE_STYLES[report.gate.verdict])


def _bounds(interval: Interval | None) -> str:
    if interval is None:
        return ""
    low, high = math.floor(interval[0] * 100), math.ceil(interval[1] * 100)
    return f" ({low} to {high})" if low < 0 else f" ({low}-{high})"


def show_table(screen: Screen, report: Report) -> None:
    if not report.points:
        return
    sign = "\u00b1" if screen.unicode else "+-"
    is_logged = report.request.job.is_logged
    rows: list[list[Cell]] = []
    for point in report.points:
        batches = [
            str(size or humanize.UNKNOWN) for size in (point.batch_per_device, point.global_batch)
        ]
        start: list[Cell] = [str(point.devices), *batches]
        if point.is_measured:
            high = point.fps and point.fps_interval and point.fps_interval[1] / point.fps - 1
            rows.append(
                [
                    *start,
                    humanize.number(point.fps)
                    + (f" {sign}{humanize.percent(high)}" if high else ""),
                    humanize.number(point.fps_per_device),
                    humanize.duration(point.step_s)
                    if is_logged
                    else humanize.percent(point.fps_spread),
                    humanize.UNKNOWN if point.speedup is None else f"{point.speedup:.2f}x",
                    humanize.percent(point.linearity, 1) + _bounds(point.linearity_interval),
                ]
            )
        if point.failure:
            state = "a launch failed" if point.fps else "failed"
            rows.append(
                [*start, Text(f"{state}: {point.failure.kind}{failed_on(point.failure)}", "red")]
            )
    headers = ["Devices", "Batch/\ndevice", "Global\nbatch", "FPS, all\ndevices", "FPS per\ndevice"]
    screen.line()
    screen.table(
        [*headers, "Step" if is_logged else "Step\nspread", "Speed-\nup", "Linearity"], rows
    )


def _show_arithmetic(screen: Screen, report: Report, measured: list[Point]) -> None:
    first, last = report.points[0], measured[-1]
    launches = min(point.launches for point in measured)
    screen.line()
    if last.log is None:
        fewest, most = (pick(p.steps or 0 for p in measured) for pick in (min, max))
        steps = humanize.count(most, "step") if fewest == most else f"{fewest} to {most} steps"
        screen.say(
            f"FPS is samples per second, from {humanize.count(launches, 'launch', 'launches')} of "
            f"{steps} per size{', with 95% intervals' if launches > 1 else ''}. The global batch "
            f"{BATCH_MODES[report.scaling]}."
        )
    else:
        text = f"FPS is {last.log.unit or 'samples per second'}"
        text += f", from {launches} launches per size, with 95% intervals." if launches > 1 else "."
        if len(measured) > 1 and all(point.global_batch for point in measured):
            text += f" The global batch {BATCH_MODES[report.scaling]}."
        screen.say(text * any(point.fps for point in measured))
    if last.linearity is not None and last is not first:
        ratio = f"{last.devices}" if first.devices == 1 else f"{last.devices}/{first.devices}"
        formula = f"{humanize.number(last.fps)} / ({humanize.number(first.fps)} x {ratio})"
        if not (first.fps and last.fps):
            formula = f"{humanize.duration(first.step_s)} / {humanize.duration(last.step_s)} a step"
        screen.say(
            f"Linearity at {last.devices} = {formula} = {humanize.percent(last.linearity, 1)}"
        )


def _show_steps(screen: Screen, report: Report, measured: list[Point]) -> None:
    # About ten minutes' worth at the smallest size, as a round number.
    samples = 10 ** max(1, round(math.log10(600 * (measured[0].fps or 1))))
    amount = next(
        f"{samples // scale}{suffix}"
        for scale, suffix in ((10**9, "G"), (10**6, "M"), (1000, "k"), (1, ""))
        if samples >= scale
    )
    rows: list[list[Cell]] = []
    for point in measured:
        assert point.phases_s and point.step_s and point.fps
        rows.append(
            [
                str(point.devices),
                humanize.duration(point.step_s),
                charts.phase_bar(point.phases_s, max(10, screen.width - 58)),
                humanize.percent((point.phases_s["data"] or 0) / point.step_s),
                humanize.percent(None if point.gpu_util_pct is None else point.gpu_util_pct / 100),
                humanize.size(point.peak_memory_bytes),
                humanize.duration(samples / point.fps),
            ]
        )
    headers = [
        "Devices",
        "Step",
        "Where the step goes",
        "Data\nwait",
        "GPU\nutil",
        "Memory/\ndevice",
    ]
    screen.line()
    screen.table([*headers, f"{amount} samples\ntake"], rows, left=[2])
    screen.say(charts.PHASE_KEY, style="dim")
    shares = [
        f"{humanize.percent(p.validation_s / p.step_s)} at {p.devices}"
        for p in measured
        if p.validation_s and p.step_s
    ]
    if shares:
        screen.say(f"Validation takes {humanize.series(shares)}; its samples are not counted.")


def _show_losses(screen: Screen, report: Report, points: list[Point]) -> None:
    for point in points:
        assert point.lost and point.lost_intervals and point.linearity is not None
        found = {f.id: f for f in report.findings if f.devices == point.devices}
        names = dict(_CAUSES)
        if (late := found.get("straggler")) and (late.rank, late.node) != (None, None):
            who = f"node {late.node}" if late.rank is None else f"rank {late.rank}"
            names["straggler"] = f"waiting for {who}:"
        ranked = sorted(point.lost.items(), key=lambda cause: -cause[1])
        causes = [f"{names.get(c, c)} {humanize.points(s)}" for c, s in ranked if round(s * 100)]
        lost = 1 - point.linearity
        summary = (
            f"Of {humanize.count(round(100 * lost), 'point')} lost"
            if lost > 0.005
            else "No points lost"
        )
        screen.line()
        screen.say(
            f"{point.devices} devices: {humanize.percent(point.linearity)}"
            f"{_bounds(point.linearity_interval)}. {summary}"
            f"{': ' + ', '.join(causes) if causes else ''}.",
            style="bold",
        )
        if "reader-bound" in found and point.fps_without:
            step = found["reader-bound"].action.partition(". ")[0].rstrip(".")
            fixed = humanize.number(point.fps_without["reader"])
            screen.say(f"With the reader fixed: about {fixed} samples/s. {step}.")
        _show_ladder(screen, point)


def _show_ladder(screen: Screen, point: Point) -> None:
    assert point.fps and point.fps_without and point.lost and point.lost_intervals
    top_fps = max(point.fps, *point.fps_without.values())
    width = screen.width - 52

    def row(label: str, fps: float, lost: str) -> list[str]:
        return [
            f"  {label}",
            lost,
            humanize.number(fps),
            charts.bar(fps / top_fps, width, screen.unicode),
        ]

    rows = [row("as measured", point.fps, "")]
    for cause, fps in point.fps_without.items():
        lost = humanize.points(point.lost[cause]) + _bounds(point.lost_intervals[cause])
        rows.append(row(_REMOVED[cause], fps, lost))
    screen.table(["", "Points", "FPS", ""], rows, left=[0, 3])
    if point.reader_ceiling_fps:
        screen.say(f"The reader alone gives {humanize.number(point.reader_ceiling_fps)} FPS.", 2)
