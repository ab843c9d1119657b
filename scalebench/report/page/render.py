"""Draws a document as one page. Text is escaped, and its control characters are spelt out."""

import re

import jinja2
from markupsafe import Markup

from scalebench.report.document import Document
from scalebench.report.page import plots
from scalebench.report.page.palette import PHASE_COLOURS, pen
from scalebench.report.screen import plain
from scalebench.text import humanize

_CODE = re.compile(r"`([^`\n]{1,36})`|(?<![\w-])(--[a-z][a-z-]{,28}(?: [a-z]{,2}\d{1,7}\b)?)")
_FLAG = re.compile(r"(?<= )(--?[a-z][a-z-]{,28})")


def _with_code(text: str) -> Markup:
    """Advice sets its flags and quoted commands in code type."""
    parts = _CODE.split(plain(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 3 else part
        for index, part in enumerate(parts)
        if part
    )


def _with_whole_flags(command: str) -> Markup:
    """A browser would break the line after a flag's hyphens."""
    parts = enumerate(_FLAG.split(plain(command)))
    return Markup().join(Markup("<b>{}</b>").format(p) if i % 2 else p for i, p in parts)


def _shown(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def to_page(document: Document) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scalebench.report.page"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"phase_colours": PHASE_COLOURS, "pen": pen}
    environment.filters |= {
        "duration": humanize.duration,
        "kind": lambda block: type(block).__name__,
        "svg": plots.svg,
        "width": lambda share: f"{100 * share:.2f}%",
        "with_code": _with_code,
        "with_whole_flags": _with_whole_flags,
    }
    return environment.get_template("page.html").render(document=document)
