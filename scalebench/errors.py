"""Errors that are shown to the user as a cause and a remedy, never as a traceback."""

import difflib
import errno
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


_PATH_REMEDIES = {
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.EACCES: "Check its rights, and those of the folders above it.",
    errno.EPERM: "Check its rights, and those of the folders above it.",
    errno.EROFS: "Choose a place that can be written to.",
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP), "Check the path."),
}
_LONGEST_PATH = 200


def explained(error: OSError) -> ScalebenchError:
    """For an error of the system that no code nearer to it had better words for."""
    cause = error.strerror or error
    if error.filename is None:
        return ScalebenchError(f"The system reports: {cause}.", "Check its disks and its limits.")
    path = str(error.filename)
    if len(path) > _LONGEST_PATH:
        path = f"{path[: _LONGEST_PATH // 4]}...{path[-_LONGEST_PATH // 8 :]}"
    message = f"Cannot use {path}: {cause}."
    if error.errno in _PATH_REMEDIES:
        return UsageError(message, _PATH_REMEDIES[error.errno])
    return ScalebenchError(message, "Check its disk and the free space there.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question naming the nearest known word, with a trailing space, or '' if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {nearest[0]}? " if nearest else ""
