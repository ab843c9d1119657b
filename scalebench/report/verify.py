"""`verify`'s checks in the terminal."""

from scalebench.report.common import show_ending, show_failure, show_title
from scalebench.report.screen import Screen
from scalebench.results import Verification

_STYLES = {"pass": "", "fail": "red", "note": "yellow", "unchecked": "dim"}
_INDENT = 19


def show_verification(screen: Screen, result: Verification) -> None:
    show_title(screen, result)
    screen.line()
    for check in result.checks:
        outcome, message = str(check.outcome), check.message
        if outcome == "unchecked":
            outcome, message = "-", f"Could not be checked. {message}"
        screen.say(f"{outcome:<5} {check.name:<12} {message}", 0, _INDENT, _STYLES[check.outcome])
        if check.where:
            screen.say(f"At: {check.where}", _INDENT, 4)
        if check.action:
            screen.say(check.action, _INDENT, style="green")
    if result.failure:
        show_failure(screen, "A launch", result.failure)
    if result.status == "fault":
        screen.heading(f"{result.devices} devices do not train the same model as one.")
    elif result.status == "ok":
        screen.heading(f"No check found a fault on {result.devices} devices.")
    show_ending(screen, result)
