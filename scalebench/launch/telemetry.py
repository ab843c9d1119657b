"""Samples the host and the cards from outside the ranks, so that steps pay nothing for it."""

import time
from collections.abc import Sequence
from pathlib import Path

from scalebench.probes import host, nvidia
from scalebench.records import Neighbours
from scalebench.store import layout
from scalebench.store.files import Appender

PERIOD_S = 0.2
# Walking the process table is slow on a crowded host; this keeps it to 2% of one core.
_REST_PER_COST = 50


class Telemetry:
    def __init__(self, folder: Path, uuids: Sequence[str]) -> None:
        self._out = Appender(folder / layout.TELEMETRY)
        self._uuids = list(dict.fromkeys(uuids))
        self._host_due_s = self._gpu_due_s = 0.0
        # Before any rank exists: a container's process ids do not match NVML's.
        for uuid in self._uuids:
            if processes := nvidia.processes(uuid):
                self._out.write(Neighbours(uuid, processes))

    def sample_if_due(self, rank_pids: set[int]) -> None:
        now_s = time.monotonic()
        if now_s >= self._gpu_due_s:
            self._gpu_due_s = now_s + PERIOD_S
            for sample in filter(None, map(nvidia.sample, self._uuids)):
                self._out.write(sample)
        if now_s >= self._host_due_s:
            before_s = time.thread_time()
            self._out.write(host.sample(rank_pids))
            cost_s = time.thread_time() - before_s
            self._host_due_s = now_s + max(PERIOD_S, _REST_PER_COST * cost_s)

    def close(self) -> None:
        self._out.close()
