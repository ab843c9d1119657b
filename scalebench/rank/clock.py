"""Splits each step into phases. A mark charges the time since the last mark to one phase.

Neighbouring phases share a boundary, and so do neighbouring steps: nothing is counted twice or
lost, and the phases sum to the step.
"""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from math import inf, isfinite
from statistics import fmean
from typing import Any, NamedTuple

import torch
from msgspec import Struct

from scalebench.rank.places import PAUSES
from scalebench.records import PHASES, HostLead, Step, Window

DATA, TRANSFER, FORWARD, BACKWARD, SYNC, OPTIMIZER, OTHER = range(len(PHASES))
VALIDATION = len(PHASES)
"""A part of OTHER that is also recorded by itself."""
COLLECTIVES = VALIDATION + 1
"""Likewise a part of SYNC: the job's own collectives."""
CHECKPOINT = COLLECTIVES + 1
"""Likewise a part of OTHER."""
_SLOTS = CHECKPOINT + 1
# Enough to hold the longest warm-up.
_RECENT_STEPS = 256
# Over more steps than this, the device's clock and the host's would drift apart.
_LEAD_STEPS = 100
Sink = Callable[[Step], None]
_Paused = tuple[float, float]
"""Seconds of garbage collection and of compiling."""


class Facts(Struct, gc=False):
    """What the host knows of a step. A Struct is far quicker to make than a NamedTuple."""

    window: Window
    epoch: int
    samples: int
    units: int
    host_wait_s: float
    round: int = 0


class Clock(ABC):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.recorded = 0
        self.recent: deque[Step] = deque(maxlen=_RECENT_STEPS)
        self._end_s = 0.0

    def following(self, earlier: "Clock") -> "Clock":
        """Counts on from where another clock stopped."""
        self.recorded, self.recent = earlier.recorded, earlier.recent
        return self

    @abstractmethod
    def restart(self) -> None:
        """Records every finished step, and begins the next one now. It may wait for the device."""

    @abstractmethod
    def mark(self, phase: int) -> None: ...

    @abstractmethod
    def end_step(self, facts: Facts, loss: torch.Tensor | None) -> None:
        """Ends the step at the last mark."""

    @property
    def unrecorded(self) -> int:
        """Steps that the host has ended and the device has not."""
        return 0

    def lead(self) -> HostLead | None:
        """None where the host cannot run ahead of the device."""
        return None

    def harvest(self) -> None:  # noqa: B027
        """Records the steps that the device has ended since. It never waits."""

    def _record(
        self, facts: Facts, phases: list[float], paused: _Paused, loss: float | None
    ) -> None:
        nonfinite = loss is not None and not isfinite(loss)
        (
            data, transfer, forward, backward, sync, optimizer, other,
            validation, collectives, checkpoint,
        ) = phases  # fmt: skip
        gc_s, compile_s = paused
        sync += collectives
        other += validation + checkpoint
        self._end_s += data + transfer + forward + backward + sync + optimizer + other
        # By position, which is twice as fast as by name.
        step = Step(
            facts.window, facts.epoch, facts.samples, facts.units, self._end_s,
            data, transfer, forward, backward, sync, optimizer, other,
            facts.host_wait_s, gc_s, None if nonfinite else loss, nonfinite, validation,
            facts.round, collectives, compile_s, checkpoint,
        )  # fmt: skip
        self.recorded += 1
        self.recent.append(step)
        self._sink(step)


class HostClock(Clock):
    """For the CPU; and, waiting at every mark, for a device whose events cannot time."""

    def __init__(self, sink: Sink, synchronize: Callable[[], None] | None = None) -> None:
        super().__init__(sink)
        self.synchronize = synchronize
        self.restart()

    def restart(self) -> None:
        if self.synchronize:
            self.synchronize()
        self._phases = [0.0] * _SLOTS
        PAUSES.take()
        self._end_s = self._marked_s = time.monotonic()

    def mark(self, phase: int) -> None:
        if self.synchronize:
            self.synchronize()
        now_s = time.monotonic()
        self._phases[phase] += now_s - self._marked_s
        self._marked_s = now_s

    def end_step(self, facts: Facts, loss: torch.Tensor | None) -> None:
        phases, self._phases = self._phases, [0.0] * _SLOTS
        self._record(facts, phases, PAUSES.take(), None if loss is None else loss.item())


class _Queued(NamedTuple):
    facts: Facts
    marks: list[tuple[int, Any, float]]
    paused: _Paused
    loss: torch.Tensor | None


class EventClock(Clock):
    """Marks are events on the compute stream, read once the device has passed them.

    The host never waits. Two events with nothing queued between them complete together, so a wait
    for data counts only as far as it leaves the device with nothing to do.
    """

    def __init__(self, sink: Sink, module: Any) -> None:
        super().__init__(sink)
        self._module = module
        self._spare: list[Any] = []
        self._queued: deque[_Queued] = deque()
        self._leads_s: list[tuple[float, float]] = []
        self.restart()

    def restart(self) -> None:
        self._module.synchronize()
        self.harvest()
        self._stream = self._module.current_stream()
        self._marks: list[tuple[int, Any, float]] = []
        PAUSES.take()
        self._end_s = time.monotonic()
        self._boundary = self._event()

    def _event(self) -> Any:
        event = self._spare.pop() if self._spare else self._module.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def mark(self, phase: int) -> None:
        self._marks.append((phase, self._event(), time.monotonic()))

    def end_step(self, facts: Facts, loss: torch.Tensor | None) -> None:
        if loss is not None:
            # Into pinned memory without waiting; the mark below says when it has arrived.
            loss = loss.detach().to("cpu", non_blocking=True)
            self.mark(OTHER)
        self._queued.append(_Queued(facts, self._marks, PAUSES.take(), loss))
        self._marks = []
        self.harvest()

    @property
    def unrecorded(self) -> int:
        return len(self._queued)

    def lead(self) -> HostLead | None:
        return HostLead(*map(fmean, zip(*self._leads_s, strict=True))) if self._leads_s else None

    def harvest(self) -> None:
        while self._queued and self._queued[0].marks[-1][1].query():
            facts, marks, paused, loss = self._queued.popleft()
            phases = [0.0] * _SLOTS
            reached_s, in_passes_s, in_other_s = self._end_s, 0.0, inf
            for phase, event, issued_s in marks:
                elapsed_s = self._boundary.elapsed_time(event) / 1000
                phases[phase] += elapsed_s
                reached_s += elapsed_s
                if phase in (FORWARD, BACKWARD):
                    in_passes_s = max(in_passes_s, reached_s - issued_s)
                elif phase == OTHER:
                    in_other_s = min(in_other_s, max(0.0, reached_s - issued_s))
                self._spare.append(self._boundary)
                self._boundary = event
            if facts.window == "real" and len(self._leads_s) < _LEAD_STEPS:
                self._leads_s.append((in_passes_s, min(in_other_s, in_passes_s)))
            self._record(facts, phases, paused, None if loss is None else loss.item())


def events_can_time(module: Any) -> bool:
    """A plug-in may have events that record and yet give no time, so try them."""
    try:
        first, second = module.Event(enable_timing=True), module.Event(enable_timing=True)
        first.record(module.current_stream())
        second.record(module.current_stream())
        module.synchronize()
        return bool(second.query()) and first.elapsed_time(second) >= 0
    except (AttributeError, RuntimeError, TypeError):
        return False
