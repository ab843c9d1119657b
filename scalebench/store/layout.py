"""The names of the files in a run folder."""

import os
import platform
import re
import time
from pathlib import Path

from scalebench.records import Attempt

HEADER = "run.json"
SETUP = "setup.json"
CUT = "cut.json"
PAGE = "report.html"
TUNED = "tuned.yaml"
TRIALS = "trials"
ATTEMPT = "launch.json"
FILES = "files.json"
LOGGED = "log.jsonl"
OUTPUT = "output.log"
ENDING = "exit-node-0.json"
WRITTEN = "written"
WATCHED = "watched"
PROCESS = "process.json"
UNHOOKED = "unhooked.txt"


def trial_name(attempt: Attempt) -> str:
    trial = attempt.trial
    # The batch size is short, as most variants change just that.
    changes = (f"-{'b' if name == 'batch_size' else name}{value}" for name, value in trial.variant)
    variant = re.sub(r"[^\w.-]", "_", "".join(changes))[:100]
    return f"n{trial.devices}{variant}-r{trial.repeat}-a{attempt.attempt}"


def process_name() -> str:
    """Of a folder in a watched run. No other process on any host comes to the same."""
    host = re.sub(r"[^\w.-]", "_", platform.node())
    return f"{host}-{time.time_ns():x}-{os.getpid()}"


def rank_records(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.jsonl"


def rank_steps(folder: Path, rank: int | str) -> Path:
    return folder / f"rank-{rank}.steps"


def rank_log(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def rank_trace(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.trace.json"


def nccl_log(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.nccl.log"


def telemetry(folder: Path, node: int) -> Path:
    return folder / f"node-{node}.jsonl"
