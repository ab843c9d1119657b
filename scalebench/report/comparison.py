"""A comparison in the terminal. Runs go by a letter, so that any number of them fits."""

from scalebench.report.common import GATE_STYLES
from scalebench.report.phrases import cause_name
from scalebench.report.screen import Cell, Screen
from scalebench.results import Comparison, Entry
from scalebench.text import humanize


def _letter(run: int) -> str:
    return chr(ord("A") + run) if run < 26 else str(run + 1)


def show_comparison(screen: Screen, comparison: Comparison) -> None:
    for run, folder in enumerate(comparison.folders):
        screen.line(f"{_letter(run)}  {folder}{' (the baseline)' * (not run)}")
    _show_differences(screen, comparison)
    speed = ["FPS, all\ndevices", "Ratio to A", "Linearity", "Gate"]
    _show_table(screen, comparison, speed, [[_speed(e) for e in s.runs] for s in comparison.sizes])
    costs = [
        "Memory/\ndevice",
        "Samples\nper joule",
        "Cost per\n1M samples",
        "Loss that\nchanged, points",
    ]
    _show_table(screen, comparison, costs, [[_costs(e) for e in s.runs] for s in comparison.sizes])
    screen.line()
    for note in comparison.notes:
        screen.say(f"Note: {note}", hang=6)
    for sentence in comparison.summary:
        is_gate = comparison.verdict and sentence is comparison.summary[-1]
        screen.say(sentence, style=GATE_STYLES[str(comparison.verdict)] if is_gate else "bold")


def _show_differences(screen: Screen, comparison: Comparison) -> None:
    for changes_work, title in ((True, "The work differs"), (False, "The setup differs")):
        found = [each for each in comparison.differences if each.changes_work == changes_work]
        if found:
            screen.heading(title)
        for each in found:
            values = (f"{_letter(run)} {v or 'not stated'}" for run, v in enumerate(each.values))
            screen.say(f"{each.name}: {'; '.join(values)}", 2, 2)
    if not comparison.differences:
        screen.heading("The runs differ in nothing that they record.")


def _speed(entry: Entry) -> list[str]:
    bounds = entry.ratio_interval
    ratio = "" if entry.ratio is None else f"{entry.ratio:.3f}"
    return [
        humanize.number(entry.fps) if entry.state == "ok" else entry.state,
        ratio + (f" ({bounds[0]:.3f}-{bounds[1]:.3f})" if bounds else ""),
        "" if entry.linearity is None else humanize.percent(entry.linearity, 1),
        entry.verdict or "",
    ]


def _costs(entry: Entry) -> list[str]:
    change = round(100 * (entry.cause_change or 0))
    return [
        humanize.size(entry.peak_memory_bytes) if entry.peak_memory_bytes else "",
        humanize.number(entry.samples_per_joule) if entry.samples_per_joule else "",
        humanize.number(entry.cost_per_million) if entry.cost_per_million else "",
        f"{cause_name(entry.cause_changed)} {change:+}" if entry.cause_changed else "",
    ]


def _show_table(
    screen: Screen, comparison: Comparison, headers: list[str], cells: list[list[list[str]]]
) -> None:
    """Without the columns that no run fills."""
    kept = [i for i in range(len(headers)) if any(row[i] for size in cells for row in size)]
    rows: list[list[Cell]] = [
        ["" if run else str(size.devices), _letter(run), *(row[i] for i in kept)]
        for size, of_size in zip(comparison.sizes, cells, strict=True)
        for run, row in enumerate(of_size)
    ]
    if kept:
        screen.line()
        screen.table(["Devices", "Run", *(headers[i] for i in kept)], rows)
