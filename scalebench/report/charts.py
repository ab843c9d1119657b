"""Small charts of characters. They read without colour, and in plain ASCII."""

import itertools
from collections.abc import Mapping, Sequence

from rich.text import Text

# Capitals mark the phases in which a device waits.
PHASE_MARKS = {
    "data": ("D", "yellow"),
    "transfer": ("T", "bright_yellow"),
    "forward": ("f", "cyan"),
    "backward": ("b", "blue"),
    "sync": ("S", "magenta"),
    "optimizer": ("o", "green"),
    "other": (".", "white"),
}
PHASE_KEY = "  ".join(f"{mark} {phase}" for phase, (mark, _) in PHASE_MARKS.items())


def phase_bar(phases_s: Mapping[str, float | None], width: int) -> Text:
    seconds = [each or 0.0 for each in phases_s.values()]
    total_s = sum(seconds)
    # Rounding the boundaries, not the lengths, keeps every bar at its full width.
    ends = [round(width * done_s / total_s) for done_s in itertools.accumulate(seconds)]
    bar = Text()
    for phase, start, end in zip(phases_s, [0, *ends], ends, strict=False):
        mark, colour = PHASE_MARKS[phase]
        bar.append(mark * (end - start), colour)
    return bar


def bar(share: float, width: int, unicode: bool) -> str:
    return ("\u2588" if unicode else "#") * round(width * min(max(share, 0.0), 1.0))


def sparkline(rates: Sequence[float], width: int, unicode: bool) -> str:
    """From zero, so that noise does not look like change."""
    levels = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588" if unicode else "_.-:=+*#"
    columns = min(width, len(rates))
    bounds = [len(rates) * column // columns for column in range(columns + 1)]
    # Rates over equal amounts of work combine by their harmonic mean.
    shown = [(b - a) / sum(1 / rate for rate in rates[a:b]) for a, b in itertools.pairwise(bounds)]
    return "".join(levels[round(rate / max(shown) * (len(levels) - 1))] for rate in shown)
