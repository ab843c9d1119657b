"""What is declared about a setting, beside its type, limits and default."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from scalebench.settings.job import JobKind

Command = Literal["run", "tune", "reader", "verify", "comm", "import", "predict", "doctor", "watch"]
Effect = Literal["work", "speed", "sampling", "waiting"]
"""What a setting alters: what is computed; how fast the same work goes; which steps are measured,
and how they are read; or only how long scalebench waits, which no figure depends on."""
Group = Literal[
    "job", "causes", "emulation", "target", "length", "loader", "step", "gradients", "devices",
    "nodes", "logs", "launch", "output",
]  # fmt: skip
"""The purpose under which --help lists a flag."""
Call = Literal["DataLoader", "DistributedDataParallel"]


class Argument(NamedTuple):
    """A keyword argument of one of PyTorch's classes."""

    call: Call
    keyword: str


@dataclass(frozen=True)
class Flag:
    help: str
    metavar: str | None = None
    _: KW_ONLY
    commands: tuple[Command, ...]
    alters: Effect
    group: Group
    jobs: tuple[JobKind, ...] = get_args(JobKind)
    """The kinds of job that take it. It is refused for any other."""
    help_in: Mapping[Command, str] = field(default_factory=dict)
    """For a command in which it means something else."""
    spellings: tuple[str, ...] = ()
    """In place of the one that follows from its name."""
    parse: Callable[[Any, str], Any] | None = None
    """Takes the value as people type it, and the flag to name in an error."""
    is_repeated: bool = False
    """It is given once for each of its values."""
    excludes: str | None = None
    """A setting that cannot be given with it."""
    ddp_only: bool = False
    each_nodes_own: bool = False
    """The nodes of one run need not agree on it."""
    observed: bool = False
    """Reports show what was chosen or seen, which may not be what was asked for."""
    label: str | None = None
    """How a report says that it is in force; `{}` stands for the value. Default: the flag."""
    in_torch: Argument | str | Mapping[Any, str] | None = None
    """How a script spells it: an argument, code with `{}` for the value, or code for each value."""
    noun: str | None = None
    """What it is called in any framework. Advice can name only a setting that has one."""
