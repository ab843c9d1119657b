"""Errors that are shown to the user as a cause and a remedy, never as a traceback."""

import difflib
from collections.abc import Iterable


class ScalebenchError(Exception):
    """Something went wrong once measuring had begun."""

    exit_code = 1

    # The remedy is optional because a DataLoader rebuilds a worker's error from its text alone.
    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".strip()


class UsageError(ScalebenchError):
    """Bad usage or input; nothing was measured."""

    exit_code = 2


class BrokenInstall(UsageError):
    """torch cannot be loaded here."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question naming the nearest known word, with a trailing space, or '' if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {nearest[0]}? " if nearest else ""
