"""A rank from start to end: join the group, do the task, and record how it went."""

import gc
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from scalebench.launch.messages import Launch
from scalebench.rank import checks, discover, links, reader, windows
from scalebench.rank.faults import describe_fault
from scalebench.rank.job import BareJob, Job
from scalebench.rank.script import start
from scalebench.rank.script.director import Director
from scalebench.rank.verify import workload as verify_workload
from scalebench.rank.verify.script import Verifier
from scalebench.records import EXIT_CANNOT_RECORD, Finished
from scalebench.settings.plan import Task
from scalebench.store import layout
from scalebench.store.files import Appender, WriteError

TASKS: dict[Task, Callable[[Job], Finished]] = {
    "probe": discover.probe,
    "describe": checks.describe,
    "fit": checks.fit,
    "smoke": checks.smoke,
    "models": checks.list_models,
    "train": windows.train,
    "reference": windows.train,
    "reader": reader.search,
    "verify": verify_workload.on_many,
    "comm": links.exchange,
    "alone": verify_workload.on_one,
}
SCRIPT_TASKS: dict[Task, Callable[[BareJob], start.Watcher]] = {
    "train": Director,
    "reference": Director,
    "verify": Verifier,
}

# Once here, so that the full collection that the imports have earned is not paid in every rank.
gc.collect()


def main(launch: Launch, rank: int) -> int:
    try:
        out = Appender(layout.rank_records(Path(launch.folder), rank))
        try:
            job: BareJob
            if launch.request.job.kind == "script" and launch.trial.task in SCRIPT_TASKS:
                job = BareJob(launch, rank, out)
                finished = start.run_script(job, SCRIPT_TASKS[launch.trial.task](job))
            else:
                finished = TASKS[launch.trial.task](job := Job(launch, rank, out))
            job.group.leave()
            out.write(finished)
            return 0
        except WriteError:
            raise
        except BaseException as error:  # noqa: BLE001 - the process's boundary; it is recorded
            # torch raises from this signal whenever a loader worker dies, and would do so again.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            out.write(describe_fault(error, time.monotonic()))
            _print_traceback()
    except WriteError:
        return EXIT_CANNOT_RECORD
    # Exiting would make healthy peers fail too, and hide the cause. scalebench ends the launch.
    while True:
        signal.pause()


def _print_traceback() -> None:
    try:
        traceback.print_exc()
    except OSError:
        return  # The log's disk is full; the record has the cause.
