"""What a report is made of. `content` words a result as a document, and each format draws it.

All text is plain, and is escaped by the format. A format leaves out the pictures that it cannot
draw: `Picture` blocks are the page's, and `Sketch` cells are the terminal's.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Literal, TypeVar

from scalebench.results import Interval
from scalebench.text import humanize

T = TypeVar("T")
Tone = Literal["plain", "quiet", "strong", "good", "unsure", "bad"]


class Block:
    """A part of a section."""


class Picture(Block):
    """It needs a page, so the figures that matter in it must stand in a table or a text too."""


@dataclass
class Text(Block):
    text: str
    tone: Tone = "plain"


@dataclass
class Badge(Block):
    label: str
    tone: Tone
    text: str = ""


@dataclass
class Code(Block):
    """To be copied, so it is never wrapped."""

    text: str
    language: str = "sh"


@dataclass
class Bullets(Block):
    items: Sequence[str]


@dataclass
class Pairs(Block):
    items: Sequence[tuple[str, Text]]


@dataclass
class Card(Block):
    """A finding or a failure. `output` and `stack` are a job's own lines."""

    title: str
    text: str
    action: str
    tone: Tone = "plain"
    output: str = ""
    stack: Sequence[str] = ()
    footnote: str = ""


@dataclass
class Sketch:
    """A cell that is drawn in characters, in the width that the other columns leave."""

    kind: Literal["bar", "phases", "sparkline"]
    values: Sequence[float]
    """A share of the width; seconds for each of `PHASES`; or rates, in the order of time."""


@dataclass
class Cell:
    text: str
    aside: str = ""
    """An interval or a remark, shown more quietly."""
    short_aside: str = ""
    """The same, for where columns are narrow."""
    sketch: Sketch | None = None


@dataclass
class Table(Block):
    headers: list[str]
    rows: list[list[Cell]]
    """The last cell of a short row reports a failure, and runs on over the columns left."""
    prose: Collection[str] = ()
    """The headers of the columns that hold words, not figures."""
    keys: int = 1
    """How many columns name a row. They are repeated if the table has to be split."""

    def with_columns(self, columns: Sequence[int]) -> "Table":
        rows = [[row[i] for i in columns if i < len(row)] for row in self.rows]
        return Table([self.headers[i] for i in columns], rows, self.prose, self.keys)

    def has_sketch(self, column: int) -> bool:
        return any(row[column].sketch for row in self.rows if column < len(row))

    def without_sketches(self) -> "Table":
        return self.with_columns([i for i in range(len(self.headers)) if not self.has_sketch(i)])


@dataclass
class Line:
    series: int
    """Its place in the legend, which sets its colour and marker."""
    xs: Sequence[float]
    ys: Sequence[float]
    """NaN breaks the line."""
    intervals: Sequence[Interval | None] = ()
    epoch_starts: Sequence[float] = ()
    emulated: Collection[float] = ()
    """Those of `xs` that are sizes which were only emulated."""


@dataclass
class Chart:
    kind: Literal["rates", "shares", "steps", "readings", "ranks", "scores"]
    title: str
    caption: str
    x_label: str
    lines: Sequence[Line]
    guide: Sequence[float] = ()
    """The ideal at each x of the first line of rates, or one level: a gate's limit, or a target."""
    guide_label: str = ""
    from_zero: bool = True
    logarithmic: bool = False


@dataclass
class Charts(Picture):
    charts: Sequence[Chart]
    hint: str = ""
    legend: Sequence[str] = ()


@dataclass
class PhaseBars(Picture):
    rows: Sequence[tuple[str, Mapping[str, float | None]]]
    hint: str = ""


@dataclass
class Fall:
    """One bar of a waterfall, between two levels."""

    label: str
    kind: Literal["ideal", "loss", "gain", "unresolved", "measured"]
    start: float
    end: float
    value: Cell


@dataclass
class Waterfalls(Picture):
    items: Sequence[tuple[str, Sequence[Fall]]]
    hint: str


@dataclass
class Highlights(Picture):
    """The chief figures as tiles, and the top finding under the words that link to the rest."""

    figures: Sequence[tuple[str, Cell]]
    finding: Card | None


@dataclass
class Fold(Block):
    """Blocks under a subheading, which the page can close."""

    title: str
    blocks: Sequence[Block]
    is_open: bool = False


@dataclass
class Section:
    id: str
    title: str
    blocks: Sequence[Block]


@dataclass
class Verdict:
    headline: str = ""
    details: str = ""
    blocks: Sequence[Block] = ()
    tone: Tone = "plain"


@dataclass
class Document:
    """Every format draws the verdict, then the failures and sections, and last the next step."""

    title: str
    sections: Sequence[Section]
    verdict: Verdict = field(default_factory=Verdict)
    failures: Section | None = None
    kind: str = ""
    footer: str = ""
    next_step: InitVar[Sequence[Block]] = ()

    def __post_init__(self, next_step: Sequence[Block]) -> None:
        sections = [*self.sections, Section("next-step", "Next step", next_step)]
        self.sections = [each for each in sections if each.blocks]
        if self.failures and not self.failures.blocks:
            self.failures = None


def present(*blocks: Block | None) -> list[Block]:
    return [block for block in blocks if block]


def table(
    items: Sequence[T],
    columns: Mapping[str, Callable[[T], object]],
    prose: Collection[str] = (),
    always: Collection[str] = (),
) -> Table:
    """A row for each item. A column with nothing known in it is left out, unless in `always`."""
    kept = {}
    for header, read in columns.items():
        cells = [as_cell(read(item)) for item in items]
        if header in always or any(c.sketch or c.text not in (humanize.UNKNOWN, "") for c in cells):
            kept[header] = cells
    return Table(list(kept), [list(row) for row in zip(*kept.values(), strict=True)], prose)


def as_cell(value: object) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, Sketch):
        return Cell("", sketch=value)
    if value is None:
        return Cell(humanize.UNKNOWN)
    return Cell(f"{value:,}" if isinstance(value, int) else str(value))
