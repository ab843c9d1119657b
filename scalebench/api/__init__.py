"""One function per command. Each returns data, and never prints or exits."""

from scalebench.api.measuring import comm, doctor, models, reader, run, verify
from scalebench.api.saved import compare, import_files, load, predict
from scalebench.importing.arguments import PathLike
from scalebench.launch.agent import Agent

__all__ = [
    "Agent",
    "PathLike",
    "comm",
    "compare",
    "doctor",
    "import_files",
    "load",
    "models",
    "predict",
    "reader",
    "run",
    "verify",
]
