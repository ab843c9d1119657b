"""Walking, moving and removing what a job wrote, whatever modes it gave its folders."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def files(folder: str | Path) -> Iterator[tuple[str, os.stat_result]]:
    """Files and links. It removes whiteouts, sockets and FIFOs, which only the job could use."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, stat.S_IRWXU)
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from files(entry.path)
        elif entry.is_symlink() or entry.is_file():
            yield entry.path, entry.stat(follow_symlinks=False)
        else:
            os.unlink(entry.path)


def move(source: str | Path, target: Path) -> None:
    """Never onto or through a link, which the job may have pointed at the user's files."""
    if not os.path.lexists(target) and os.path.realpath(target.parent) == str(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def remove(folder: Path) -> None:
    with suppress(OSError):
        # Walking it makes its folders writable.
        for _ in [] if folder.is_symlink() else files(folder):
            pass
    shutil.rmtree(folder, ignore_errors=True)


def prune(folder: Path) -> None:
    """Removes bytecode and empty folders, this one included."""
    for path, _, _ in os.walk(folder, topdown=False):
        if os.path.basename(path) == "__pycache__":
            shutil.rmtree(path)
        with suppress(OSError):
            os.rmdir(path)


def beneath(folder: Path, path: str) -> Path:
    """Where an absolute path lies in a folder that mirrors the whole tree."""
    return folder / path.lstrip("/")
