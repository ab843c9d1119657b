"""Claims a run folder, so that one sweep at a time adds to it and nothing is overwritten."""

import fcntl
import itertools
import os
import re
import shutil
import time
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.records import FORMAT, Attempt, Cut, Header, Machine, Setup
from scalebench.settings.flag import Command
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request, values_of
from scalebench.store import layout
from scalebench.store.files import PENDING, WriteError, write_whole, write_yaml
from scalebench.version import VERSION

RUNS = Path("runs")
_ELSEWHERE = "Choose another folder with --out."


class RunWriter:
    """Holds the folder's lock until it is closed or the process dies."""

    def __init__(self, out: Path | None, label: str) -> None:
        try:
            self._made = [p for p in (out or RUNS, *(out or RUNS).parents) if not p.exists()]
            if out is None:
                out = _new_folder(label)
                self._made.insert(0, out)
            out.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(out, os.O_RDONLY | os.O_DIRECTORY)
        except FileExistsError as error:
            raise UsageError(f"{error.filename} is a file, not a folder.", _ELSEWHERE) from error
        except OSError as error:
            raise UsageError(WriteError.at(out or RUNS, error).message, _ELSEWHERE) from error
        self.folder = out
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.close()
            message = f"Another scalebench is writing to {out}."
            raise UsageError(message, "Wait for it, or choose another --out.") from error
        except OSError:
            pass  # Some network file systems have no locks; run.json still keeps others out.

    @property
    def holds_run(self) -> bool:
        return (self.folder / layout.HEADER).exists()

    def check_is_empty(self, if_a_run: str = _ELSEWHERE) -> None:
        if self.holds_run:
            raise UsageError(f"{self.folder} already holds a run.", if_a_run)
        if any(entry.name != layout.HEADER + PENDING for entry in self.folder.iterdir()):
            raise UsageError(f"{self.folder} is not empty, and holds no run.", _ELSEWHERE)

    def begin(self, header: Header) -> None:
        resume = "Finish it with --resume, or choose another --out."
        self.check_is_empty(resume if header.command in ("run", "tune") else _ELSEWHERE)
        try:
            write_whole(self.folder / layout.HEADER, header)
        except WriteError as error:
            self.abandon()
            raise UsageError(error.message, _ELSEWHERE) from error

    def abandon(self) -> None:
        """Takes back a run in which nothing was measured, and the folders made for it."""
        shutil.rmtree(self.folder / layout.WRITTEN, ignore_errors=True)
        with suppress(OSError):
            for name in (layout.HEADER, layout.HEADER + PENDING):
                (self.folder / name).unlink(missing_ok=True)
            for folder in self._made:
                folder.rmdir()

    def write_setup(self, setup: Setup) -> None:
        write_whole(self.folder / layout.SETUP, replace(setup, plan=setup.plan.masked()))

    def write_cut(self, repeats: int) -> None:
        write_whole(self.folder / layout.CUT, Cut(repeats))

    def write_tuned(self, config: dict[str, object]) -> None:
        write_yaml(self.folder / layout.TUNED, config)

    def close(self) -> None:
        os.close(self._lock)


def new_header(
    command: Command, request: Request, sha256: str | None = None, machine: Machine | None = None
) -> Header:
    request = request.masked()
    return Header(
        format=FORMAT,
        tool_version=VERSION,
        command=command,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        job=request.job,
        request=values_of(request),
        workload_sha256=sha256,
        machine=machine,
    )


def new_attempt(root: Path, trial: Trial, plan: Plan) -> Path:
    """Makes the folder for one more attempt at a trial."""
    emulated = plan.emulates(trial.devices)
    attempts = (
        Attempt(trial, number, plan.batch_size(trial), plan.per_node, emulated=emulated)
        for number in itertools.count()
    )
    attempt = next(a for a in attempts if not (root / layout.trial_name(a)).exists())
    folder = root / layout.trial_name(attempt)
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise WriteError.at(folder, error) from error
    write_whole(folder / layout.ATTEMPT, attempt)
    return folder


def _new_folder(label: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    stem = re.sub(r"[^\w.]+", "-", label)[:40] + time.strftime("-%Y%m%d-%H%M%S")
    folder, number = RUNS / stem, 1
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            number += 1
            folder = RUNS / f"{stem}-{number}"
