"""Notices when a job stands still through no doing of its own, and keeps a clock without that time.

Step times cannot tell a pause from a checkpoint, so the evidence comes from outside the job: the
kernel says that its processes are stopped, or this process too has lost time.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from scalebench.probes.cpu_budget import CpuBudget
from scalebench.records import SHORTEST_GAP_S, Paused
from scalebench.store.files import WriteError

_PERIOD_S = 0.1
# Reading the state of many processes is slow.
_SHARE_OF_CORE = 0.02
# A thread that holds the GIL delays this one too, and on a crowded host by far more than it ran.
_DELAY_PER_CPU = 10


class Clocks(NamedTuple):
    monotonic_s: float
    wall_s: float
    cpu_s: float


def read_clocks() -> Clocks:
    return Clocks(time.monotonic(), time.time(), time.process_time())


def is_stopped(pid: int) -> bool:
    """By a signal. A tracer such as strace stops a process all the time, which is no pause."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read(1024).rpartition(b") ")[2].startswith(b"T")
    except OSError:
        return False


class PauseWatch:
    def __init__(
        self,
        pids: Callable[[], Collection[int]] = tuple,
        holds_job: Callable[[list[bool]], bool] = all,
    ) -> None:
        """`holds_job` says, from which processes are stopped, whether the whole job is."""
        self._pids, self._holds_job = pids, holds_job
        self._record: Callable[[Paused], None] = lambda pause: None
        self._lock = threading.RLock()
        self._clocks = read_clocks()
        self._lost_s = 0.0
        self._running_s = self._clocks.monotonic_s
        """When no process was last seen stopped."""
        self._stopped: set[int] = set()
        self._stop_s = 0.0
        self._is_held = False
        self._stopped_at_progress: set[int] = set()
        self._ignored: set[int] = set()
        self.held_s = 0.0
        """For how long the whole job has been stopped; 0 if it is not."""

    @contextmanager
    def watching(self, record: Callable[[Paused], None] | None = None) -> Iterator["PauseWatch"]:
        """From a thread, since a slow driver or terminal that blocks the caller is no pause."""
        self._record, self._clocks = record or self._record, read_clocks()
        over = threading.Event()
        thread = threading.Thread(target=self._watch, args=[over], daemon=True)
        thread.start()
        try:
            yield self
        finally:
            over.set()
            thread.join()
            self._note_stopped({})

    def _watch(self, over: threading.Event) -> None:
        due_s = 0.0
        while not over.wait(_PERIOD_S):
            if self.now_s() >= due_s or self._stopped:
                with CpuBudget(_SHARE_OF_CORE) as budget:
                    self.look()
                due_s = self.now_s() + budget.rest_s

    def now_s(self) -> float:
        """The monotonic clock, less the time in which this process or the whole job stood still."""
        with self._lock:
            then, now = self._clocks, read_clocks()
            self._clocks = now
            passed_s = now.monotonic_s - then.monotonic_s
            gap_s = passed_s - _PERIOD_S
            if gap_s - _DELAY_PER_CPU * (now.cpu_s - then.cpu_s) >= SHORTEST_GAP_S:
                self._write(Paused("scalebench", then.monotonic_s, now.monotonic_s, gap_s))
                self._lost_s += gap_s
            else:
                gap_s = 0.0
            # The monotonic clock may rest while the machine is suspended; the wall clock does not.
            if (jump_s := now.wall_s - then.wall_s - passed_s) >= SHORTEST_GAP_S:
                self._write(Paused("machine", then.monotonic_s, now.monotonic_s, jump_s))
            if self._stopped:
                self._stop_s += passed_s - gap_s
            if self._is_held:
                self.held_s += passed_s - gap_s
                self._lost_s += passed_s - gap_s
            return now.monotonic_s - self._lost_s

    def give_back(self, seconds: float) -> None:
        with self._lock:
            self._lost_s += seconds

    def look(self) -> None:
        self._note_stopped({pid: is_stopped(pid) for pid in set(self._pids()) - self._ignored})

    def _note_stopped(self, states: dict[int, bool]) -> None:
        with self._lock:
            self.now_s()
            at_s, stopped = self._clocks.monotonic_s, {pid for pid in states if states[pid]}
            if self._stopped and not stopped:
                self._write(Paused("job", self._running_s, at_s, self._stop_s))
            if not stopped:
                self._running_s, self._stop_s = at_s, 0.0
            self._stopped = stopped
            self._stopped_at_progress &= stopped
            self._is_held = bool(stopped) and self._holds_job(list(states.values()))
            if not self._is_held:
                self.held_s = 0.0

    def saw_progress(self) -> None:
        """A process that stays stopped from one step line to the next has no part in training."""
        if not self._stopped:
            return
        with self._lock:
            self.look()
            self._ignored = self._ignored | self._stopped_at_progress
            self._stopped_at_progress = set(self._stopped)

    def _write(self, pause: Paused) -> None:
        # A full disk fails the launch through its other records, with the cause.
        with suppress(WriteError):
            self._record(pause)
