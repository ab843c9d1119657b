"""Okabe and Ito's colours for colour-blind readers. Shapes and hatching repeat what they say."""

from typing import NamedTuple

INK, QUIET, GRID = "#1c2430", "#596475", "#e3e7ed"
BLUE, SKY, GREEN = "#0072b2", "#56b4e9", "#009e73"
ORANGE, VERMILION, PURPLE, YELLOW = "#e69f00", "#d55e00", "#cc79a7", "#f0e442"

PHASE_COLOURS = {
    "data": ORANGE,
    "transfer": YELLOW,
    "forward": SKY,
    "backward": BLUE,
    "sync": PURPLE,
    "optimizer": GREEN,
    "other": "#c3c9d2",
}

# Seven colours and six shapes, so that no pair comes twice in 42 lines.
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, INK, SKY, VERMILION)
_SHAPES = (
    *(("o", "\u25cf"), ("s", "\u25a0"), ("^", "\u25b2")),
    *(("D", "\u25c6"), ("v", "\u25bc"), ("*", "\u2605")),
)


class Pen(NamedTuple):
    colour: str
    marker: str
    glyph: str
    """The marker as a character, for a legend in HTML."""


def pen(index: int) -> Pen:
    return Pen(_COLOURS[index % len(_COLOURS)], *_SHAPES[index % len(_SHAPES)])
