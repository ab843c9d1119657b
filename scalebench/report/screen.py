"""Writes lines to the terminal. Whatever passes through them stays plain text."""

import re
import sys
import textwrap

from rich.console import Console
from rich.text import Text

# Control characters could move the cursor, and direction marks could reorder a line.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 120


def plain(text: str) -> str:
    return _UNSAFE.sub(lambda match: repr(match.group())[1:-1], text)


class Screen:
    def __init__(self, stderr: bool = False, console: Console | None = None) -> None:
        stream = sys.stderr if stderr else sys.stdout
        if console is None and hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
        self.console = console or Console(stderr=stderr, highlight=False)
        self.width = max(40, min(self.console.width, _WIDEST))
        self.unicode = self.console.encoding.startswith("utf")

    def spelt(self, text: str) -> str:
        """Signs as a terminal shows them. The letter x is what people type for times."""
        text = text.replace("\u00d7", "x")
        return text if self.unicode else text.replace("\u00b1", "+-").replace("\u00b0", "")

    def line(self, text: str | Text = "", style: str = "") -> None:
        """Never wrapped, so that a path or a command can be copied whole."""
        shown = Text(plain(text), style) if isinstance(text, str) else text
        self.console.print(shown, soft_wrap=True)

    def say(self, text: str, indent: int = 0, hang: int = 0, style: str = "") -> None:
        wrapper = textwrap.TextWrapper(
            self.width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for paragraph in self.spelt(plain(text)).splitlines():
            self.line(wrapper.fill(paragraph), style)

    def heading(self, text: str) -> None:
        self.line()
        self.say(text, style="bold")
