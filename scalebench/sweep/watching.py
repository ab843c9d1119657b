"""Runs a user's real job under a watcher. No fault of the watcher's keeps the job from running."""

import json
import os
import platform
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scalebench.errors import ScalebenchError, UsageError, explained
from scalebench.launch import digests
from scalebench.launch.hooked import lent_packages, with_site_hook
from scalebench.launch.nodes.place import in_step
from scalebench.launch.passthrough import run_through
from scalebench.probes import machine
from scalebench.progress import Notice, Opened, Progress
from scalebench.records.watching import Began, Exited, shell_code
from scalebench.settings import launchers, masking, placeholders
from scalebench.settings.checks import checked_request
from scalebench.settings.request import Request
from scalebench.store.watched import Watcher, join_run
from scalebench.store.writing import RUNS, RunWriter, new_header
from scalebench.sweep.monitor import Monitor
from scalebench.sweep.script_jobs import hooked_job

_WATCH = "SCALEBENCH_WATCH"


def watch_request(line: Sequence[str] | None, settings: Mapping[str, Any]) -> Request:
    words = tuple(map(os.fspath, line)) if line and not isinstance(line, str) else ()
    command = launchers.split_variables(words)[1]
    if not command:
        remedy = "For example: scalebench watch -- torchrun --nproc_per_node=8 train.py"
        raise UsageError("Write the line that you train with after --, or as a list.", remedy)
    job = hooked_job(words, command)
    masking.remember(words, {})
    return checked_request("watch", job, settings)


def _command(request: Request) -> tuple[list[str], dict[str, str]]:
    variables, words = launchers.split_variables(request.job.words)
    environ = {**os.environ, **variables}
    if not shutil.which(words[0], path=environ.get("PATH")):
        if words[0].endswith(".py") and os.path.isfile(words[0]):
            words.insert(0, sys.executable)
        elif beside_us := shutil.which(words[0], path=os.path.dirname(sys.executable)):
            words[0] = beside_us
        else:
            raise placeholders.not_a_program(words[0])
    return words, environ


def _join(request: Request, out: Path | None) -> Watcher:
    name = Path(request.job.target).stem
    if out is None and in_step():
        # The tasks of one srun must come to the same name.
        step = os.environ.get("SLURM_STEP_ID", "0")
        out = RUNS / f"{name}-slurm-{os.environ.get('SLURM_JOB_ID', '0')}.{step}"
    elif out is None:
        with closing(RunWriter(None, name)) as writer:
            out = writer.folder
    header = new_header("watch", request, machine=machine.describe())
    header = replace(header, masked_digests=digests.of_masked_values(request))
    return join_run(out, header, "SLURM_RESTART_COUNT" in os.environ)


def watch_job(
    request: Request, out: Path | None, progress: Progress, stdout: int | None
) -> tuple[Watcher | None, int]:
    """The watcher, unless none could record; and the job's exit code, as a shell gives it."""
    words, environ = _command(request)
    watcher = monitor = None
    try:
        watcher = _join(request, out)
        monitor = Monitor(watcher, request, progress)
        named = digests.since(digests.named_files(request), request)
        monitor.record(Began(host=platform.node(), at_s=time.monotonic(), files=named))
        briefing = {"folder": str(watcher.folder.absolute()), "packages": lent_packages()}
        environ = with_site_hook({**environ, _WATCH: json.dumps(briefing)})
        progress(Opened(watcher.folder.parents[1]))
    except Exception as error:
        # A folder that was named and is not free is a mistake, and nothing has started yet.
        if out and isinstance(error, UsageError):
            raise
        known = explained(error) if isinstance(error, OSError) else error
        cause = known.message if isinstance(known, ScalebenchError) else f"{error!r}."
        with suppress(OSError):
            progress(Notice(f"{cause} The job runs unwatched."))
        watcher = monitor = None
    try:
        code, was_interrupted = run_through(
            words, environ, stdout, monitor.start if monitor else None
        )
    except OSError as error:
        raise UsageError(
            f"Cannot start {words[0]}: {error.strerror}.", "Check the command."
        ) from error
    if monitor:
        exited = Exited(at_s=time.monotonic(), code=code, was_interrupted=was_interrupted)
        with closing(monitor):
            monitor.record(exited)
            monitor.stop()
    return watcher, shell_code(code)
