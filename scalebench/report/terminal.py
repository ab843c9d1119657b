"""Draws a document in the terminal, within its width. It reads without colour, and in ASCII."""

import itertools
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text as Styled

from scalebench.records import PHASES
from scalebench.report import document as doc
from scalebench.report.screen import Screen, plain

_STYLES = {"quiet": "dim", "strong": "bold", "good": "green", "unsure": "yellow", "bad": "red"}
_STACK_FRAMES = 8
_NARROWEST_SKETCH = 10
# Capitals mark the phases in which a device waits.
_PHASE_MARKS = {
    "data": ("D", "yellow"),
    "transfer": ("T", "bright_yellow"),
    "forward": ("f", "cyan"),
    "backward": ("b", "blue"),
    "sync": ("S", "magenta"),
    "optimizer": ("o", "green"),
    "other": (".", "white"),
}


def draw(screen: Screen, document: doc.Document) -> None:
    screen.say(document.title, style="bold")
    sections = list(document.sections)
    if sections and sections[0].id == "job":
        # What ran continues the title.
        draw_blocks(screen, sections.pop(0).blocks)
    verdict = document.verdict
    if verdict.headline or verdict.blocks:
        if document.title:
            screen.line()
        screen.say(verdict.headline, style="bold")
        screen.say(verdict.details)
        draw_blocks(screen, verdict.blocks)
    for section in filter(None, [document.failures, *sections]):
        blocks = [block for block in section.blocks if not isinstance(block, doc.Picture)]
        if blocks:
            screen.heading(section.title)
        draw_blocks(screen, blocks)
    if document.footer:
        screen.line()
        screen.line(document.footer)


