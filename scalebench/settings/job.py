"""What is measured: the kind of job, and the names that find it."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

JobKind = Literal["built-in", "file", "script", "command", "collectives", "logs"]
"""A built-in model, a workload file, a PyTorch script, any command that is read by its output,
collectives alone, or imported logs and tables."""

WORKLOADS: tuple[JobKind, ...] = ("built-in", "file")
DEFAULT_FUNCTION = "workload"


class Job(Struct, frozen=True, omit_defaults=True):
    kind: JobKind
    target: str
    """A model's name, FILE.py[:function], a script's file or module, or an import's name."""
    words: tuple[str, ...] = ()
    """The command line of a script or a command, with its placeholders."""
    cwd: str | None = None
    """Where a script or a command runs."""
    is_hooked: bool = False
    """Whether a script's line must be run to reach its ranks, as a shell script must."""

    @property
    def is_workload(self) -> bool:
        """Whether scalebench runs the training loop, so that its own flags decide how."""
        return self.kind in WORKLOADS

    @property
    def is_logged(self) -> bool:
        """Whether its figures come from what it printed, and not from its ranks."""
        return self.kind in ("command", "logs")

    @property
    def source(self) -> str | None:
        """The user's file, where there is one."""
        if self.kind == "script" and Path(self.target).is_absolute():
            return self.target
        return file_and_function(self.target)[0] if self.kind == "file" else None

    @property
    def name(self) -> str:
        return Path(self.target).name


def file_and_function(target: str) -> tuple[str, str]:
    """Of FILE.py or FILE.py:function."""
    if target.endswith(".py") or ":" not in target:
        return target, DEFAULT_FUNCTION
    path, _, function = target.rpartition(":")
    return path, function
