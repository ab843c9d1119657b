"""Charges the main thread's time to the stacks that it was in, for computing and waiting apart.

A sampling thread alone would be biased: it needs the GIL and a core, and mostly gets them when the
main thread waits. So computing is sampled by SIGPROF, which the kernel sends from its own tick.
That signal never comes during a wait, which is as well, since a signal can cut a native call short.
Waits are sampled by a thread, and weighed by how long the main thread was off its core.
"""

import _thread
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from scalebench.rank.stages.naming import Frame

# Between two samples of waits, and how long Python code may then keep the GIL.
_INTERVAL_S = 0.001


class Times(NamedTuple):
    """Running totals of one thread."""

    ticked_s: float
    """Its CPU time as the kernel's ticks count it, so that a long native call gets each one."""
    waited_s: float
    """Neither on a core nor queued for one."""


# Frames, outermost first, each with the line that it was in.
_Places = tuple[tuple[FrameType, int], ...]


class _Handler:
    """It stays for good, since a SIGPROF that came late would otherwise end the process."""

    sampling: "Stacks | None" = None

    def __call__(self, _: int, frame: FrameType | None) -> None:
        # The sampling thread may clear the attribute at any moment.
        if sampling := self.sampling:
            sampling.charge(frame)
            sampling.name_stacks()


_handler = _Handler()


def can_sample() -> bool:
    """Only the main thread handles signals, and the job may have a profiler of its own."""
    is_main = threading.current_thread() is threading.main_thread()
    is_free = signal.getsignal(signal.SIGPROF) in (signal.SIG_DFL, _handler)
    return is_main and is_free and _handler.sampling is None


class Stacks:
    """Samples what is called from `top`, while `is_wanted`."""

    def __init__(self, top: FrameType, is_wanted: Callable[[], bool]) -> None:
        self.charged: dict[tuple[Frame, ...], Times] = {}
        self._unnamed: dict[_Places, Times] = {}
        self._top, self._is_wanted = top, is_wanted
        self._main = threading.get_ident()
        self._cpu_clock = time.pthread_getcpuclockid(self._main)
        self._running, self._charging = threading.Lock(), threading.Lock()
        self._thread = threading.Thread(target=self._sample_waits, daemon=True)
        self._schedstat: int | None = None
        self.own_cpu_s = 0.0

    def __enter__(self) -> "Stacks":
        with suppress(OSError):
            self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        signal.signal(signal.SIGPROF, _handler)
        signal.siginterrupt(signal.SIGPROF, False)
        self._usual_switch_s = sys.getswitchinterval()
        sys.setswitchinterval(_INTERVAL_S)
        self._running.acquire()
        _handler.sampling, self._last = self, self._times()
        signal.setitimer(signal.ITIMER_PROF, _INTERVAL_S, _INTERVAL_S)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.release()
        self._thread.join()
        self.name_stacks()
        if self._schedstat is not None:
            os.close(self._schedstat)
        # That frame holds this object and the batch, which would then wait for the collector.
        del self._top

    def _sample_waits(self) -> None:
        try:
            while not self._running.acquire(timeout=_INTERVAL_S) and self._is_wanted():
                # A native call that waits with the GIL held has only now returned.
                self._charge_from_outside()
                # No real signal: the handler runs once the wait is over, and charges the rest.
                _thread.interrupt_main(signal.SIGPROF)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            sys.setswitchinterval(self._usual_switch_s)
            _handler.sampling, self.own_cpu_s = None, time.thread_time()

    def _charge_from_outside(self) -> None:
        # Before Python 3.12, making a frame object can start a collection. That lets the main
        # thread run on and leave the frame, and the half-made object then corrupts its stack.
        collects = gc.isenabled()
        gc.disable()
        try:
            self.charge(sys._current_frames()[self._main])
        finally:
            if collects:
                gc.enable()

    def _times(self) -> Times:
        # Linux keeps a thread's three CPU clocks under adjacent ids; the first counts by ticks.
        ticked_s = time.clock_gettime(self._cpu_clock & ~3)
        off_core_s = time.monotonic() - time.clock_gettime(self._cpu_clock)
        queued_ns = 0 if self._schedstat is None else os.pread(self._schedstat, 99, 0).split()[1]
        return Times(ticked_s, off_core_s - int(queued_ns) / 1e9)

    def charge(self, frame: FrameType | None) -> None:
        """With the time since the last sample."""
        if not self._charging.acquire(blocking=False):
            return
        try:
            places, last, now = self._places(frame), self._last, self._times()
            self._last = now
            _add(self._unnamed, places, now.ticked_s - last.ticked_s, now.waited_s - last.waited_s)
        finally:
            self._charging.release()

    def name_stacks(self) -> None:
        """Only the main thread may call this, as it reads its frames' locals.

        Reading them can free a tensor, which lets go of the GIL. Another thread would then find
        the frame gone from under it, and crash the process.
        """
        if not self._charging.acquire(blocking=False):
            return
        try:
            while self._unnamed:
                places, times = self._unnamed.popitem()
                stack = tuple(Frame(frame.f_code, line, _owner(frame)) for frame, line in places)
                _add(self.charged, stack, *times)
        finally:
            self._charging.release()

    def _places(self, frame: FrameType | None) -> _Places:
        places: list[tuple[FrameType, int]] = []
        while frame is not None and frame is not self._top:
            # Python handles a signal as a function begins, for time that was spent before it.
            if places or frame.f_lasti > 0:
                places.append((frame, frame.f_lineno or frame.f_code.co_firstlineno))
            frame = frame.f_back
        return tuple(reversed(places))


def _owner(frame: FrameType) -> type | None:
    is_method = frame.f_code.co_varnames[:1] == ("self",)
    return type(frame.f_locals["self"]) if is_method and "self" in frame.f_locals else None


def _add(totals: dict[Any, Times], key: Any, ticked_s: float, waited_s: float) -> None:
    so_far = totals.get(key, Times(0, 0))
    totals[key] = Times(so_far.ticked_s + ticked_s, so_far.waited_s + waited_s)
