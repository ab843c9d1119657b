"""Reads one training log, from a file or from a running command, a block of lines at a time."""

import calendar
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.logs import summaries
from scalebench.logs.format import Figures, Format
from scalebench.logs.formats import FORMATS
from scalebench.logs.patterns import ALIASES, EXAMPLE_PATTERN, suggestion, users_format
from scalebench.logs.text import TextFile, printable
from scalebench.records import Printed, Source
from scalebench.settings.declarations import Scope
from scalebench.text import humanize

MAX_STEP_LINES = 2_000_000
_LONGEST_STEP_LINE = 16_384
# Settings are printed before training starts.
_HEAD_CHARACTERS = 2 << 20
_STAMP = re.compile(r"(?:(\d{4})[-/])?(\d\d)[-/](\d\d)[ T](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,9}))?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_A_LOSS = re.compile(r"""loss['"]?[:=] ?'?\d""")
_TEXT_FACTS = ("model", "card", "unit")
_RUN_FACTS = frozenset(("devices", "batch_size", "global_batch", "global_tokens", "first_step"))
"""One of these that is stated again, after steps, starts another run."""
_MOST_RUNS = 1000
_NAMES = {"tokens_per_s": "fps", **ALIASES}
_SPEEDS = frozenset(("step_s", "fps", "elapsed_s"))
KNOWN = humanize.series(
    [*dict.fromkeys(f.name.partition(",")[0] for f in FORMATS), *summaries.NAMES, "TensorBoard"]
)
WRITE_A_PATTERN = f"For another, name the figures in a step line: {EXAMPLE_PATTERN}"

Run = tuple[list[Printed], Source]


@functools.lru_cache(maxsize=4)
def _day_s(year: str | None, month: str, day: str) -> int | None:
    try:
        return calendar.timegm((int(year or 2000), int(month), int(day), 0, 0, 0))
    except ValueError:
        return None


def _timestamp(line: str) -> float | None:
    match = _STAMP.search(line, 0, 400)
    if match is None or (day_s := _day_s(*match.groups()[:3])) is None:
        return None
    return day_s + 3600 * int(match[4]) + 60 * int(match[5]) + float(f"{match[6]}.{match[7] or 0}")


def _number(text: str) -> float:
    if ":" in text:
        return functools.reduce(lambda total, part: 60 * total + float(part), text.split(":"), 0.0)
    if "," in text:
        text = text.rstrip(",")
        text = text.replace(",", "" if _GROUPED.fullmatch(text) else ".")
    return float(text)


def _figures(matches: list[re.Match[str]]) -> Figures:
    found: Figures = {}
    for match in matches:
        for group, text in match.groupdict().items():
            name = _NAMES.get(group, group)
            try:
                value = _number(text or "")
            except ValueError:
                continue
            if name.endswith("_ms"):
                name, value = name[:-2] + "s", value / 1000
            found[name] = value
    if (compute_s := found.pop("compute_s", None)) is not None and "data_s" in found:
        found["step_s"] = compute_s + found["data_s"]
    return found


def _plausible(figures: Figures) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in figures.items():
        # No step takes no time: a format that prints 0 has yet to time one.
        least = 1e-9 if name in ("step_s", "fps", "batch") else -1e15 if name == "loss" else 0
        if least <= value < 1e15:
            found[name] = int(value) if name in ("epoch", "step", "of") else value
    return found


def _facts(patterns: Iterable[re.Pattern[str]], text: str) -> list[tuple[int, str, Any]]:
    """Where each stands, its name and its value."""
    return [
        (match.start(), name, found.strip() if name in _TEXT_FACTS else int(found.replace(",", "")))
        for pattern in patterns
        for match in pattern.finditer(text)
        for name, found in match.groupdict().items()
    ]


class _Reading:
    """What a log holds in one format: one run, or several that were appended to it."""

    def __init__(self, format_: Format, splits_runs: bool) -> None:
        self.format = format_
        self.runs: list[tuple[list[Printed], dict[str, Any]]] = [([], {})]
        self.batches: set[int] = set()
        """All that the first run's settings state."""
        self.is_cut = False
        self.count = 0
        self._splits_runs = splits_runs
        self._assembler = format_.assembler and format_.assembler()
        self._run_facts = [fact for fact in format_.facts if _RUN_FACTS & fact.groupindex.keys()]
        self._evaluated = False

    def feed(self, block: str, head: list[str], seen_s: float | None, cut: bool = False) -> None:
        """`head` is the start of the log, up to this block."""
        start = 0
        is_marked = any(mark in block for mark in (self.format.hint, *self.format.evaluation))
        if not (self.count or is_marked):
            return
        for at, name, value in sorted(_facts(self._run_facts, block)):
            at = max(start, block.rfind("\n", start, at))
            self._read(block, start, at, head, seen_s, cut)
            self._restate(name, value)
            start = at
        if is_marked:
            self._read(block, start, len(block), head, seen_s, cut)

    def _restate(self, name: str, value: int) -> None:
        printed, facts = self.runs[-1]
        if not self.count:
            return
        if printed and name in facts and self._splits_runs and len(self.runs) < _MOST_RUNS:
            self.runs.append(([], {**facts, name: value}))
        elif not printed:
            facts[name] = value

    def _read(
        self, block: str, start: int, end: int, head: list[str], seen_s: float | None, cut: bool
    ) -> None:
        hint, marks = self.format.hint, self.format.evaluation
        for line in block[start:end].split("\n"):
            start += len(line) + 1
            if marks and any(mark in line for mark in marks):
                self._evaluated = bool(self.runs[-1][0])
            elif hint in line and len(line) <= _LONGEST_STEP_LINE:
                figures = _plausible(self._figures_in(line, cut) or {})
                if _SPEEDS.isdisjoint(figures):
                    continue
                if not self.count:
                    self._note_facts("".join(head) + block[:start])
                self._add({"at_s": _timestamp(line), "seen_s": seen_s, **figures})

    def _figures_in(self, line: str, cut: bool) -> Figures | None:
        if self._assembler:
            return self._assembler(line)
        if not (match := self.format.line.search(line)):
            return None
        matches = [match, *filter(None, (field.search(line) for field in self.format.fields))]
        if cut and self.count and any(m.end(m.lastindex or 0) == len(line) for m in matches):
            self.is_cut = True
            return None
        return _figures(matches)

    def _add(self, figures: dict[str, Any]) -> None:
        self.count += 1
        if self.count > MAX_STEP_LINES:
            return
        printed, line = self.runs[-1][0], Printed(**figures, after_evaluation=self._evaluated)
        self._evaluated = False
        last = printed[-1] if printed else None
        # DLLogger's JSON gives a step's times in a line of their own, after its rates.
        adds_times = last and line.step_s and not (line.fps or last.step_s)
        if last and adds_times and (last.epoch, last.step) == (line.epoch, line.step):
            printed[-1] = replace(last, step_s=line.step_s, data_s=line.data_s)
        else:
            printed.append(line)

    def _note_facts(self, text: str) -> None:
        facts = self.runs[0][1]
        for _, name, value in _facts(self.format.facts, text):
            if name == "first_step":
                facts[name] = value
            elif value:
                facts.setdefault(name, value)
            if name == "batch_size" and value:
                self.batches.add(value)


class LogReader:
    """The first step line settles the format, so that no other program's lines can mix in.

    Until then every fallback is read too.
    """

    def __init__(
        self, name: str, pattern: str | None, fps_is: Scope | None, is_file: bool = False
    ) -> None:
        self.summaries = summaries.Summaries()
        self.notes: list[str] = []
        self.head: list[str] = []
        self._name, self._fps_is, self._pattern = name, fps_is, pattern
        formats = (users_format(pattern),) if pattern else FORMATS
        self._readings = [_Reading(format_, is_file) for format_ in formats]
        self._is_settled = False
        self._head_characters = 0
        self._shows_loss = False

    @property
    def _reading(self) -> _Reading | None:
        return next((reading for reading in self._readings if reading.count), None)

    @property
    def printed(self) -> list[Printed]:
        return self._reading.runs[0][0] if self._reading else []

    @property
    def is_full(self) -> bool:
        return bool(self._reading and self._reading.count > MAX_STEP_LINES)

    @property
    def is_fallback(self) -> bool:
        return not self._is_settled

    @property
    def shows_training(self) -> bool:
        """A bare progress bar may be any loop's, until a loss has been printed beside it."""
        reading = self._reading
        return bool(reading and (self._shows_loss or not reading.format.meaning.among_bars))

    @property
    def hint(self) -> str:
        """Text in every step line, once the format is settled."""
        return self._readings[0].format.hint if self._is_settled else ""

    def feed(self, block: str, seen_s: float | None = None, cut: bool = False) -> None:
        # A number that ends a line with no end may lack its last digits.
        self.summaries.feed(re.sub(r"[\d.]{1,40}$", "", block) if cut else block, self._is_settled)
        for reading in self._readings:
            reading.feed(block, self.head, seen_s, cut)
        if self._is_settled:
            return
        if found := [r for r in self._readings if r.count and not r.format.is_fallback]:
            self._readings, self._is_settled = [max(found, key=lambda r: r.count)], True
        elif self._head_characters < _HEAD_CHARACTERS:
            self.head.append(block)
            self._head_characters += len(block)
        if self._reading and not self._shows_loss:
            self._shows_loss = bool(_A_LOSS.search(block))

    def finish(self, rest: str, seen_s: float | None = None) -> None:
        """`rest` is a last line with no end."""
        self.feed(rest, seen_s, cut=True)

    def result(self) -> Run | None:
        return next(iter(self.runs()), None)

    def runs(self, resumed_at: int | None = None) -> list[Run]:
        """Step lines come before a report of the whole run, and that before a fallback's lines."""
        # A pattern says that the user wants its lines, and nothing else.
        whole = None if self._pattern else self.summaries.result(self._name, resumed_at)
        reading = self._reading
        if whole and not self._is_settled:
            return [(whole[0], self._with_scope(whole[1]))]
        if reading is None:
            return []
        notes = list(self.notes)
        if reading.is_cut:
            notes.append(f"Left out the last line of {self._name}: it may be cut off.")
        if len(reading.batches) > 1:
            # As when a job is started again with a smaller one.
            reading.runs[0][1].pop("batch_size", None)
            stated = humanize.series(sorted(reading.batches)[:8])
            notes.append(f"{self._name} states batches of {stated}; none was taken, but -b is.")
        if whole:
            rate, scope = humanize.number(whole[0][-1].fps), whole[1].meaning.scope
            notes.append(f"{self._name} also reports {rate} FPS ({scope}) for its whole run.")
        source = Source(
            files=(self._name,),
            format=reading.format.name,
            took=reading.format.took,
            meaning=reading.format.meaning,
            accuracy=self.summaries.accuracy,
            notes=tuple(notes),
        )
        source = self._with_scope(source)
        return [(printed, replace(source, **facts)) for printed, facts in reading.runs if printed]

    def _with_scope(self, source: Source) -> Source:
        own = source.meaning.scope
        if self._fps_is is None or (self._fps_is == own and not source.meaning.scope_varies):
            return source
        if own is None or source.meaning.scope_varies:
            meaning = replace(source.meaning, scope=self._fps_is, scope_varies=False)
            return replace(source, meaning=meaning, scope_is_given=True)
        wrong = "divide" if own == "per-device" else "multiply"
        note = (
            f"--fps-is {self._fps_is} was not applied: this format's figure is {own}, and that "
            f"would {wrong} it by the device count twice."
        )
        return replace(source, notes=(*source.notes, note))


def read_log(path: Path, pattern: str | None, fps_is: Scope | None) -> LogReader:
    reader, file = LogReader(printable(path), pattern, fps_is, is_file=True), TextFile(path)
    is_counted = False
    for block in file:
        reader.feed(block)
        is_full = reader.is_full
        if reader.hint and not is_counted:
            # Counting is many times faster than reading, so a refusal comes at once.
            is_counted, is_full = True, file.holds_more_than(MAX_STEP_LINES, reader.hint)
        if is_full:
            raise UsageError(
                f"{printable(path)} has over {MAX_STEP_LINES:,} lines that look like steps.",
                "Import the part that matters, cut out with head or tail.",
            )
    reader.notes += file.notes
    reader.finish(file.rest)
    return reader


def unrecognised(name: str, pattern: str | None, head: str) -> UsageError:
    guess = suggestion(head)
    if pattern:
        message = f"--pattern finds no line with a speed in {name}."
        remedy = f"Try it on one line of the log. For example: {EXAMPLE_PATTERN}"
        return UsageError(message, guess or remedy)
    remedy = f"The known formats are {KNOWN}; nccl-tests; and tables. {WRITE_A_PATTERN}"
    return UsageError(f"{name} holds no training speed in a known format.", guess or remedy)
