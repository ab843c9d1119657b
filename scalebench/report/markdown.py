"""Draws a document as GitHub-flavoured Markdown. Every text passes through `escaped`."""

import re
from collections.abc import Iterable, Iterator

from tabulate import tabulate

from scalebench.report import document as doc
from scalebench.report.screen import plain

_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~&$]
    | (?<![^\W_])_ | _(?![^\W_])    # inside a word it is only a letter
    | ^[-+=\#] | \#$                # a list, a rule or a heading
    | :(?=//) | (?<=www)\.          # a bare address would become a link
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub finds mentions and issue numbers after it has undone escapes; a word joiner stops that.
_REFERENCE = re.compile(r"([@#])(?=\w)")
_OWN_COMMAND = re.compile(r"\\`(scalebench [a-z]+)\\`")


def escaped(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", " ".join(plain(text).split()))
    return _REFERENCE.sub(r"\1&NoBreak;", _NUMBERED.sub(r"\1\\\2", text))


def _advice(text: str) -> str:
    """The commands that it quotes stay code."""
    return _OWN_COMMAND.sub(r"`\1`", escaped(text))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{plain(text)}\n{fence}"


def _table(table: doc.Table) -> str:
    def shown(cell: doc.Cell, is_prose: bool) -> str:
        text = cell.text + (f" ({cell.aside})" if cell.aside else "")
        # A cell starts no list, so a negative figure keeps its bare sign.
        return escaped(text) if is_prose else escaped(text).replace("\\-", "-", 1)

    prose = [header in table.prose for header in table.headers]
    rows = [row + [doc.Cell("") for _ in prose[len(row) :]] for row in table.rows]
    return tabulate(
        [list(map(shown, row, prose)) for row in rows],
        list(map(escaped, table.headers)),
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["left" if is_prose else "right" for is_prose in prose],
    )


def _led(lead: str, text: str = "") -> str:
    return f"**{escaped(lead)}** {escaped(text)}".strip() if lead else escaped(text)


def _paragraphs(blocks: Iterable[doc.Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case doc.Text(text):
                yield escaped(text)
            case doc.Badge(label, _, text):
                yield _led(f"{label}.", text)
            case doc.Code(text, language):
                yield _fenced(text, language)
            case doc.Bullets(items):
                yield "\n".join(f"- {escaped(item)}" for item in items)
            case doc.Pairs(items):
                lines = [f"{name}: {value.text}" if name else value.text for name, value in items]
                yield from _paragraphs([doc.Bullets(lines)])
            case doc.Fold(title, inner):
                yield _led(title)
                yield from _paragraphs(inner)
            case doc.Card():
                yield _led(block.title)
                if block.output:
                    yield _fenced("\n".join([block.output, *block.stack]))
                yield f"{escaped(block.text)} {_advice(block.action)}".strip()
            case doc.Table():
                yield _table(block.without_sketches())


def to_markdown(document: doc.Document) -> str:
    verdict = document.verdict
    parts = [f"## {escaped(document.title)}", _led(verdict.headline, verdict.details)]
    parts += _paragraphs(verdict.blocks)
    for section in filter(None, [document.failures, *document.sections]):
        paragraphs = list(_paragraphs(section.blocks))
        if paragraphs and section.title:
            parts.append(f"### {escaped(section.title)}")
        parts += paragraphs
    return "\n\n".join(filter(None, parts)) + "\n"
