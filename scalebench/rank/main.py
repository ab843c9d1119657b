"""A rank from start to end: join the group, do the task, and record how it went."""

import gc
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from scalebench.launch.messages import Launch
from scalebench.rank import checks, discover, links, reader, training
from scalebench.rank.faults import describe_fault
from scalebench.rank.own_modules import OwnModules
from scalebench.rank.repeatable import make_repeatable
from scalebench.rank.runtime import JoinedRank, Rank
from scalebench.rank.script import start
from scalebench.rank.script.measuring import ScriptDriver
from scalebench.rank.script.reading import ReaderSearch
from scalebench.rank.verify import workload as verify_workload
from scalebench.rank.verify.follower import Follower
from scalebench.rank.verify.script import Verifier
from scalebench.records import EXIT_CANNOT_RECORD, Finished
from scalebench.settings.plan import Task
from scalebench.store.files import WriteError
from scalebench.store.steps import RankAppender

TASKS: dict[Task, Callable[[JoinedRank], Finished]] = {
    "probe": discover.probe,
    "describe": checks.describe,
    "fit": checks.fit,
    "smoke": checks.smoke,
    "models": checks.list_models,
    "train": training.train,
    "reference": training.train,
    "check": training.train,
    "reader": reader.search,
    "verify": verify_workload.on_many,
    "comm": links.exchange,
    "alone": verify_workload.on_one,
}
SCRIPT_TASKS: dict[Task, Callable[[Rank], start.Watcher]] = {
    "train": ScriptDriver,
    "reference": ScriptDriver,
    "check": ScriptDriver,
    "reader": ReaderSearch,
    "verify": Verifier,
    "alone": Follower,
}

# The imports make a full garbage collection due. Doing it before the fork spares every rank one.
gc.collect()


def main(launch: Launch, index: int) -> int:
    try:
        out = RankAppender(Path(launch.folder), index)
        try:
            if launch.trial.task == "check":
                make_repeatable(index, launch, out)
            rank: Rank
            if launch.request.job.kind == "script" and launch.trial.task in SCRIPT_TASKS:
                rank = Rank(launch, index, out)
                modules = OwnModules(launch, index, out)
                finished = start.run_script(rank, SCRIPT_TASKS[launch.trial.task](rank))
            else:
                rank = JoinedRank(launch, index, out)
                modules = OwnModules(launch, index, out)
                finished = TASKS[launch.trial.task](rank)
            rank.group.leave()
            modules.record_writes()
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