def draw_blocks(screen: Screen, blocks: Sequence[doc.Block]) -> None:
    for index, block in enumerate(blocks):
        if index and (isinstance(block, doc.Fold) or isinstance(blocks[index - 1], doc.Table)):
            screen.line()
        match block:
            case doc.Text(text, tone):
                screen.say(text, style=_STYLES.get(tone, ""))
            case doc.Badge(label, tone, text):
                screen.say(f"{label}. {text}", style=f"bold {_STYLES[tone]}")
            case doc.Code(text):
                screen.line(f"  {text}")
            case doc.Bullets(items):
                for item in items:
                    screen.say(f"- {item}", hang=2)
            case doc.Pairs(items):
                width = min(max(len(name) for name, _ in items), screen.width // 3)
                for name, value in items:
                    style = _STYLES.get(value.tone, "")
                    screen.say(f"{name:<{width}}  {value.text}", hang=width + 2, style=style)
            case doc.Fold(title, inner):
                screen.say(title, style="bold")
                draw_blocks(screen, [each for each in inner if not isinstance(each, doc.Picture)])
            case doc.Card():
                _draw_card(screen, block)
            case doc.Table():
                _draw_table(screen, block)


def _draw_card(screen: Screen, card: doc.Card) -> None:
    screen.say(card.title, hang=3, style=_STYLES.get(card.tone, ""))
    screen.say(card.output, 3)
    for frame in card.stack[:_STACK_FRAMES]:
        screen.line(f"     {frame}", "dim")
    screen.say(card.text, 3)
    screen.say(card.action, 3, style="green")
    if card.footnote:
        screen.line(f"   {card.footnote}")


def _text(screen: Screen, cell: doc.Cell) -> str:
    aside = cell.short_aside or (f"({cell.aside})" if cell.aside else "")
    return screen.spelt(plain(f"{cell.text} {aside}".strip()))


def _two_lines(header: str, width: int) -> tuple[str, str]:
    """Broken only if it is wider than its cells, and then as evenly as its words allow."""
    words = header.split()
    if len(header) <= width:
        return "", header
    splits = [(" ".join(words[:n]), " ".join(words[n:])) for n in range(len(words))]
    return min(splits, key=lambda lines: max(map(len, lines)))


def _draw_table(screen: Screen, table: doc.Table) -> None:
    """No cell is cut or folded: columns that do not fit go into a second table."""
    count = len(table.headers)
    texts = [[_text(screen, cell) for cell in row] for row in table.rows]
    if set(table.headers) <= set(table.prose):
        # Words have no bound on their width, so they are wrapped as sentences.
        for name, *values in texts:
            pairs = map(" ".join, zip(table.headers[1:], values, strict=True))
            screen.say(f"{name}: {'; '.join(pairs)}", 2, 2)
        return
    headers, widths = [], []
    for column, header in enumerate(table.headers):
        cells = [row[column] for row in texts if len(row) == count or column < len(row) - 1]
        width = max(map(cell_len, cells), default=0)
        if table.has_sketch(column):
            width = max(_NARROWEST_SKETCH, len(header))
        headers.append(_two_lines(screen.spelt(plain(header)), width))
        widths.append(max(width, *map(cell_len, headers[-1])))
    fitting = sum(end - 1 <= screen.width for end in itertools.accumulate(w + 1 for w in widths))
    if table.keys < fitting < count:
        _draw_table(screen, table.with_columns(range(fitting)))
        screen.line()
        rest = doc.Table(
            table.headers, [r for r in table.rows if len(r) == count], table.prose, table.keys
        )
        _draw_table(screen, rest.with_columns([*range(table.keys), *range(fitting, count)]))
        return
    gap = "  " if sum(widths) + 2 * (count - 1) <= screen.width else " "
    sketched = [column for column in range(count) if table.has_sketch(column)]
    for column in sketched:
        widths[column] += max(0, screen.width - sum(widths) - len(gap) * (count - 1))
    lines = [
        [Styled(part, "bold") for part in line] for line in zip(*headers, strict=True) if any(line)
    ]
    for row, shown in zip(table.rows, texts, strict=True):
        lines.append([Styled(text) for text in shown])
        for column, cell in enumerate(row):
            if cell.sketch:
                room = widths[column] - max(len(other[column]) + 1 for other in texts)
                lines[-1][column] = _sketch(cell.sketch, room, screen.unicode) + f" {shown[column]}"
    for line in lines:
        if len(line) < count:
            line[-1].stylize("red")
        for column, part in enumerate(line if len(line) == count else line[:-1]):
            is_left = column in sketched or table.headers[column] in table.prose
            part.align("left" if is_left else "right", widths[column])
        joined = Styled(gap).join(line)
        joined.rstrip()
        screen.line(joined)
    if any(cell.sketch and cell.sketch.kind == "phases" for cell in table.rows[0]):
        screen.say("  ".join(f"{mark} {p}" for p, (mark, _) in _PHASE_MARKS.items()), style="dim")


def _sketch(sketch: doc.Sketch, width: int, unicode: bool) -> Styled:
    values = sketch.values
    if sketch.kind == "bar":
        return Styled(("\u2588" if unicode else "#") * round(width * min(max(values[0], 0), 1)))
    if sketch.kind == "phases":
        # Rounding the boundaries, not the lengths, keeps every bar at its full width.
        ends = [round(width * done_s / sum(values)) for done_s in itertools.accumulate(values)]
        bar = Styled()
        for phase, start, end in zip(PHASES, [0, *ends], ends, strict=False):
            mark, colour = _PHASE_MARKS[phase]
            bar.append(mark * (end - start), colour)
        return bar
    levels = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588" if unicode else "_.-:=+*#"
    columns = min(width, len(values))
    bounds = [len(values) * column // columns for column in range(columns + 1)]
    # Rates over equal amounts of work combine by their harmonic mean.
    rates = [(b - a) / sum(1 / rate for rate in values[a:b]) for a, b in itertools.pairwise(bounds)]
    # Heights start from zero, so that noise does not look like change.
    return Styled("".join(levels[round(rate / max(rates) * (len(levels) - 1))] for rate in rates))
