"""Finds memory that keeps growing, in the samples of one node."""

import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from scalebench.records import MemorySample, RankMemory

_PARTS = 4
# Activations make a rank's samples jump, and so few could line up by chance.
_FEWEST_OF_A_RANK = 6
_LEAST_BYTES = 16 << 20
# A new worker copies a few megabytes of the interpreter's own pages.
_LEAST_PER_WORKER = 8 << 20
_LATEST_END_S = 30 * 24 * 3600
# The allocator needs more than the bytes that it is asked for.
_KEPT_SLACK = 1.25
Holder = Literal["rank", "workers", "inherited"]
"""`inherited` stands for workers that copy the pages which they got through fork."""


class Growth(NamedTuple):
    holder: Holder
    ranks: tuple[int, ...]
    bytes_per_s: float
    """On all those ranks together."""
    free_bytes: int
    most_bytes: int | None
    """How much more it can grow, if that is bounded."""

    @property
    def runs_out_s(self) -> float | None:
        """From the last sample on. None if it stops before that."""
        if self.most_bytes is not None and self.most_bytes < self.free_bytes:
            return None
        return self.free_bytes / self.bytes_per_s


def _steady_rate(at_s: np.ndarray, held: np.ndarray, least_bytes: float) -> float:
    """Bytes per second, if every part of the time adds its share; else 0.

    Each part counts by its lowest sample, as activations and batches come and go.
    """
    if len(held) < _PARTS:
        return 0.0
    cuts = np.searchsorted(at_s, np.linspace(at_s[0], at_s[-1], _PARTS, endpoint=False))
    parts = np.split(np.arange(len(held)), np.unique(cuts)[1:])
    # The last sample shows a cache that filled up within the last part.
    lows = np.unique([*(part[held[part].argmin()] for part in parts), len(held) - 1])
    rate, start = np.polyfit(at_s[lows] - at_s[0], held[lows], 1)
    scatter = np.median(np.abs(held - start - rate * (at_s - at_s[0])))
    if len(lows) < _PARTS or rate * np.ptp(at_s) < max(least_bytes, 10 * scatter):
        return 0.0
    rises, spans_s = np.diff(held[lows]), np.diff(at_s[lows])
    # A span of one sample may fall between two steps, in which nothing is added.
    is_long = (np.diff(lows) > 1) | (len(held) < 2 * _PARTS)
    return float(rate) if (rises >= rate * spans_s / 2)[is_long].all() else 0.0


def _rate(series: list[tuple[float, int]], least_bytes: float) -> float:
    """Over the whole time or, for growth that began late, over its second half."""
    if not series:
        return 0.0
    at_s, held = np.array(series, float).T
    late = at_s >= (at_s[0] + at_s[-1]) / 2
    rate = _steady_rate(at_s, held, least_bytes)
    if not rate and late.sum() >= 2 * _PARTS:
        rate = _steady_rate(at_s[late], held[late], least_bytes)
    return rate


def _rates(series: list[tuple[float, RankMemory]], kept_bytes: int) -> dict[Holder, float]:
    span_s = series[-1][0] - series[0][0]
    own = _rate([(at_s, m.own_bytes) for at_s, m in series], _LEAST_BYTES)
    if len(series) < _FEWEST_OF_A_RANK or own * span_s < _KEPT_SLACK * kept_bytes + _LEAST_BYTES:
        own = 0.0
    # Other workers, such as those for validation, come and go.
    workers = statistics.mode(memory.workers for _, memory in series)
    series = [(at_s, memory) for at_s, memory in series if memory.workers == workers]
    least = max(_LEAST_BYTES, _LEAST_PER_WORKER * workers)
    new = _rate([(at_s, m.workers_bytes) for at_s, m in series], least)
    shares = [(at_s, workers * s) for at_s, m in series if (s := m.one_workers_share_bytes)]
    return {
        "rank": own and own - kept_bytes / span_s,
        "workers": new,
        "inherited": 0.0 if new else _rate(shares, least),
    }


def growth(samples: Sequence[MemorySample], kept_bytes: int = 0) -> Growth | None:
    """The fastest growth that lasts to the end of these samples, which must follow the warm-up.

    `kept_bytes` is what scalebench itself added to each rank meanwhile.
    """
    by_rank: dict[int, list[tuple[float, RankMemory]]] = {}
    for sample in samples:
        for memory in sample.ranks:
            by_rank.setdefault(memory.rank, []).append((sample.at_s, memory))
    growing: dict[Holder, dict[int, float]] = {}
    for rank, series in by_rank.items():
        for holder, rate in _rates(series, kept_bytes).items():
            if rate:
                growing.setdefault(holder, {})[rank] = rate
    if not growing:
        return None
    holder, rates = max(growing.items(), key=lambda item: sum(item[1].values()))
    most_bytes = None
    if holder == "inherited":
        # One worker was read. The others, and those of the other ranks, hold the same dataset.
        rank, rate = rates.popitem()
        last = [memory for _, memory in by_rank[rank] if memory.one_workers_share_bytes][-1]
        rates = {
            other: rate for other, series in by_rank.items() if any(m.workers for _, m in series)
        }
        shared = last.workers_bytes - last.workers * (last.one_workers_share_bytes or 0)
        most_bytes = len(rates) * max(0, shared)
    found = Growth(holder, tuple(rates), sum(rates.values()), samples[-1].free_bytes, most_bytes)
    return found if found.free_bytes < found.bytes_per_s * _LATEST_END_S else None
