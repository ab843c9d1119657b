"""What describes a log's format. formats.py is the table of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from scalebench.records import Meaning

NUMBER = r"[-+]?(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?"
_COUNTS = ("epoch", "step", "of", "batch_size", "global_batch", "devices", "samples", "first_step")
_SHAPES = {
    **dict.fromkeys((*_COUNTS, "sequence_length"), r"\d{1,15}"),
    **dict.fromkeys(("global_batch", "global_tokens"), r"\d{1,15}(?:,\d{3}){0,4}"),
    "elapsed_s": r"\d{1,9}(?::\d\d){0,2}(?:\.\d{1,9})?",
    "tokens_per_s": r"\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,9})?",
}

Figures = dict[str, float]
Assembler = Callable[[str], Figures | None]
"""Is given each line in turn, and returns the fields of a Printed once it has them all."""


def _pattern(template: str) -> re.Pattern[str]:
    """In a template, <name> is a number for that field, and a space is any run of blanks."""

    def group(match: re.Match[str]) -> str:
        return f"(?P<{match[1]}>{_SHAPES.get(match[1], NUMBER)})"

    spaced = template.replace(" ", r"\s{0,40}")
    return re.compile(re.sub(r"(?<!\?P)<(\w+)>", group, spaced), re.M)


@dataclass(frozen=True)
class Format:
    name: str
    took: str
    meaning: Meaning
    hint: str
    """Plain text in every step line, which spares most lines the patterns."""
    line: re.Pattern[str]
    fields: tuple[re.Pattern[str], ...] = ()
    """Each is sought on its own, since versions differ in their order."""
    facts: tuple[re.Pattern[str], ...] = ()
    """Printed before a run's first step; groups are named as the fields of Source.

    Those that start with plain text are sought many times faster.
    """
    evaluation: tuple[str, ...] = ()
    """Marks an evaluation or a save, whose time the next step line includes."""
    is_fallback: bool = False
    """It is often printed beside a better format, so it counts only where there is none."""
    assembler: Callable[[], Assembler] | None = None
    """Takes the place of the patterns, where one figure is spread over several lines."""


def entry(
    name: str,
    took: str,
    meaning: Meaning,
    hint: str,
    line: str = "",
    *fields: str,
    facts: tuple[str, ...] = (),
    evaluation: tuple[str, ...] = (),
    is_fallback: bool = False,
    assembler: Callable[[], Assembler] | None = None,
) -> Format:
    compiled = _pattern(line), tuple(map(_pattern, fields)), tuple(map(_pattern, facts))
    return Format(name, took, meaning, hint, *compiled, evaluation, is_fallback, assembler)
