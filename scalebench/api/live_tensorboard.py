"""Feeds TensorBoard from the files of a running sweep. The ranks do nothing for it."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from scalebench.analysis import curves
from scalebench.analysis.logs.stretches import from_lines, latest
from scalebench.analysis.readings import readings
from scalebench.errors import ScalebenchError, UsageError
from scalebench.probes.cpu_budget import CpuBudget
from scalebench.records import (
    WINDOWS,
    Attempt,
    HostSample,
    LogRecord,
    NodeRecord,
)
from scalebench.report.tensorboard import EventWriter, require_tensorboard
from scalebench.store import layout
from scalebench.store.files import Follower
from scalebench.store.reading import read_attempt, read_request, read_run
from scalebench.store.steps import StepReader
from scalebench.store.watched import watchers_of
from scalebench.store.watched_reading import read_watched
from scalebench.sweep.monitor import RECENT_S

_PERIOD_S = 1.0
_SHARE_OF_CORE = 0.02
_POINTS_PER_POLL = 20
_POINTS_PER_BACKLOG = 1000


class LiveBoard:
    """Checks what it needs when it is made, and writes nothing until there is a measured step."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        require_tensorboard()
        self._log_dir = Path(os.path.expanduser(log_dir)).absolute()
        # It is not made yet, as it may lie in --out, which has to be empty.
        nearest = next(p for p in (self._log_dir, *self._log_dir.parents) if os.path.lexists(p))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            cause = "is not writable" if nearest.is_dir() else "is not a folder"
            message = f"Cannot write to {log_dir}: {nearest} {cause}."
            raise UsageError(message, "Give --tensorboard another folder.")
        self.problem: str | None = None
        """Why it stopped early. That never stops the run."""
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def follow(self, run_folder: Path) -> None:
        self._thread = threading.Thread(target=self._work, args=[run_folder.resolve()], daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Writes what is left."""
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _work(self, run_folder: Path) -> None:
        writer = EventWriter(self._log_dir / run_folder.name, time.time())
        poll: Callable[[EventWriter], None] = partial(_poll, run_folder, {})
        if (run_folder / layout.WATCHED).is_dir():
            poll = _WatchFollower(run_folder).feed
        try:
            try:
                rest_s = _PERIOD_S
                while not self._stop.wait(rest_s):
                    with CpuBudget(_SHARE_OF_CORE) as budget:
                        poll(writer)
                    rest_s = max(_PERIOD_S, budget.rest_s)
                poll(writer)
            finally:
                writer.close()
        except (OSError, ScalebenchError) as error:
            self.problem = f"The TensorBoard curves in {self._log_dir} are incomplete: {error}"


class _LaunchFollower:
    """Rank 0 of one launch. Its samples are taken for every rank's, and its phases are its own."""

    phases = "phases_of_rank_0"

    def __init__(self, folder: Path, attempt: Attempt) -> None:
        self._devices, self._emulated = attempt.trial.devices, attempt.emulated
        self._steps = StepReader(layout.rank_steps(folder, 0))
        self._node = Follower(layout.telemetry(folder, 0), NodeRecord)
        self._waiting: list[NodeRecord] = []
        self._previous: HostSample | None = None

    def new_rows(self) -> tuple[np.ndarray, float, float] | None:
        """The rows since the last poll, and when they began and ended."""
        steps = self._steps.new_steps()
        steps = steps[steps["window"] == WINDOWS.index("real")]
        if not len(steps):
            return None
        return curves.rank_rows(steps[np.newaxis], self._devices), *curves.span_s(steps)

    def feed(self, writer: EventWriter) -> None:
        if (new := self.new_rows()) is None:
            return
        rows, began_s, ended_s = new
        # More than a poll's worth has piled up when a run is resumed.
        polls = max(1, round((ended_s - began_s) / _PERIOD_S))
        most = min(_POINTS_PER_POLL * polls, _POINTS_PER_BACKLOG)
        line = curves.timeline(rows, most)
        self._waiting += self._node.new_records()
        found = readings(self._waiting, (began_s, ended_s), most, self._previous)
        writer.add_steps(self._devices, line, [found], self.phases, self._emulated)
        shown = [r for r in self._waiting if isinstance(r, HostSample) and r.at_s <= ended_s]
        self._previous = shown[-1] if shown and shown[-1].at_s >= began_s else self._previous
        self._waiting = [r for r in self._waiting if getattr(r, "at_s", ended_s) > ended_s]


class _LogFollower(_LaunchFollower):
    """All lines are read again at each poll, as a running mean needs those before it."""

    phases = "phases"

    def __init__(self, folder: Path, attempt: Attempt) -> None:
        super().__init__(folder, attempt)
        self._request = read_request(folder.parents[1])
        self._lines = Follower(folder / layout.LOGGED, LogRecord)
        self._records: list[LogRecord] = []
        self._shown_s = -np.inf

    def new_rows(self) -> tuple[np.ndarray, float, float] | None:
        self._records += (new := self._lines.new_records())
        if not new:
            return None
        found = from_lines(*latest(self._records), self._devices, self._request)
        rows = found.measured[found.measured["seen_s"] > self._shown_s]
        if not (len(rows) and curves.has_steps(found)):
            return None
        began_s = self._shown_s if np.isfinite(self._shown_s) else rows["seen_s"][0]
        self._shown_s = rows["seen_s"][-1]
        return curves.log_rows(rows), began_s, self._shown_s


class _WatchFollower:
    """All the ranks of a watched run. Of its watchers, only the leading one writes curves."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shown: dict[Path, float] = {}
        """How many steps of each start."""

    def feed(self, writer: EventWriter) -> None:
        own = [each for each in watchers_of(self._folder) if each.is_this_process]
        run = (
            read_watched(read_run(self._folder), RECENT_S) if all(w.leads() for w in own) else None
        )
        if not (run and run.starts):
            return
        (launch,), name = run.trials.values(), run.starts[-1].lead.folder
        real = launch.window("real")
        ends = launch.window("warmup")["steps"][0].sum() + np.cumsum(real["steps"][0])
        if not (new := real[:, ends > self._shown.get(name, 0)].copy()).size:
            return
        # Stretches grow longer, so the first may hold steps that were shown already.
        new["steps"][:, 0] = min(new["steps"][0, 0], ends[-new.shape[1]] - self._shown.get(name, 0))
        self._shown[name], devices = ends[-1], launch.trial.devices
        line = curves.timeline(curves.rank_rows(new, devices), _POINTS_PER_BACKLOG)
        found = readings(launch.telemetry[0], curves.span_s(new[0]), _POINTS_PER_POLL)
        writer.add_steps(devices, line, [found], "phases")


def _poll(
    run_folder: Path, followers: dict[Path, _LaunchFollower | None], writer: EventWriter
) -> None:
    """`followers` holds None for a launch that has nothing more to give."""
    folders = set(run_folder.glob(f"{layout.TRIALS}/n*-a*/")) - followers.keys()
    begun = {f: attempt for f in folders if (attempt := read_attempt(f))}
    for folder in sorted(begun, key=lambda f: (begun[f].trial.repeat, begun[f].attempt)):
        trial = begun[folder].trial
        kind = {"train": _LaunchFollower, "logged": _LogFollower}.get(trial.task)
        followers[folder] = kind(folder, begun[folder]) if kind else None
    for folder, follower in followers.items():
        if follower:
            # Asked first, so that steps written just before the ending are not missed.
            ended = (folder / layout.ENDING).exists()
            follower.feed(writer)
            followers[folder] = None if ended else follower
