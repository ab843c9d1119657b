"""A prediction in the terminal. Every estimate is marked as one."""

from pathlib import Path

from scalebench.report.phrases import cause_name
from scalebench.report.screen import Screen
from scalebench.results import Estimate, Prediction
from scalebench.text import humanize

_METHODS = {"model": "by a model of its step", "curve": "by a curve"}


def show_prediction(screen: Screen, prediction: Prediction) -> None:
    title = f"Prediction for {Path(prediction.target).name}, {_METHODS[prediction.method]}"
    screen.say(title, style="bold")
    shown = [*prediction.measured, *(each for each in prediction.points if each.predicted)]
    headers = ["Devices", "Nodes", "", "FPS", "Range", "Linearity", "Limit"]
    rows = [_row(each) for each in sorted(shown, key=lambda each: each.devices)]
    kept = [i for i in range(len(headers)) if any(row[i] for row in rows)]
    screen.line()
    screen.table(
        [headers[i] for i in kept],
        ([row[i] for i in kept] for row in rows),
        left=[kept.index(i) for i in (2, 6) if i in kept],
    )
    screen.line()
    if prediction.first_limit:
        at = humanize.count(prediction.first_limit_devices or 0, "device")
        screen.say(f"The first limit to bind: {cause_name(prediction.first_limit)}, from {at}.")
    least, largest = f"{prediction.min_linearity * 100:g}%", prediction.largest_devices
    size = "none" if largest is None else humanize.count(largest, "device")
    more = ", the most that was tried" * (largest == prediction.searched_devices)
    screen.say(f"The largest size predicted to keep a linearity of {least}: {size}{more}.")
    screen.line()
    for note in prediction.notes:
        screen.say(f"Note: {note}", hang=6)


def _row(estimate: Estimate) -> list[str]:
    bounds = estimate.fps_interval if estimate.predicted else None
    span = f"{humanize.number(bounds[0])} to {humanize.number(bounds[1])}" if bounds else ""
    if estimate.predicted and not bounds and estimate.linearity_interval:
        span = " to ".join(map(humanize.percent, estimate.linearity_interval))
    return [
        f"{estimate.devices:,}",
        str(estimate.nodes or ""),
        "guessed" if estimate.guess else "predicted" if estimate.predicted else "measured",
        humanize.number(estimate.fps) if estimate.fps else "",
        span,
        humanize.percent(estimate.linearity),
        cause_name(estimate.limit or ""),
    ]
