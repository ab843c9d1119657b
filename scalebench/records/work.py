"""What shows which work a launch did, beside its `Fingerprint`."""

from typing import Literal

from msgspec import Struct

from scalebench.records.base import Record

INPUT_STEPS = 16
"""How many of a launch's first steps record their inputs."""
KEYED = "keyed-"
"""Begins the digest of something that holds a secret: keyed-<which key>-<its HMAC>."""


class Inputs(Record, tag="inputs", frozen=True):
    """The tensors of one early batch. Several batches show which dimensions vary by themselves."""

    tensors: tuple[str, ...]


class Summed(Record, tag="summed", frozen=True):
    """Numbers that stand for a batch, DDP's buffers or a scaled loss, under fixed seeds."""

    of: Literal["batch", "buffers", "loss"]
    values: tuple[float, ...]


class Module(Struct, frozen=True):
    """One of the user's own Python files, as it was when it was loaded."""

    name: str
    path: str
    digest: str


class Loaded(Record, tag="loaded", frozen=True):
    modules: tuple[Module, ...] = ()
    written: tuple[str, ...] = ()
    """Named files that changed as the rank sees them, which includes its protected writes."""


class NamedFile(Struct, frozen=True):
    """A small file that the command line or --set names, as seen from outside the job."""

    name: str
    path: str
    digest: str
    digest_after: str | None
    """None if it was gone when the launch ended."""
    was_saved: bool
    """During the launch, whether or not its content changed."""


class Files(Struct, frozen=True):
    """files.json"""

    number: int
    """The launch's place among all of its run, in the order of time."""
    named: tuple[NamedFile, ...]
    generated: tuple[str, ...] = ()
    """The names of modules that the job wrote before it loaded them."""


def same_content(first: str | None, second: str | None) -> bool | None:
    """By two digests. None if one is missing, or if they were made with different keys."""
    if first is None or second is None:
        return None
    is_keyed = first.startswith(KEYED) and second.startswith(KEYED)
    if is_keyed and first.rpartition("-")[0] != second.rpartition("-")[0]:
        return None
    return first == second
