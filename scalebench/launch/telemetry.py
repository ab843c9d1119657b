"""Samples the host and the cards from outside the ranks, so that steps pay nothing for it."""

import functools
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from scalebench.probes import cards, host
from scalebench.probes.cpu_budget import CpuBudget
from scalebench.probes.memory import MemoryWatch
from scalebench.records import Neighbours, Paused
from scalebench.store import layout
from scalebench.store.files import Appender

PERIOD_S = 0.2
# Walking the process table is slow on a crowded host.
_SHARE_OF_CORE = 0.02


class Telemetry:
    def __init__(self, folder: Path, uuids: Sequence[str], node: int = 0) -> None:
        self._out = Appender(layout.telemetry(folder, node))
        self._sources = {uuid: source for uuid in uuids if (source := cards.source_of(uuid))}
        self._host_due_s = self._gpu_due_s = 0.0
        self._memory = MemoryWatch()
        # Before any rank exists: a container's process ids do not match NVML's.
        for uuid, source in self._sources.items():
            if processes := source.processes(uuid):
                self._out.write(Neighbours(uuid, processes))

    def sample_if_due(self, pids: Mapping[int, int]) -> None:
        """`pids` holds the process id of each rank on this node."""
        if memory := self._memory.sample_if_due(pids):
            self._out.write(memory)
        now_s = time.monotonic()
        if now_s >= self._gpu_due_s:
            for uuid, source in self._sources.items():
                if sample := source.sample(uuid):
                    self._out.write(sample)
            # A library that is slow to answer must still leave time to watch the ranks.
            self._gpu_due_s = now_s + max(PERIOD_S, 2 * (time.monotonic() - now_s))
        if now_s >= self._host_due_s:
            with CpuBudget(_SHARE_OF_CORE) as budget:
                self._out.write(host.sample(set(pids.values())))
            self._host_due_s = now_s + max(PERIOD_S, budget.rest_s)

    def record(self, pause: Paused) -> None:
        self._out.write(pause)

    def close(self) -> None:
        self._out.close()
        for failure in cards.plugin_failures():
            _warn_once(failure)


@functools.cache
def _warn_once(failure: str) -> None:
    logging.getLogger("scalebench").warning("%s Its cards go without readings.", failure)
