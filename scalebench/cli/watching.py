"""`scalebench watch`. Its own words go to stderr, where they must not break the job's lines."""

import os
import stat
import textwrap
import time
from contextlib import suppress
from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.options import PATH, WithScript, config_option, out_option, settings_of
from scalebench.cli.output import Interrupted, json_option, print_json

_STDERR = 2
_FIRST_STATUS_S = 5.0
_RAREST_STATUS_S = 600.0
_PATIENCE_S = 2.0
_LONGEST_BAR = 4096
# Scroll if need be, and open a line above the cursor's; then return to where the job was writing.
_ABOVE_CURSOR = "\x1bD\x1b7\x1b[A\x1b[L\r{}\x1b8"


def _unfinished_line() -> bytes:
    """The end of the line that the job is writing, if stderr is a file."""
    if not stat.S_ISREG((status := os.fstat(_STDERR)).st_mode):
        return b""
    with suppress(OSError), open(f"/proc/self/fd/{_STDERR}", "rb") as file:
        file.seek(max(0, status.st_size - _LONGEST_BAR))
        return file.read().rpartition(b"\n")[2]
    return b""


def _awaits_its_end() -> bool:
    """A progress bar may not end for hours, and draws itself anew if it is broken off."""
    line = _unfinished_line()
    return bool(line) and b"\r" not in line


class Margin:
    """Writes whole lines beside the job's output, each with one call."""

    def __init__(self) -> None:
        self._began_s, self._status_due_s = time.monotonic(), 0.0

    def __call__(self, event: object) -> None:
        from scalebench.progress import Notice, Tick

        now_s = time.monotonic()
        with suppress(OSError):
            if isinstance(event, Notice):
                # A job that hangs never ends its line.
                while _awaits_its_end() and time.monotonic() < now_s + _PATIENCE_S:
                    time.sleep(0.01)
                self.say(event.text)
            elif isinstance(event, Tick) and now_s >= self._status_due_s and not _awaits_its_end():
                self.say(event.activity)
                rest_s = max(_FIRST_STATUS_S, (now_s - self._began_s) / 20)
                self._status_due_s = now_s + min(_RAREST_STATUS_S, rest_s)

    def say(self, words: str) -> None:
        from scalebench.report.screen import plain

        line = f"scalebench: {plain(words)}"
        if os.isatty(_STDERR) and os.environ.get("TERM", "dumb") != "dumb":
            width = (os.get_terminal_size(_STDERR).columns or 80) - 1
            text = "".join(map(_ABOVE_CURSOR.format, textwrap.wrap(line, width)))
        else:
            text = f"\n{line}\n" if _unfinished_line() else f"{line}\n"
        os.write(_STDERR, text.encode(errors="backslashreplace"))


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench watch -- torchrun --nproc_per_node=8 train.py --epochs 90
  scalebench watch --tensorboard logs -- bash train.sh
  srun scalebench watch -- python train.py
""",
)
@click.argument("target", required=False, metavar="-- COMMAND...")
@settings_of("watch")
@out_option
@config_option
@click.option("--tensorboard", type=PATH, metavar="DIR", help="Write curves while the job runs.")
@json_option
def watch(**_: Any) -> int:
    """Run your real job unchanged, and say how it goes and where its time went.

    The job's input, output, signals and exit code pass through. The report goes to stderr; with
    --json it goes to stdout, and the job's own output to stderr.
    """
    from scalebench import api
    from scalebench.cli.exports import with_live_tensorboard

    settings, margin = given_values(), Margin()
    as_json, line = bool(settings.pop("as_json")), settings.pop("target")
    stdout = _STDERR if as_json else None
    report = with_live_tensorboard(
        settings.pop("tensorboard"),
        lambda progress: api.watch(line, progress=progress, stdout=stdout, **settings),
    )(margin)
    # Nothing that goes wrong in showing the report may change the job's exit code.
    try:
        _show(report, as_json)
    except (Exception, Interrupted, SystemExit) as error:  # noqa: BLE001
        with suppress(OSError):
            margin.say(f"The run is saved in {report.folder}, but showing it ended with {error!r}.")
        # Or Python would fail at exit over what it still cannot write.
        for stream in (1, _STDERR):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    return report.watch.exit_code  # type: ignore[attr-defined]


def _show(report: Any, as_json: bool) -> None:
    from scalebench.cli.exports import leave_page
    from scalebench.launch.nodes.place import in_step
    from scalebench.report import terminal
    from scalebench.report.content import document_of
    from scalebench.report.screen import Screen

    if in_step() and os.environ.get("SLURM_PROCID", "0") != "0":
        # srun gathers the output of all its tasks, and one report is enough.
        return
    if as_json:
        print_json(report.to_dict())
    else:
        screen = Screen(stderr=True)
        screen.line()
        terminal.draw(screen, document_of(report))
    leave_page(report, as_json=True)
