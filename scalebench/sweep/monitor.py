"""A watcher's work while its job runs: it samples its node, and says how the run is going."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from scalebench.analysis.findings.rules import LIVE
from scalebench.analysis.watched import summarise_watched
from scalebench.errors import ScalebenchError
from scalebench.probes import cards, host
from scalebench.probes.cpu_budget import CpuBudget
from scalebench.probes.memory import MemoryWatch
from scalebench.progress import Notice, Progress, Tick
from scalebench.records import Alive, Finished, GpuSample, Record
from scalebench.records.watching import Alerted, Hung, Process, Stuck, hang_limit_s
from scalebench.results import Finding
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import Appender
from scalebench.store.reading import read_run
from scalebench.store.stretches import LONGEST_S, STRETCHES_PER_DOUBLING
from scalebench.store.watched import Watcher
from scalebench.store.watched_reading import WatchedRun, read_watched
from scalebench.text import humanize

RECENT_S = 3600.0
"""Live findings are about this much of the run, or a fault on its fifth day would be diluted."""
_SHARE_OF_CORE = 0.02
_PERIOD_S = 1.0
_SAMPLES_PER_AGE = 200
_RAREST_SAMPLE_S = 300.0
_STATUS_OF_S = 5.0
# A finding that has been gone for this long is raised anew when it returns.
_FORGET_S = 300.0


class Monitor:
    def __init__(self, watcher: Watcher, request: Request, progress: Progress) -> None:
        self._watcher, self._request, self._progress = watcher, request, progress
        self._out = Appender(layout.telemetry(watcher.folder, 0))
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._memory = MemoryWatch()
        self._began_s = self._advanced_s = time.monotonic()
        self._sample_due_s = self._look_due_s = 0.0
        self._position: object = None
        self._suspected: set[object] = set()
        self._raised_s: dict[object, float] = {}
        """When each finding that was raised was last seen."""
        self._said: set[object] = set()

    def start(self) -> None:
        with suppress(RuntimeError):
            self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def record(self, record: Record) -> None:
        try:
            self._out.write(record)
        except ScalebenchError as error:
            self._say_once("disk", f"{error.message} The job goes on, but its record may end here.")

    def close(self) -> None:
        self._out.close()

    def _say_once(self, key: object, text: str) -> None:
        if key not in self._said:
            self._said.add(key)
            self._say(text)

    def _say(self, text: str) -> None:
        with suppress(OSError):
            self._progress(Notice(text))

    def _rest(self) -> bool:
        """False once the job has ended."""
        before_s = time.monotonic()
        has_ended = self._stop.wait(_PERIOD_S)
        # Ctrl-Z and Slurm suspend this process along with the job, and that is no hang.
        self._advanced_s += max(0.0, time.monotonic() - before_s - _PERIOD_S)
        return not has_ended

    def _work(self) -> None:
        own: dict[Path, Process] = {}
        while self._rest():
            try:
                own |= self._watcher.processes(known=own)
                self._sample(list(own.values()))
                if time.monotonic() >= self._look_due_s:
                    with CpuBudget(_SHARE_OF_CORE) as budget:
                        if own and self._watcher.leads():
                            self._look()
                        elif not own:
                            self._wait_for_first_step()
                    self._look_due_s = time.monotonic() + budget.rest_s
            except Exception as error:  # noqa: BLE001 - the job goes on, whatever happens here
                self._say_once("fault", f"The job goes on, but watching it failed: {error!r}.")

    def _sample(self, processes: list[Process]) -> None:
        """Only ranks that descend from this process: `srun` starts them elsewhere."""
        now_s = time.monotonic()
        if now_s < self._sample_due_s or not processes:
            return
        age_s = now_s - self._began_s
        self._sample_due_s = now_s + min(_RAREST_SAMPLE_S, age_s / _SAMPLES_PER_AGE)
        children = {child.pid for child in psutil.Process().children(recursive=True)}
        local = [process for process in processes if process.pid in children]
        pids = {process.rank: process.pid for process in local}
        samples: list[Record | None] = [self._memory.sample_if_due(pids)]
        for uuid in {process.card.uuid for process in local if process.card}:
            if uuid and (source := cards.source_of(uuid)):
                samples.append(source.sample(uuid))
        if pids:
            samples.append(host.sample(set(pids.values())))
        for sample in filter(None, samples):
            self.record(sample)

    def _wait_for_first_step(self) -> None:
        if (age_s := time.monotonic() - self._began_s) > self._request.start_timeout:
            self._say_once("start", f"No training step was seen in {humanize.duration(age_s)}.")

    def _look(self) -> None:
        run = read_watched(read_run(self._watcher.folder.parents[1]), RECENT_S)
        if not run.starts:
            return
        steps = int(run.starts[-1].steps["steps"][0].sum())
        is_advancing = self._check_for_hang(run, steps)
        report = summarise_watched(run)
        self.alert(report.findings, steps, time.monotonic())
        if is_advancing and report.points[0].is_measured:
            self._progress(_status(run, steps))

    def alert(self, findings: Sequence[Finding], steps: int, now_s: float) -> None:
        """Says what is new among the findings of one look."""
        found = {(f.id, f.rank, f.phase): f for f in findings if f.id in LIVE}
        self._raised_s = {
            key: now_s if key in found else seen_s
            for key, seen_s in self._raised_s.items()
            if key in found or now_s - seen_s < _FORGET_S
        }
        for key, finding in found.items():
            # A few slow steps may be gone by the next look.
            if key in self._suspected and key not in self._raised_s:
                self._raised_s[key] = now_s
                self._say(_alert(finding))
                self.record(Alerted(id=finding.id, steps=steps, message=finding.message))
        self._suspected = set(found)
        for finding in findings:
            if finding.id == "hang":
                self._say_once(finding.message, _alert(finding))

    def _check_for_hang(self, run: WatchedRun, steps: int) -> bool:
        """Returns whether the job has got further since the last look."""
        start, now_s = run.starts[-1], time.monotonic()
        records = [record for own in start.records.values() for record in own]
        position = start.lead.folder, steps, sum(isinstance(r, Alive) for r in records)
        if position != self._position:
            self._position, self._advanced_s = position, now_s
            return True
        limit_s = hang_limit_s(self._request.stall_timeout, float(np.median(start.steps["wall_s"])))
        # A rank that waited long and then left in good order is stuck no more.
        still_there = (
            own for own in start.records.values() if not any(isinstance(r, Finished) for r in own)
        )
        if not any(isinstance(r, Stuck) and r.steps >= steps for own in still_there for r in own):
            # Ranks that say nothing are frozen or gone, or else in the midst of a stretch.
            limit_s += 2 * min(LONGEST_S, (now_s - self._began_s) / STRETCHES_PER_DOUBLING + 1)
            has_left = any(isinstance(r, Finished) for r in records) or "disk" in self._said
            if has_left or not psutil.pid_exists(start.lead.process.pid):
                return False
        if (quiet_s := now_s - self._advanced_s) >= limit_s and position not in self._said:
            self._said.add(position)
            self.record(Hung(quiet_s=quiet_s, steps=steps, process=start.lead.folder.name))
        return False


def _alert(finding: Finding) -> str:
    where = f" At {finding.where}." if finding.where else ""
    return f"{finding.id}: {finding.message}{where} {finding.action}"


def _status(run: WatchedRun, steps: int) -> Tick:
    """Of the last few seconds, or the last stretch."""
    start = run.starts[-1]
    rows = start.steps[:, 1:] if start.steps.shape[1] > 1 else start.steps
    rows = rows[:, rows["end_s"][0] > rows["end_s"][0, -1] - _STATUS_OF_S]

    def mean(seconds: np.ndarray) -> np.ndarray:
        return np.average(seconds, axis=-1, weights=rows["steps"][0])

    step_s, samples = float(mean(rows["wall_s"][0])), float(mean(rows["samples"].sum(axis=0)))
    fps = samples / step_s if samples > 0 else None
    parts = [f"{humanize.number(fps)} FPS" if fps else f"{humanize.duration(step_s)} a step"]
    parts.append(f"data wait {humanize.percent(mean(rows['data_s'].max(axis=0)) / step_s)}")
    if len(rows) > 1:
        slowest = int(mean(rows["wall_s"] - rows["sync_s"]).argmax())
        parts.append(f"slowest rank {list(start.records)[slowest]}")
    telemetry = (r for launch in run.trials.values() for node in launch.telemetry for r in node)
    latest = {r.uuid: r for r in telemetry if isinstance(r, GpuSample)}.values()
    if busy := [card.util_pct for card in latest if card.util_pct is not None]:
        parts.append(f"cards {np.mean(busy):.0f}% busy")
    if heat := [card.temperature_c for card in latest if card.temperature_c is not None]:
        parts.append(f"up to {max(heat):.0f} C")
    return Tick(f"epoch {rows['epoch'][0, -1]:.0f}, step {steps:,}: {', '.join(parts)}", fps)
