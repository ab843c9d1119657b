"""Walking, moving and removing what a job wrote, whatever modes it gave its folders."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Files and links. Whiteouts, sockets and FIFOs are of no use once the job has ended."""
    _open_up(folder)
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from files(Path(entry.path))
        elif entry.is_symlink() or entry.is_file():
            yield Path(entry.path), entry.stat(follow_symlinks=False)


def _open_up(folder: Path) -> None:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(stat.S_IRWXU)


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def remove(folder: Path) -> None:
    with suppress(OSError):
        for _ in files(folder):
            pass
    shutil.rmtree(folder, ignore_errors=True)


def beneath(folder: Path, path: str) -> Path:
    """Where an absolute path lies in a folder that mirrors the whole tree."""
    return folder / path.lstrip("/")
