"""The files that commands write beside what they print, each named to the user."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from scalebench.api import exports
from scalebench.api.live_tensorboard import LiveBoard
from scalebench.cli.output import Interrupted
from scalebench.errors import ScalebenchError
from scalebench.progress import Event, Notice, Opened, Progress
from scalebench.report.screen import Screen
from scalebench.report.tensorboard import require_tensorboard
from scalebench.results import Report, Result, Saved
from scalebench.store import layout
from scalebench.store.watched_reading import open_run


def leave_page(saved: Result, as_json: bool) -> None:
    """Writes a sweep's page into its folder. Call it once the report has been shown."""
    if not isinstance(saved, Report):
        return
    path = Path(saved.folder) / layout.PAGE
    try:
        exports.to_html(saved, path)
    # The run has been shown, and no fault in drawing may change its exit code or its JSON.
    except (Exception, Interrupted) as error:  # noqa: BLE001
        cause = "Interrupted." if isinstance(error, Interrupted) else f"{error!r}."
        cause = error.message if isinstance(error, ScalebenchError) else cause
        screen = Screen(stderr=True)
        screen.say(f"Warning: the run is saved, but not its page. {cause}", hang=2, style="yellow")
        screen.line(f"  To try again: scalebench report {shlex.quote(saved.folder)} --html FILE")
    else:
        Screen(stderr=as_json).line(f"The report as a page: {path}")


def with_live_tensorboard(
    log_dir: Path | None, command: Callable[[Progress], Saved]
) -> Callable[[Progress], Saved]:
    """The command, feeding TensorBoard while it runs. What that needs is checked at once."""
    if log_dir is None:
        return command
    live = LiveBoard(log_dir)

    def followed(progress: Progress) -> Saved:
        def tell(event: Event) -> None:
            progress(event)
            if isinstance(event, Opened):
                live.follow(event.folder)
                progress(Notice(f"To watch: tensorboard --logdir {shlex.quote(str(log_dir))}"))

        try:
            return command(tell)
        finally:
            live.close()
            if live.problem:
                progress(Notice(live.problem))

    return followed


def write_files(
    saved: Saved, html: Path | None, log_dir: Path | None, trace: Path | None, all_windows: bool
) -> None:
    if html and not (trace or log_dir):
        exports.to_html(saved, html)
        Screen(stderr=True).line(f"Wrote {html}")
        return
    wanted = "a trace" if trace else "TensorBoard curves"
    report = exports.sweep_only(saved, wanted)
    if log_dir:
        require_tensorboard()
    run, screen = open_run(Path(report.folder)), Screen(stderr=True)
    if trace:
        if not exports.write_trace(run, trace, all_windows):
            screen.say("There are too many steps to show their phases; --csv has those.")
        screen.line(f"Wrote {trace}; open it in Perfetto.")
    if html:
        exports.write_page(report, run, html)
        screen.line(f"Wrote {html}")
    if log_dir:
        screen.line(f"Wrote {exports.write_tensorboard(report, run, log_dir)}; to see it:")
        screen.line(f"  tensorboard --logdir {shlex.quote(str(log_dir))}")


def print_text(text: str) -> None:
    """As it is: a Screen would wrap it. What the terminal cannot encode is spelt out."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
