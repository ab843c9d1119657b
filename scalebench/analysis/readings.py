"""One node's telemetry over time. A reading that was never taken is left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalebench.records import GpuSample, HostSample, Record


class Series(NamedTuple):
    at_s: np.ndarray
    """Since the start of the span that was asked for."""
    values: np.ndarray


Readings = dict[str, Series]

# As in `results.Gpu`: memory and temperature are the worst card's, and the rest are means.
_GPU_MEANS = ("util_pct", "power_w", "clock_mhz")
_GPU_MAXIMA = ("memory_bytes", "temperature_c")


def group_starts(length: int, most: int) -> np.ndarray:
    """Groups are equally long but for the last: unequal ones would beat against a period."""
    return np.arange(0, length, max(1, -(-length // most)))


def weighted_means(values: np.ndarray, weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of each group's known values."""
    known = np.isfinite(values) & np.isfinite(weights)
    values, weights = np.where(known, values, 0.0), np.where(known, weights, 0.0)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)


def readings(
    telemetry: Sequence[Record],
    span_s: tuple[float, float],
    most: int,
    previous: HostSample | None = None,
) -> Readings:
    """`previous` is the last sample of the span before this one, for the first rate to start at."""
    began_s, ended_s = span_s
    cards = [s for s in telemetry if isinstance(s, GpuSample) and began_s <= s.at_s <= ended_s]
    host = [s for s in telemetry if isinstance(s, HostSample) and began_s <= s.at_s <= ended_s]
    host = [previous, *host] if previous else host
    found = {}
    for name, (at_s, values) in (_cards(cards, most) | _host(host, most)).items():
        if (known := np.isfinite(values)).any():
            found[name] = Series(at_s[known] - began_s, values[known])
    return found


def _column(samples: Sequence[Record], name: str) -> np.ndarray:
    return np.array([getattr(sample, name) for sample in samples], dtype=float)


def _cards(samples: Sequence[GpuSample], most: int) -> Readings:
    if not samples:
        return {}
    # Groups hold whole rounds of the cards, or a mean would jump with the cards that it caught.
    rounds = [0]
    seen: set[str] = set()
    for index, sample in enumerate(samples):
        if sample.uuid in seen:
            rounds.append(index)
            seen.clear()
        seen.add(sample.uuid)
    starts = np.array(rounds)[group_starts(len(rounds), most)]
    equal = np.ones(len(samples))
    at_s = weighted_means(_column(samples, "at_s"), equal, starts)
    values = {name: weighted_means(_column(samples, name), equal, starts) for name in _GPU_MEANS}
    values |= {name: np.fmax.reduceat(_column(samples, name), starts) for name in _GPU_MAXIMA}
    return {f"gpu_{name}": Series(at_s, column) for name, column in values.items()}


def _host(samples: Sequence[HostSample], most: int) -> Readings:
    if len(samples) < 2:
        return {}
    starts = group_starts(len(samples) - 1, most)
    edges = np.append(starts, len(samples) - 1)
    at_s = _column(samples, "at_s")[edges]

    def rate(total: str) -> Series:
        with np.errstate(divide="ignore", invalid="ignore"):
            return Series(at_s[1:], np.diff(_column(samples, total)[edges]) / np.diff(at_s))

    memory_bytes = np.fmax.reduceat(_column(samples[1:], "memory_bytes"), starts)
    return {
        "cpu_busy_cores": rate("cpu_busy_s"),
        "disk_read_bytes_per_s": rate("disk_read_bytes"),
        "host_memory_bytes": Series(at_s[1:], memory_bytes),
    }
