"""`watch`, which runs a job and only observes it."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from scalebench.api.boundary import public
from scalebench.api.saved import folder_of, load
from scalebench.errors import ScalebenchError
from scalebench.logs.arguments import PathLike
from scalebench.progress import Progress, ignore
from scalebench.results import Report
from scalebench.sweep.watching import watch_job, watch_request


class NotWatched(ScalebenchError):
    """The job ran, and there is no report of it."""

    def __init__(self, cause: str, exit_code: int) -> None:
        super().__init__(f"The job exited with {exit_code}, and there is no report.", cause)
        self.exit_code = exit_code


@public
def watch(
    command: Sequence[str] | None,
    *,
    out: PathLike | None = None,
    progress: Progress = ignore,
    stdout: int | None = None,
    **settings: Any,
) -> Report:
    """Runs the command, a list of words, to its end. `report.watch.exit_code` is its exit code.

    `stdout` is a file descriptor for the job's output, in place of this process's.
    """
    folder = None if out is None else folder_of(out)
    watcher, code = watch_job(watch_request(command, settings), folder, progress, stdout)
    if watcher is None:
        raise NotWatched("Its folder could not be written.", code)
    try:
        report = load(watcher.folder.parents[1])
    except (Exception, KeyboardInterrupt) as error:
        cause = str(error) if isinstance(error, ScalebenchError) else f"{error!r}."
        raise NotWatched(cause, code) from error
    assert isinstance(report, Report) and report.watch
    # Another node's job may have ended otherwise, and a full disk may hold no record of the end.
    return replace(report, watch=replace(report.watch, state="ended", exit_code=code))
