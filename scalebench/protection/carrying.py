"""Tells the downloads and caches that later launches may reuse from what training left.

To the file system the two look alike, so this goes by when a file was written and by its name,
and for a model's weights by whether the job went on to load them.
In doubt a file is not carried: making it again costs time, while resuming from it changes the job.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

# What is downloaded may itself be a checkpoint.
_DOWNLOAD = re.compile(r"download|pretrained|(?:models|datasets)--")
_DATA = re.compile(r"data|token|vocab|process|prepared|feature")
_SETTINGS = re.compile(r"(?:args|config|cfg|opts?|options|params|settings)\.(?:json|ya?ml|txt)$")
_RESULT = re.compile(
    r"checkpoint|ckpt|tfevents|(?<![a-z])(?:steps?|epochs?|iter|latest|last|best|resume|optimizer"
    r"|logs?|wandb|metrics|history|results?|pid|bak|backup|old|prev|previous)(?![a-z])"
)
# A zip archive, a pickle or safetensors, which all name their tensors near the beginning.
_WEIGHTS = re.compile(
    rb"(?:PK\x03\x04|\x80[\x02-\x05]|.{8}\{\x22).*"
    rb"(?:\w\.weight|_metadata[qr\x94]|_parameters[qr\x94]|param_groups|exp_avg)",
    re.DOTALL,
)
# torch's file store, by which ranks meet: the length of its first key, and that key.
_FILE_STORE = b"\x09\0\0\0refcount/"
_BEGINNING_BYTES = 1 << 13


@dataclass(frozen=True)
class Written:
    path: str
    """Where the job put it."""
    file: str
    """Where it is."""
    stamp: tuple[int, int]
    """Its size and its time, which show whether a later launch changes it."""
    new_part: str | None
    """The outermost part of that path that the user's tree lacks; None if it has the whole."""
    is_early: bool
    """Whether it was complete before the first step, and is not that launch's own state."""
    is_a_librarys: bool
    """It is bytecode, or lies in a library's own cache."""


def new_part(path: str, known: dict[str, str | None]) -> str | None:
    """`known` spares looking at a folder once for each of its files."""
    if path not in known:
        parent = os.path.dirname(path)
        outer = new_part(parent, known) if parent != path else None
        known[path] = outer or (None if os.path.lexists(path) else path)
    return known[path]


def is_launch_state(new_names: str, file: str, found: os.stat_result, step_ns: float) -> bool:
    """Whether an early file holds the ranks' addresses, or weights that they did not start from.

    Downloaded weights are loaded before that step, which the time of access shows. Where the file
    system keeps no such time, they are downloaded again.
    """
    if _DOWNLOAD.search(new_names.lower()) or not stat.S_ISREG(found.st_mode):
        return False
    was_loaded = found.st_mtime_ns < found.st_atime_ns < step_ns
    with suppress(OSError), open(file, "rb") as content:
        beginning = content.read(_BEGINNING_BYTES)
        holds_weights = file.endswith(".distcp") or _WEIGHTS.match(beginning)
        return bool(beginning.startswith(_FILE_STORE) or (holds_weights and not was_loaded))
    return False


def reusable(written: Collection[Written]) -> set[str]:
    late = [file for file in written if not (file.is_early or file.is_a_librarys)]
    output_folders = {file.new_part for file in late}
    # So is a new folder that holds nothing but the job's settings.
    filled = {f.new_part for f in written if not _SETTINGS.search(os.path.basename(f.path))}
    output_folders |= {file.new_part for file in written} - filled
    series = {_unnumbered(file.path) for file in late}

    def is_reusable(file: Written) -> bool:
        if not (file.is_early and file.new_part):
            return False
        if file.is_a_librarys:
            return True
        if _unnumbered(file.path) in series:
            return False
        # The folder that it was put in says something too, as checkpoints/0.pt does.
        names = file.path.split("/")[file.new_part.count("/") - 1 :]
        new_names, is_in_output = "/".join(names[1:]).lower(), file.new_part in output_folders
        if _DOWNLOAD.search(new_names) and not is_in_output:
            return True
        # The innermost name that says either decides.
        for name in map(str.lower, reversed(names)):
            if "cache" in name and name != ".cache":
                return True
            if _RESULT.search(name):
                return False
        return bool(_DATA.search(new_names)) or not is_in_output

    return {file.path for file in written if is_reusable(file)}


def _unnumbered(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def blamed(parts: Iterable[str], output: str) -> set[str]:
    """Of the carried files and folders, those that a failed launch's last words name; or all."""
    parts = set(parts)
    # The last error first, since a job may print any name along the way.
    lines = output.splitlines()[::-1]
    for line in [*(line for line in lines if "Error" in line), *lines]:
        words = set(re.findall(r"[\w.+@-]*\w", line))
        if named := {part for part in parts if os.path.basename(part) in words}:
            return named
    return parts
