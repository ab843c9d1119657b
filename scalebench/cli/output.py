"""What commands print: one JSON object or a drawing on stdout, and everything else on stderr."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from scalebench.results import Result

_STATUS_CODES = {"partial": 1, "failed": 1, "fault": 3, "inconclusive": 4}
_GATE_CODES = {"fail": 3, "regression": 3, "inconclusive": 4}
_MOST_RANKS = 32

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
    from scalebench.settings.masking import masked_text

    message, remedy = masked_text(message), masked_text(remedy)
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


def show(result: Result, as_json: bool, sparklines: bool = False, ranks: bool = False) -> int:
    """Prints any command's result. Returns the exit code that it has earned."""
    from scalebench.report import terminal
    from scalebench.report.content import document_of
    from scalebench.report.screen import Screen

    if as_json:
        print_json(result.to_dict())
    else:
        most_ranks = _MOST_RANKS if ranks else 0
        terminal.draw(Screen(), document_of(result, sparklines=sparklines, most_ranks=most_ranks))
    return exit_code(result)


def exit_code(result: Result) -> int:
    return _STATUS_CODES.get(getattr(result, "status", "ok")) or gate_code(result)


def gate_code(result: Result) -> int:
    """A sweep's verdict is in its gate, and a comparison holds its own."""
    judged = getattr(result, "gate", result)
    return _GATE_CODES.get(getattr(judged, "verdict", ""), 0)
