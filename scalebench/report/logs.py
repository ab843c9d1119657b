"""In the terminal: what was taken from logs, and a table's several series."""

from pathlib import Path

from scalebench.report.details import show_known
from scalebench.report.screen import Screen
from scalebench.results import Point, Reports
from scalebench.text import humanize

_MOST_FILES = 3


def show_logs(screen: Screen, points: list[Point]) -> None:
    logs = [(point, point.log) for point in points if point.log]
    columns = {
        "Data wait": [humanize.percent(point.reader_share) for point in points],
        "GPU util": [humanize.percent(p.gpu_util_pct and p.gpu_util_pct / 100) for p in points],
        "Memory/device": [humanize.size(point.peak_memory_bytes) for point in points],
    }
    show_known(screen, points, columns)
    screen.line()
    for format_, took in dict.fromkeys((log.format, log.took) for _, log in logs):
        screen.say(f"Read as {format_}: took {took}.", hang=2)
    if all(log.format == "table" for _, log in logs):
        return
    for point, log in logs:
        names = [Path(file).name for file in log.files]
        if len(names) > _MOST_FILES:
            names[_MOST_FILES - 1 :] = [f"{len(names) - _MOST_FILES + 1} more"]
        text = f"{humanize.count(point.devices, 'device')}, {humanize.series(names)}"
        if point.steps:
            text += (
                f": {humanize.count(point.steps, 'step')} in {humanize.count(log.lines, 'line')}"
            )
            warmup = humanize.count(point.warmup_steps or 0, "step")
            text += (
                f", after {warmup} of warm-up"
                if point.warmup_steps
                else ", none left out as warm-up"
            )
        text += "."
        if log.outside_s:
            text += (
                f" Its timestamps show {humanize.duration(log.outside_s)} more "
                f"({humanize.percent(log.outside_share)} of the time) outside those steps, for "
                "evaluation, saving or restarts; FPS leaves that out."
            )
        if log.accuracy:
            figures = (f"{name} {value:.4g}" for name, value in log.accuracy.items())
            text += f" Accuracy: {', '.join(figures)}."
        screen.say(text, 2, 2)


def show_series(screen: Screen, reports: Reports) -> None:
    rows = []
    for report in reports.runs:
        first, last = report.points[0], report.points[-1]
        rows.append(
            [
                f"{first.devices} to {last.devices}",
                humanize.number(first.fps),
                humanize.number(last.fps),
                humanize.percent(last.linearity, 1),
                Path(report.folder).name + " (!)" * bool(report.findings),
            ]
        )
    headers = ["Devices", "FPS at\nfewest", "FPS at\nmost", "Linearity\nat most", "Series"]
    screen.table(headers, rows, left=[4])
    screen.line()
    for took in dict.fromkeys(p.log.took for r in reports.runs for p in r.points if p.log):
        screen.say(f"Took {took}.")
    if any(report.findings for report in reports.runs):
        screen.say("(!) looks divided or multiplied by the device count twice: see its report.")
    screen.line(f"Saved as {len(rows)} runs, one for each series, in {reports.folder}")
