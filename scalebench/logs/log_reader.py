"""Reads one training log, from a file or from a running command, a block of lines at a time."""

import calendar
import functools
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.logs import summaries
from scalebench.logs.formats import ALIASES, EXAMPLE_PATTERN, FORMATS, Format, users_format
from scalebench.logs.text import TextFile
from scalebench.records import Printed, Source
from scalebench.settings.declarations import Scope
from scalebench.text import humanize

MAX_STEP_LINES = 500_000
_LONGEST_STEP_LINE = 16_384
# Settings are printed before training starts.
_HEAD_CHARACTERS = 2 << 20
_STAMP = re.compile(r"(?:(\d{4})[-/])?(\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_MOST_BATCHES = 8
_TEXT_FACTS = ("model", "card")
KNOWN = humanize.series(
    [*dict.fromkeys(f.name.partition(",")[0] for f in FORMATS), *summaries.NAMES]
)
WRITE_A_PATTERN = f"For another, name the figures in a step line: {EXAMPLE_PATTERN}"


@functools.lru_cache(maxsize=4)
def _day_s(year: str | None, month: str, day: str) -> int | None:
    try:
        return calendar.timegm((int(year or 2000), int(month), int(day), 0, 0, 0))
    except ValueError:
        return None


def _timestamp(line: str) -> float | None:
    match = _STAMP.search(line, 0, 200)
    if match is None or (day_s := _day_s(*match.groups()[:3])) is None:
        return None
    return day_s + 3600 * int(match[4]) + 60 * int(match[5]) + float(f"{match[6]}.{match[7] or 0}")


def _figures(matches: list[re.Match[str]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for match in matches:
        for group, text in match.groupdict().items():
            name = ALIASES.get(group, group)
            try:
                # Only a user's pattern can take in a comma.
                value = float(
                    text.rstrip(",").replace(",", "" if _GROUPED.fullmatch(text) else ".")
                )
            except (AttributeError, ValueError):
                continue
            if name.endswith("_ms"):
                name, value = name[:-2] + "s", value / 1000
            # No step takes no time: a format that prints 0 has yet to time one.
            least = 1e-9 if name in ("step_s", "fps", "batch") else -1e15 if name == "loss" else 0
            if least <= value < 1e15:
                found[name] = int(value) if name in ("epoch", "step", "of") else value
    return found


class LogReader:
    """The first step line settles the format, so that no other program's lines can mix in."""

    def __init__(self, name: str, pattern: str | None, fps_is: Scope | None) -> None:
        self.printed: list[Printed] = []
        self.summaries = summaries.Summaries()
        self._name, self._fps_is = name, fps_is
        self._formats = (users_format(pattern),) if pattern else FORMATS
        self._format: Format | None = None
        self._head = ""
        self._facts: dict[str, Any] = {}
        self._batches: set[int] = set()
        self._evaluated = False
        self._notes: list[str] = []

    @property
    def is_full(self) -> bool:
        return len(self.printed) >= MAX_STEP_LINES

    def feed(self, block: str, seen_s: float | None = None) -> None:
        self.summaries.feed(block, bool(self._format))
        if self._format:
            self._note_facts(
                self._format, block if "batch_size" in block or "per_gpu" in block else ""
            )
        elif len(self._head) < _HEAD_CHARACTERS:
            self._head += block
        formats = [f for f in self._formats if any(h in block for h in (f.hint, *f.evaluation))]
        for line in block.split("\n") if formats else ():
            for format_ in (self._format,) if self._format else formats:
                self._read(format_, line, seen_s)

    def _read(self, format_: Format, line: str, seen_s: float | None, cut: bool = False) -> None:
        if format_.evaluation and any(mark in line for mark in format_.evaluation):
            self._evaluated = bool(self.printed)
            return
        if format_.hint not in line or len(line) > _LONGEST_STEP_LINE or self.is_full:
            return
        if not (match := format_.line.search(line)) or self._format not in (None, format_):
            return
        matches = [match, *filter(None, (field.search(line) for field in format_.fields))]
        figures = _figures(matches)
        if not figures.keys() & {"step_s", "fps"}:
            return
        if cut and self.printed and any(m.end(m.lastindex or 0) == len(line) for m in matches):
            self._notes.append(f"Left out the last line of {self._name}: it may be cut off.")
            return
        if self._format is None:
            self._settle(format_)
        extra = {"at_s": _timestamp(line), "seen_s": seen_s, "after_evaluation": self._evaluated}
        self.printed.append(Printed(**figures, **extra))  # type: ignore[arg-type]
        self._evaluated = False

    def _settle(self, format_: Format) -> None:
        self._format, self._formats = format_, (format_,)
        self._note_facts(format_, self._head)
        self._head = ""

    def _note_facts(self, format_: Format, text: str) -> None:
        for match in (m for fact in format_.facts for m in re.finditer(fact.pattern, text, re.M)):
            for name, found in match.groupdict().items():
                if value := found.strip() if name in _TEXT_FACTS else int(found):
                    self._facts.setdefault(name, value)
                    if name == "batch_size" and len(self._batches) < _MOST_BATCHES:
                        self._batches.add(int(value))

    def finish(self, rest: str, seen_s: float | None = None) -> None:
        """`rest` is a last line with no end."""
        # A number that ends such a line may lack its last digits.
        self.summaries.feed(re.sub(r"[\d.]{1,40}$", "", rest), bool(self._format))
        for format_ in self._formats:
            self._read(format_, rest, seen_s, cut=True)
        if self.is_full:
            self._notes.append(f"Only the first {MAX_STEP_LINES:,} step lines were read.")

    def result(self) -> tuple[list[Printed], Source] | None:
        """Step lines come before a report of the whole run, whose method cannot be checked."""
        # A pattern says that the user wants its lines, and nothing else.
        whole = self.summaries.result(self._name) if self._formats[0].hint else None
        if self._format is None:
            return whole and (whole[0], self._with_scope(whole[1]))
        notes, facts = list(self._notes), dict(self._facts)
        if len(self._batches) > 1:
            # As when a job is started again with a smaller one.
            del facts["batch_size"]
            stated = humanize.series(sorted(self._batches))
            notes.append(f"{self._name} states batches of {stated}; none was taken, but -b is.")
        if whole:
            rate, scope = humanize.number(whole[0][-1].fps), whole[1].meaning.scope
            notes.append(f"{self._name} also reports {rate} FPS ({scope}) for its whole run.")
        source = Source(
            files=(self._name,),
            format=self._format.name,
            took=self._format.took,
            meaning=self._format.meaning,
            accuracy=self.summaries.accuracy,
            notes=tuple(notes),
            **facts,
        )
        return self.printed, self._with_scope(source)

    def _with_scope(self, source: Source) -> Source:
        own = source.meaning.scope
        if self._fps_is in (None, own):
            return source
        if own is None:
            meaning = replace(source.meaning, scope=self._fps_is)
            return replace(source, meaning=meaning, scope_is_given=True)
        wrong = "divide" if own == "per-device" else "multiply"
        note = (
            f"--fps-is {self._fps_is} was not applied: this format's figure is {own}, and that "
            f"would {wrong} it by the device count twice."
        )
        return replace(source, notes=(*source.notes, note))


def read_log(path: Path, pattern: str | None, fps_is: Scope | None) -> LogReader:
    reader, file = LogReader(printable(path), pattern, fps_is), TextFile(path)
    for block in file:
        reader.feed(block)
        if reader.is_full:
            break
    reader._notes += file.notes
    reader.finish(file.rest)
    return reader


def printable(path: Path) -> str:
    """A name that is not UTF-8 cannot go into JSON as it is."""
    return str(path).encode(errors="replace").decode()


def unrecognised(name: str, pattern: str | None) -> UsageError:
    if pattern:
        message = f"--pattern finds no line with a speed in {name}."
        return UsageError(message, f"Try it on one line of the log. For example: {EXAMPLE_PATTERN}")
    remedy = f"The known formats are {KNOWN}; nccl-tests; and tables. {WRITE_A_PATTERN}"
    return UsageError(f"{name} holds no training speed in a known format.", remedy)
