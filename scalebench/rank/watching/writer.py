"""Writes a watched rank's records from a thread, so that no step waits for a disk.

The thread never touches a tensor or a device.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import psutil
from msgspec.structs import replace

from scalebench.launch import digests
from scalebench.probes import machine
from scalebench.rank import places, torch_internals
from scalebench.rank.counting.ongoing import OngoingCount
from scalebench.rank.counting.settling import Stated
from scalebench.rank.counting.tallies import Tally
from scalebench.rank.run_queue import RunQueue
from scalebench.records import Alive, Asked, Loaded, Module, Record, Step
from scalebench.records.watching import Process, Shown, Stuck, hang_limit_s
from scalebench.settings import masking
from scalebench.store import layout
from scalebench.store.files import write_whole
from scalebench.store.reading import read_request
from scalebench.store.steps import RankAppender, step_array
from scalebench.store.stretches import Stretcher
from scalebench.text.stack_frames import is_users

# Many steps at once cost far less than each by itself, whose code has left the caches.
_PERIODS_S = 0.5, 8.0
_DEEPEST_STACK = 40


def _take(items: list[Any], most: int | None = None) -> list[Any]:
    """From a list to which the job's thread may append meanwhile."""
    taken = items[:most]
    del items[: len(taken)]
    return taken


def _own_modules() -> Loaded:
    homes = os.getcwd(), os.path.dirname(os.path.abspath(sys.argv[0]))
    found = {}
    for name, module in list(sys.modules.items()):
        # Not by getattr, which makes a lazy module import itself.
        is_module = issubclass(type(module), ModuleType)
        path = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
        if isinstance(path, str) and name.partition(".")[0] not in ("scalebench", "sitecustomize"):
            path = os.path.abspath(path)
            if path.startswith(homes) and is_users(path) and os.path.isfile(path):
                digest = digests.plain_digest(Path(path).read_bytes())
                found[path] = Module(digests.printable(name), digests.printable(path), digest)
    return Loaded(tuple(found.values()))


class Writer:
    def __init__(self, watcher: Path, on_error: Callable[[Exception], None]) -> None:
        self._watcher, self._on_error = watcher, on_error
        self.steps: list[Step] = []
        self.tallies: list[Tally] = []
        self.records: list[Record] = []
        self.alive_s = 0.0
        """When the job last showed that it is evaluating."""
        self._stretcher, self._stop = Stretcher(), threading.Event()
        self._thread: threading.Thread | None = None
        self._job_thread = threading.get_ident()
        self._stepped_s = self._said_alive_s = self._said_stuck_s = self._costs_due_s = 0.0

    def start(self, **facts: Any) -> None:
        """`facts` are the fields of `Process` that only the job's own thread can tell."""
        self._job_thread, self._began_s = threading.get_ident(), time.monotonic()
        self._thread = threading.Thread(target=self._work, args=[facts], daemon=True)
        self._thread.start()

    def stop(self, wait_s: float = 0.0) -> None:
        self._stop.set()
        if self._thread and wait_s:
            self._thread.join(wait_s)

    def _work(self, facts: dict[str, Any]) -> None:
        try:
            self._open(facts)
            self._write(is_last=False)
            while not self._stop.wait(self._period_s()):
                self._write(is_last=False)
                self._report_silence()
            self._write(is_last=True)
        except Exception as error:  # noqa: BLE001 - the job goes on, whatever happens here
            self._on_error(error)

    def _period_s(self) -> float:
        """It grows with the job's age, and stays short enough to tell a hang in time."""
        period_s = min((time.monotonic() - self._began_s) / 4, self._hang_limit_s / 8)
        return float(np.clip(period_s, *_PERIODS_S))

    @property
    def _hang_limit_s(self) -> float:
        return hang_limit_s(self._request.stall_timeout, self._stretcher.usual_s)

    def _open(self, facts: dict[str, Any]) -> None:
        self._request = request = read_request(self._watcher.parents[1])
        masking.remember(sys.argv, {})
        offset_s = time.time() - time.monotonic()
        process = Process(
            pid=os.getpid(),
            machine=machine.describe(),
            began_s=psutil.Process().create_time() - offset_s,
            joined_s=self._began_s,
            unix_offset_s=offset_s,
            **facts,
        )
        folder = self._watcher / layout.process_name()
        folder.mkdir()
        self._out = RankAppender(folder, process.rank)
        write_whole(folder / layout.PROCESS, process)
        if process.rank == 0:
            self._out.write(_own_modules())
        passes = process.devices * request.grad_accum
        batch = int(request.batch_size or (request.global_batch_size or 0) // passes)
        self._count = OngoingCount(Stated.of(request, batch, process.devices) if batch else None)
        self._run_queue = RunQueue(self._out.write)

    def _write(self, is_last: bool) -> None:
        records, steps, now_s = _take(self.records), _take(self.steps), time.monotonic()
        # What follows the last update is timed as one more step, which has no tally.
        tail = [steps.pop()] if steps and steps[-1].window == "between" else []
        tallies = _take(self.tallies, len(steps))
        revised = self._count.revised(tallies, is_last)
        if steps:
            self._stepped_s, rows = now_s, step_array(steps)
            rows["samples"], rows["units"] = self._count.count(tallies)
            self._out.write_steps(self._stretcher.add(rows))
        if revised:
            self._out.write(revised)
        if is_last or tail:
            self._out.write_steps(self._stretcher.close())
            self._out.write_steps(step_array(tail))
        if is_last or now_s >= self._costs_due_s:
            self._costs_due_s = now_s + (now_s - self._began_s) / 4
            self._run_queue.record("real")
            self._run_queue.restart()
            records = [*places.take(), *records]
        for record in records:
            if isinstance(record, Shown):
                record = replace(record, seen=replace(record.seen, update=self._count.update))
            self._out.write(record)

    def _report_silence(self) -> None:
        """Tells the watcher what a long gap between two steps is."""
        now_s, progress_s = time.monotonic(), max(self._stepped_s, self.alive_s)
        limit_s = self._hang_limit_s
        if now_s - self._stepped_s < limit_s / 4:
            return
        self._out.write_steps(self._stretcher.close())
        if self.alive_s > max(self._stepped_s, self._said_alive_s + limit_s / 4):
            self._said_alive_s = now_s
            self._out.write(Alive())
        if now_s - progress_s >= limit_s / 2 and self._said_stuck_s < progress_s:
            self._said_stuck_s = now_s
            frames = traceback.walk_stack(sys._current_frames()[self._job_thread])
            stack = [
                f'File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}'
                for frame, line in frames
            ]
            stuck = Stuck(
                steps=self._stretcher.steps,
                stack=tuple(map(digests.printable, stack[:_DEEPEST_STACK])),
                asked=Asked(None, torch_internals.collectives_by_group()),
            )
            self._out.write(stuck)
