"""What commands print: one JSON object or a drawing on stdout, and everything else on stderr."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from scalebench.results import Saved

GATE_CODES = {"pass": 0, "fail": 3, "regression": 3, "inconclusive": 4}

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else, on stdout."
)


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number


def print_json(value: dict[str, object]) -> None:
    click.echo(json.dumps(value, indent=2))


def fail(message: str, remedy: str, exit_code: int, as_json: bool) -> int:
    from scalebench.report.screen import Screen
    from scalebench.results import JSON_FORMAT

    screen = Screen(stderr=True)
    screen.say(f"Error: {message}", hang=2, style="red")
    screen.say(remedy, indent=2)
    if as_json:
        error = {"message": message, "remedy": remedy}
        print_json(
            {
                "format": JSON_FORMAT,
                "status": "failed",
                "points": [],
                "findings": [],
                "error": error,
            }
        )
    return exit_code


def show_saved(saved: Saved, as_json: bool, **views: bool) -> int:
    """Returns the exit code that the run has earned."""
    from scalebench.report.links import show_links
    from scalebench.report.reader import show_reader
    from scalebench.report.screen import Screen
    from scalebench.report.terminal import show_report
    from scalebench.report.verify import show_verification
    from scalebench.results import CommReport, ReaderReport, Report, Verification

    if as_json:
        print_json(saved.to_dict())
    elif isinstance(saved, Report):
        show_report(Screen(), saved, **views)
    elif isinstance(saved, ReaderReport):
        show_reader(Screen(), saved)
    elif isinstance(saved, Verification):
        show_verification(Screen(), saved)
    elif isinstance(saved, CommReport):
        show_links(Screen(), saved)
    return exit_code(saved)


def exit_code(saved: Saved) -> int:
    if saved.status != "ok":
        return 3 if saved.status == "fault" else 1
    return gate_code(saved)


def gate_code(saved: Saved) -> int:
    gate = getattr(saved, "gate", None)
    return GATE_CODES[gate.verdict] if gate else 0
