"""`doctor` and `models` in the terminal."""

from scalebench.report.screen import Screen
from scalebench.results import Checkup, Models

_STYLES = {"ok": "", "warning": "yellow", "failed": "red", "skipped": "dim"}
_VERDICTS = {
    "ok": "This machine is fit to measure on.",
    "warning": "This machine can measure, but mind the warnings.",
    "failed": "This machine is not fit to measure on.",
}
_INDENT = 22


def show_checkup(screen: Screen, checkup: Checkup) -> None:
    for check in checkup.checks:
        text = f"{check.status:<8} {check.name:<12} {check.message}"
        screen.say(text, hang=_INDENT, style=_STYLES[check.status])
        if check.fix:
            screen.say(f"Fix: {check.fix}", _INDENT, 5)
    screen.heading(_VERDICTS[checkup.status])


def show_models(screen: Screen, models: Models) -> None:
    rows = (
        [model.name, f"{model.parameters:,}", model.input, str(model.batch_size), model.summary]
        for model in models.models
    )
    screen.table(["Model", "Parameters", "Input", "Batch", ""], rows, left=[0, 2, 4])
    screen.line()
    screen.say("The batch is per device. CPU ranks get a smaller one, and a smaller input.")
