"""The memory that ranks and their workers hold, read from outside them."""

import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from scalebench.probes import host
from scalebench.probes.cpu_budget import CpuBudget
from scalebench.records import MemorySample, RankMemory

_PERIOD_S = 0.2
# Samples thin out as a job goes on, so that a week leaves about 2,000.
_SAMPLES_PER_AGE = 200
# For each kind of reading; the one that walks pages gets more.
_SHARE_OF_CORE, _SHARE_FOR_PAGES = 0.01, 0.02
# Finding a rank's workers walks the whole process table.
_LIST_EVERY_S = 1.0


def _bytes(pid: int, file: str, resident: str, swapped: str) -> int | None:
    """None if the process has gone, or if the kernel does not count it."""
    counts = host.counts_in(f"/proc/{pid}/{file}")
    return 1024 * (counts[resident] + counts.get(swapped, 0)) if resident in counts else None


def _anonymous(pid: int) -> int | None:
    return _bytes(pid, "status", "RssAnon", "VmSwap")


class MemoryWatch:
    def __init__(self) -> None:
        self._began_s = time.monotonic()
        self._due_s = self._share_due_s = self._list_due_s = 0.0
        self._workers: dict[int, list[int]] = {}

    def sample_if_due(self, pids: Mapping[int, int]) -> MemorySample | None:
        """`pids` holds the process id of each rank on this node."""
        now_s = time.monotonic()
        if now_s < self._due_s or not pids:
            return None
        if now_s >= self._list_due_s:
            self._list_workers(pids, now_s)
        with CpuBudget(_SHARE_OF_CORE) as budget:
            free_bytes = host.free_memory_bytes()
            own = {rank: _anonymous(pid) for rank, pid in pids.items()}
            workers = {
                rank: {
                    pid: held for pid in self._workers.get(rank, ()) if (held := _anonymous(pid))
                }
                for rank in pids
            }
        self._due_s = now_s + max(
            _PERIOD_S, budget.rest_s, (now_s - self._began_s) / _SAMPLES_PER_AGE
        )
        first = min(pids)
        shares = {first: self._share(workers[first], now_s)}
        ranks = tuple(
            RankMemory(
                rank, held, len(workers[rank]), sum(workers[rank].values()), shares.get(rank)
            )
            for rank, held in own.items()
            if held is not None
        )
        return MemorySample(now_s, free_bytes, ranks)

    def _list_workers(self, pids: Mapping[int, int], now_s: float) -> None:
        with CpuBudget(_SHARE_OF_CORE) as budget:
            for rank, pid in pids.items():
                with suppress(psutil.Error):
                    self._workers[rank] = [
                        p.pid for p in psutil.Process(pid).children(recursive=True)
                    ]
        self._list_due_s = now_s + max(_LIST_EVERY_S, budget.rest_s)

    def _share(self, workers: dict[int, int], now_s: float) -> int | None:
        """The kernel walks every page for this, so one worker is read, and less often."""
        if now_s < self._share_due_s or not workers:
            return None
        # Smaller children, such as a resource tracker, were not forked with the dataset.
        pid = min(pid for pid, held in workers.items() if held >= max(workers.values()) / 2)
        with CpuBudget(_SHARE_FOR_PAGES) as budget:
            share = _bytes(pid, "smaps_rollup", "Pss_Anon", "SwapPss")
        self._share_due_s = now_s + budget.rest_s
        return share
