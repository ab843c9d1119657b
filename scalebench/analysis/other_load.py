"""How much of a window's time may be the fault of processes that are not the job's."""

from typing import NamedTuple

import numpy as np

from scalebench.records import HostSample, Queued, Window
from scalebench.store.reading import TrialData

SATURATED = 0.8
"""Cores count as full once this share of them is busy."""


class Load(NamedTuple):
    """Of one window, on the node that others disturbed most."""

    delay: float = 0.0
    """The share of the window for which others kept a rank off the CPU."""
    reader_delay: float = 0.0
    """The same for the loader's workers, which are not timed, as a share of the wait for data."""
    fills_cores: bool = False
    """Whether the job itself kept the cores busy."""


def queued_shares(data: TrialData, window: Window) -> np.ndarray | None:
    """By rank, the share of the window that its main thread, and all threads, waited for a core."""
    totals = np.zeros((len(data.ranks), 3))
    for total, rank in zip(totals, data.ranks, strict=True):
        for queued in rank.all(Queued):
            if queued.window == window:
                total += queued.wall_s, queued.main_s, queued.all_s
    return np.minimum(1, totals[:, 1:] / totals[:, :1]) if totals[:, 0].all() else None


def _cores_used(samples: list[HostSample], steps: np.ndarray) -> list[float]:
    """By everyone, by the job and by the hypervisor, during these steps of one rank."""
    at_s = [sample.at_s for sample in samples]
    spans_s = steps["end_s"] - steps["wall_s"], steps["end_s"]
    totals = np.array([(s.cpu_busy_s, s.cpu_own_s, s.cpu_steal_s or 0) for s in samples])
    grown = (np.diff(np.interp(spans_s, at_s, total), axis=0).sum() for total in totals.T)
    return [float(seconds / steps["wall_s"].sum()) for seconds in grown]


def load_during(data: TrialData, window: Window, cores: float) -> Load:
    steps, queued = data.window(window), queued_shares(data, window)
    per_node, loads = data.per_node or data.trial.devices, [Load()]
    for node, records in enumerate(data.telemetry if steps.size else ()):
        samples = [r for r in records if isinstance(r, HostSample) and r.cpu_busy_s is not None]
        if len(samples) < 2:
            continue
        ranks = slice(node * per_node, (node + 1) * per_node)
        busy, own, stolen = _cores_used(samples, steps[ranks.start])
        # The job's ranks also wait for each other's cores. That is contention, and no noise.
        others = max(0.0, 1 - own / busy) if busy > 0 else 0.0
        waited = min(1.0, busy / cores) if queued is None else float(queued[ranks, 1].max())
        loads.append(
            Load(
                delay=min(1.0, others * waited + stolen / cores),
                reader_delay=others * min(1.0, own) if busy >= SATURATED * cores else 0.0,
                fills_cores=own >= SATURATED * cores,
            )
        )
    delays, reader_delays, filled = zip(*loads, strict=True)
    return Load(max(delays), max(reader_delays), any(filled))
