"""What `watch` records. Its watchers and their job's processes each write a folder of their own."""

from msgspec import Struct

from scalebench.records.base import Record
from scalebench.records.layouts import Seen
from scalebench.records.nodes import NodeRecord
from scalebench.records.ranks import Asked, Card, Hardware, RankRecord
from scalebench.records.run import Machine
from scalebench.records.work import NamedFile

HANG_S = 300.0
"""The least time without a step that counts as a hang, unless --stall-timeout is given."""


def hang_limit_s(given_s: float | None, step_s: float) -> float:
    return given_s or max(HANG_S, 10 * step_s)


def shell_code(code: int) -> int:
    """An exit code that is negative for a signal, as a shell gives it."""
    return code if code >= 0 else 128 - code


class Process(Struct, frozen=True, kw_only=True):
    """process.json: a process of the job, which has made its first step."""

    rank: int
    devices: int
    node: int
    """As torchrun numbers them; 0 under other launchers."""
    pid: int
    threads: int
    card: Card | None
    machine: Machine
    hardware: Hardware
    began_s: float
    """When the process was started."""
    joined_s: float
    """When its first step ended."""
    unix_offset_s: float
    """Added to a time of its host's clock, this gives the Unix time."""


class Shown(Record, tag="shown", frozen=True):
    """A rank's evidence of the job's layout. All ranks take it after the same steps."""

    step: int
    seen: Seen


class Stuck(Record, tag="stuck", frozen=True, kw_only=True):
    """A rank has long made no step and no evaluation. It says so once, until it goes on."""

    steps: int
    stack: tuple[str, ...]
    """Innermost first."""
    asked: Asked


class Began(Record, tag="began", frozen=True, kw_only=True):
    """A watcher is about to start the command."""

    host: str
    at_s: float
    files: tuple[NamedFile, ...]


class Hung(Record, tag="hung", frozen=True, kw_only=True):
    """No rank had got any further for `quiet_s`."""

    quiet_s: float
    steps: int
    process: str
    """The folder of the lowest rank."""


class Alerted(Record, tag="alerted", frozen=True, kw_only=True):
    """A finding that was raised while the job ran."""

    id: str
    steps: int
    message: str


class Exited(Record, tag="exited", frozen=True, kw_only=True):
    at_s: float
    code: int
    """The command's. Negative for a signal."""
    was_interrupted: bool = False
    """Whether SIGINT, SIGTERM or SIGHUP had reached the watcher."""


ProcessRecord = RankRecord | Shown | Stuck
WatcherRecord = NodeRecord | Began | Hung | Alerted | Exited
