"""The terminal's building blocks. Whatever passes through them stays plain text."""

import re
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

# Control characters could move the cursor, and direction marks could reorder a line.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 120
Cell = str | Text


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

    def line(self, text: Cell = "", style: str = "") -> None:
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
        for paragraph in plain(text).splitlines():
            self.line(wrapper.fill(paragraph), style)

    def heading(self, text: str) -> None:
        self.line()
        self.say(text, style="bold")

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], left: Sequence[int] = ()
    ) -> None:
        """No cell is cut or folded. A header may have two lines; a short row's end runs on."""
        depth = max(header.count("\n") for header in headers) + 1
        stacked = [([""] * depth + header.split("\n"))[-depth:] for header in headers]
        lines = [[Text(part, "bold") for part in line] for line in zip(*stacked, strict=True)]
        lines += [[Text(plain(c)) if isinstance(c, str) else c for c in row] for row in rows]
        widths = [0] * len(headers)
        for line in lines:
            for column, cell in enumerate(line if len(line) == len(headers) else line[:-1]):
                widths[column] = max(widths[column], cell_len(cell.plain))
        gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= self.width else 1
        for line in lines:
            for column, cell in enumerate(line if len(line) == len(headers) else line[:-1]):
                cell.align("left" if column in left else "right", widths[column])
            joined = Text(" " * gap).join(line)
            joined.rstrip()
            self.line(joined)
