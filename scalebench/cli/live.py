"""Runs a measuring command with progress on stderr, and shows what it saved however it ends."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich.live import Live
from rich.text import Text

from scalebench import api
from scalebench.cli import exports
from scalebench.cli.output import Interrupted, exit_code, print_json, show
from scalebench.errors import ScalebenchError, UsageError
from scalebench.launch.nodes.place import in_step, is_spare_task
from scalebench.progress import Event, FirstRound, Notice, Opened, Progress, Tick
from scalebench.report.content.saved import failure_card
from scalebench.report.content.sweep_sections import sizes_table
from scalebench.report.screen import Screen
from scalebench.report.terminal import draw_blocks
from scalebench.results import Saved
from scalebench.text import humanize

_REDRAW_S = 0.25
_PLAIN_LINE_S = 10.0


class _Display:
    """One line that is redrawn on a terminal; elsewhere, a new line when there is news."""

    def __init__(self) -> None:
        self.screen = Screen(stderr=True)
        self.folder: Path | None = None
        self._shown = ("", 0.0)
        self._live = None
        if self.screen.console.is_interactive:
            self._live = Live(
                console=self.screen.console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )

    def __call__(self, event: Event) -> None:
        match event:
            case Opened(folder):
                self.folder = folder
            case Notice(text):
                self.screen.say(text, style="yellow")
            case FirstRound(report):
                self.screen.heading("After one launch per size; more follow, for the intervals:")
                draw_blocks(self.screen, [sizes_table(report)])
                self.screen.line()
            case Tick():
                self._tick(event)

    def _tick(self, tick: Tick) -> None:
        now_s = time.monotonic()
        activity, shown_s = self._shown
        wait_s = _REDRAW_S if self._live else _PLAIN_LINE_S
        news = tick.activity != activity and (self._live or not tick.is_prelude)
        if not news and now_s - shown_s < wait_s:
            return
        self._shown = tick.activity, now_s
        text = tick.activity
        if tick.fps:
            text += f", {humanize.number(tick.fps)} FPS"
        if tick.left_s is not None:
            minutes, seconds = divmod(round(tick.left_s), 60)
            text += f", about {minutes}:{seconds:02} left"
        if self._live:
            self._live.start()
            self._live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)
        else:
            self.screen.line(text)

    def close(self) -> None:
        if self._live:
            self._live.stop()


def measure(
    command: Callable[[Progress], Saved],
    as_json: bool,
    settings: Mapping[str, Any],
    **views: bool,
) -> int:
    display = _Display()
    if "node_rank" in settings and is_spare_task(settings["node_rank"]):
        display.screen.say("scalebench needs one task on each node, and this one is spare.")
        return 0
    try:
        try:
            saved = command(display)
        finally:
            display.close()
    except (Interrupted, ScalebenchError) as error:
        if display.folder is None or isinstance(error, UsageError):
            raise
        said = f"Error: {error}" if isinstance(error, ScalebenchError) else "Interrupted."
        display.screen.say(f"{said} What was measured is saved.", hang=2, style="red")
        # Drawing a page takes seconds, and whoever interrupts wants an end now.
        finish = show if isinstance(error, Interrupted) else _show_with_page
        finish(api.load(display.folder), as_json, **views)
        return error.exit_code
    if display.folder is None:
        # Another node's run. Its folder is a name from the network, so nothing is written there.
        display.screen.say(f"This node is done. The run is {saved.status}, and node 0 has it.")
        for size in getattr(saved, "points", getattr(saved, "sizes", ())):
            if size.failure:
                card = failure_card(humanize.devices(size.devices), size.failure)
                draw_blocks(display.screen, [card])
        if as_json and not in_step():
            print_json(saved.to_dict())
        return exit_code(saved)
    display.screen.line()
    return _show_with_page(saved, as_json, **views)


def _show_with_page(saved: Saved, as_json: bool, **views: bool) -> int:
    try:
        return show(saved, as_json, **views)
    finally:
        # Also when whoever read stdout has gone.
        exports.leave_page(saved, as_json)
