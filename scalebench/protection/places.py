"""Where a job is likely to read and write, and what lies there that a protection must allow for.

Safety never depends on this guess: a place that it misses is protected all the same.
"""

import os
import re
import stat
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from scalebench.protection.mounts import SHARED_MEMORY, is_within

_MOST_ENTRIES = 3000
_MOST_PER_FOLDER = 300
_MOST_PATHS_IN_A_FILE = 100
_LARGEST_TEXT = 1 << 18
_ABSOLUTE_PATH = re.compile(r"""(?:^|(?<=[\s"'=]))/[\w.+@-]+(?:/[\w.+@-]+)*""")


def named(cwd: str, words: Iterable[str]) -> list[str]:
    """The working folder, and the paths in the job's words and in the small files among those."""
    parts = [part for word in words for part in {word, word.rpartition("=")[2]}]
    paths = [os.path.join(cwd, part) for part in parts if "\0" not in part]
    for path in list(paths):
        with suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_TEXT:
                text = Path(path).read_text(errors="replace")
                paths += _ABSOLUTE_PATH.findall(text)[:_MOST_PATHS_IN_A_FILE]
    real = dict.fromkeys(map(os.path.realpath, (cwd, *paths)))
    return [path for path in real if not _is_the_kernels(path)]


def _is_the_kernels(path: str) -> bool:
    return is_within(path, "/proc", "/sys", "/dev") and not is_within(path, SHARED_MEMORY)


def _near(paths: Iterable[str], depth: int = 8) -> Iterator[tuple[str, os.stat_result]]:
    """These paths and what is beneath them, nearest first. A data set may be endless."""

    def walk() -> Iterator[tuple[str, os.stat_result]]:
        queue = deque((path, 0) for path in paths)
        while queue:
            path, level = queue.popleft()
            with suppress(OSError):
                found = os.lstat(path)
                yield path, found
                if stat.S_ISDIR(found.st_mode) and level < depth and not _is_the_kernels(path):
                    with os.scandir(path) as entries:
                        queue += [(e.path, level + 1) for e in islice(entries, _MOST_PER_FOLDER)]

    return islice(walk(), _MOST_ENTRIES)


def channels(places: list[str]) -> list[str]:
    """Sockets and FIFOs, by which a job talks to programs outside it."""
    paths: list[str] = []
    with suppress(OSError):
        lines = Path("/proc/net/unix").read_text(errors="surrogateescape").splitlines()
        paths += [path for line in lines if (path := line.split(None, 7)[-1]).startswith("/")]
    # That list lacks FIFOs, and the sockets of other network namespaces.
    for folders in (places, ["/run", "/tmp", tempfile.gettempdir()]):
        for path, found in _near(folders, depth=2):
            if stat.S_ISSOCK(found.st_mode) or stat.S_ISFIFO(found.st_mode):
                paths.append(path)
    return sorted(set(map(os.path.realpath, paths)))


def _is_foreign(found: os.stat_result) -> bool:
    return (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid())


def foreign_file(places: list[str]) -> str | None:
    """One that the user may change, but an unprivileged overlay cannot copy: of another group."""
    for path, found in _near(places):
        if stat.S_ISREG(found.st_mode) and _is_foreign(found) and os.access(path, os.W_OK):
            return path
    return None


def writable_folders(places: list[str]) -> set[str]:
    """Those that an unprivileged overlay needs in its upper layer from the start.

    It cannot copy up a folder of another user or group, which a write anywhere beneath it needs.
    """
    paths = [*places, "/var/tmp", *(value for value in os.environ.values() if value[:1] == "/")]
    for path, found in _near(places):
        if stat.S_ISLNK(found.st_mode) or (stat.S_ISDIR(found.st_mode) and _is_foreign(found)):
            paths.append(path)
    folders = set()
    for path in map(os.path.realpath, paths):
        while not os.path.isdir(path):
            path = os.path.dirname(path)
        if os.access(path, os.W_OK) and not is_within(path, "/proc", "/sys", "/dev"):
            folders.add(path)
    return folders


def file_in_shared_memory(places: list[str]) -> str | None:
    """One that the job names and may change. Landlock has to let it write there."""
    there = [path for path in places if is_within(path, SHARED_MEMORY)]
    # Programs name the folder itself for their own temporary files.
    for path, found in _near(path for path in there if path != SHARED_MEMORY or path == places[0]):
        may_change = any(os.access(each, os.W_OK) for each in (path, os.path.dirname(path)))
        if stat.S_ISREG(found.st_mode) and may_change:
            return path
    return None
