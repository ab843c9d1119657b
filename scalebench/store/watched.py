"""The folder of a watched run, which many processes on many nodes add to with no lock.

    watched/WATCHER/node-0.jsonl
    watched/WATCHER/PROCESS/process.json, rank-N.jsonl, rank-N.steps

No two have the same name, so folders that were written apart can be copied together.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from scalebench.errors import UsageError
from scalebench.records import Header, Record
from scalebench.records.watching import Exited, Process, WatcherRecord
from scalebench.store import layout
from scalebench.store.files import read_lines, read_whole, write_whole

R = TypeVar("R", bound=Record)
_ELSEWHERE = "Choose another folder with --out."


@dataclass(frozen=True)
class Watcher:
    """One start of `scalebench watch`."""

    folder: Path

    @cached_property
    def records(self) -> list[Record]:
        return read_lines(layout.telemetry(self.folder, 0), WatcherRecord)[0]

    def all(self, kind: type[R]) -> list[R]:
        return [record for record in self.records if isinstance(record, kind)]

    def processes(self, known: Container[Path] = ()) -> dict[Path, Process]:
        paths = (p for p in self.folder.glob(f"*/{layout.PROCESS}") if p.parent not in known)
        return {path.parent: found for path in paths if (found := read_whole(path, Process))}

    @property
    def is_this_process(self) -> bool:
        host, _, pid = layout.process_name().rsplit("-", 2)
        return self.folder.match(f"{host}-*-{pid}")

    def leads(self) -> bool:
        """Whether no other watcher has a lower rank, so that this one speaks for the run."""
        files = self.folder.parent.glob(f"*/*/{layout.rank_steps(Path(), '*')}")
        ranks = [
            (int(path.stem.partition("-")[2]), path.parents[1] != self.folder) for path in files
        ]
        return not (ranks and min(ranks)[1])


def watchers_of(run: Path) -> list[Watcher]:
    return [Watcher(folder) for folder in sorted(run.glob(f"{layout.WATCHED}/*/"))]


def join_run(run: Path, header: Header, is_requeued: bool) -> Watcher:
    """Adds a watcher to the run in this folder, or begins the run."""
    if run.exists() and not run.is_dir():
        raise UsageError(f"{run} is a file, not a folder.", _ELSEWHERE)
    if known := read_whole(run / layout.HEADER, dict):
        job = known.get("job", {})
        is_same = known.get("command") == "watch" and Path(job["target"]).name == header.job.name
        is_over = all(watcher.all(Exited) for watcher in watchers_of(run))
        if not is_same or (is_over and not is_requeued):
            raise UsageError(f"{run} already holds a run.", _ELSEWHERE)
    elif {entry.name for entry in run.glob("*")} - {layout.WATCHED, layout.HEADER}:
        raise UsageError(f"{run} is not empty, and holds no run.", _ELSEWHERE)
    folder = run / layout.WATCHED / layout.process_name()
    folder.mkdir(parents=True)
    if not known:
        # Other nodes may be writing theirs at this moment, and any of them will do.
        write_whole(folder / layout.HEADER, header)
        if not (run / layout.HEADER).exists():
            (folder / layout.HEADER).rename(run / layout.HEADER)
    return Watcher(folder)
