"""What a measuring command tells its caller while it works."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scalebench.results import Report


@dataclass(frozen=True)
class Opened:
    """The run folder exists, and can be opened from now on."""

    folder: Path


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Tick:
    """What is going on now. FPS is all ranks' together, over the last few steps."""

    activity: str
    fps: float | None = None
    left_s: float | None = None
    is_prelude: bool = False
    """Starting, warming up or waiting: worth a line of its own only if it lasts."""


@dataclass(frozen=True)
class FirstRound:
    """Every size has been measured once, and more launches follow."""

    report: Report


Event = Opened | Notice | Tick | FirstRound
Progress = Callable[[Event], None]


def ignore(event: Event) -> None:
    """For callers that want no progress."""
