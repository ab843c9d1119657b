"""What a measured run says of each part of a step: work, its spread, the link and the reader."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalebench.analysis.attribution import costs
from scalebench.analysis.findings.rules import NOTABLE_UNCONFIRMED, SATURATED
from scalebench.analysis.findings.scaling import work_s
from scalebench.analysis.measured_links import sharing
from scalebench.analysis.stats import mean
from scalebench.link_model import Curve, Link, bus_factor
from scalebench.records import Reading, Window
from scalebench.results import Point
from scalebench.store.reading import TrialData

# A reader that gives less than this of the smallest size's rate per device has met a shared limit.
_STILL_SCALING = 0.85


@dataclass(frozen=True)
class Measured:
    """One size. Times are seconds per step."""

    point: Point
    nodes: int
    on_node: int
    """The ranks on the fullest one."""
    step_s: float
    cached_s: float
    exposed_s: float
    """Communication that no computing hides."""
    own_s: float
    """The usual rank's mean work."""
    slow_s: np.ndarray
    """By how much each rank that is always slower exceeds that."""
    jitter_s: np.ndarray
    """Each step's work less its rank's usual, over all ranks."""
    ceiling_fps: float | None
    reader_busy: float | None

    @property
    def devices(self) -> int:
        return self.point.devices


def measured(point: Point, launches: Sequence[TrialData]) -> Measured:
    assert point.step_s and point.fps and point.phases_s

    def step_s(window: Window) -> float | None:
        found = costs(launches, window)
        return (
            None
            if found is None
            else float(found.mean()) * (point.global_batch or 0) / point.devices
        )

    reals = [launch.window("real") for launch in launches]
    waited_s = mean((real["data_s"] + real["transfer_s"]).max(axis=0).mean() for real in reals) or 0
    cached_s, lockstep_s = step_s("cached") or point.step_s - waited_s, step_s("lockstep")
    # With no experiment, the timers: the last rank to arrive waits for the exchange alone.
    exposed_s = mean(real["sync_s"].min(axis=0).mean() for real in reals) or 0.0
    works = [work_s(real) for real in reals]
    if lockstep_s:
        exposed_s = max(0.0, cached_s - lockstep_s)
    alone: Window = "free" if point.devices > 1 else "cached"
    if step_s("free") and all(launch.window(alone).size for launch in launches):
        works = [launch.window(alone)["wall_s"] for launch in launches]
    # What the run could not tell from zero is noise, which must not be scaled up as a cause.
    if "communication" in point.unresolved:
        exposed_s = 0.0
    work = np.concatenate(works, axis=1)
    by_rank = work.mean(axis=1)
    noise_s = math.sqrt(work.var(axis=1).mean() / work.shape[1])
    is_slow = by_rank > np.sort(by_rank)[(len(work) - 1) // 2] + 4 * noise_s
    if "straggler" in point.unresolved:
        is_slow[:] = False
    own_s = float(by_rank[~is_slow].mean())
    readings = [r for launch in launches for r in launch.all(Reading)]
    starved = 1 - cached_s / point.step_s >= NOTABLE_UNCONFIRMED
    return Measured(
        point=point,
        nodes=point.nodes or 1,
        on_node=min(point.devices, launches[0].per_node or point.devices),
        step_s=point.step_s,
        cached_s=cached_s,
        exposed_s=exposed_s,
        own_s=own_s,
        slow_s=by_rank[is_slow] - own_s,
        jitter_s=np.sort(work - np.where(is_slow, by_rank, own_s)[:, None], axis=None),
        # A script's reader is never run alone; one that starves it shows its ceiling even so.
        ceiling_fps=point.reader_ceiling_fps or (point.fps if starved else None),
        reader_busy=mean(reading.cpu_busy for reading in readings),
    )


def slowest_s(size: Measured, devices: int) -> float:
    """How much longer than the usual rank the slowest of so many takes, on average."""
    if devices == 1:
        return 0.0
    jitter = np.quantile(size.jitter_s, (np.arange(400) + 0.5) / 400)
    shifts, counts = np.unique(size.slow_s[: devices - 1].round(4), return_counts=True)
    groups = [(0.0, devices - counts.sum()), *zip(shifts, counts, strict=True)]
    times = np.unique(np.concatenate([jitter + shift for shift, _ in groups]))
    # The chance that all are done by a time is the product of each one's chance.
    done = np.ones(len(times))
    for shift, count in groups:
        done *= (np.searchsorted(jitter + shift, times, "right") / len(jitter)) ** count
    return max(0.0, float((times * np.diff(done, prepend=0)).sum()))


def link_of(sizes: Sequence[Measured], gradient_bytes: float, is_ring: bool) -> Link | None:
    """The link that these sizes measured, which all lie within a node or all cross nodes."""
    if not sizes:
        return None
    curves, last = tuple(_curve(size, gradient_bytes) for size in sizes), sizes[-1]
    if last.nodes > 1:
        return Link("as measured", "network", curves[-1:], is_ring=is_ring)
    timed = [curve for curve, size in zip(curves, sizes, strict=True) if size.point.link]
    link, shared = last.point.link, 0.0
    if link:
        shared = sharing(timed, link.broadcast_s and link.all_reduce_s / link.broadcast_s)
    return Link("as measured", "measured", curves, shared, is_ring)


def _curve(size: Measured, gradient_bytes: float) -> Curve:
    """Where the link was not timed alone, as in a script, what the steps waited stands for it."""
    link = size.point.link
    transfer_s = link.transfer_s(gradient_bytes) if link else size.exposed_s
    sent_bytes = max(gradient_bytes, 1) * bus_factor("all_reduce", size.devices)
    return Curve(size.devices, link.latency_s if link else 0.0, sent_bytes / max(transfer_s, 1e-12))


@dataclass(frozen=True)
class Reader:
    """Ceilings in samples a second; infinite where none was seen."""

    per_device: float = math.inf
    per_node: float = math.inf
    in_all: float = math.inf
    was_reached: bool = False

    def ceiling_fps(self, devices: int, nodes: int) -> float:
        return min(self.per_device * devices, self.per_node * nodes, self.in_all)


def reader_of(sizes: Sequence[Measured], is_remote: bool) -> Reader:
    known = [(size, size.ceiling_fps) for size in sizes if size.ceiling_fps]
    if not known:
        return Reader()
    first, first_fps = known[0]
    # If the smallest size was not starved, its reader gives at least what it consumed.
    each = first_fps / first.devices if first is sizes[0] else math.inf
    last, last_fps = next((pair for pair in reversed(known) if pair[0].nodes == 1), known[0])
    busy = last.reader_busy or 0
    is_flat = last_fps < _STILL_SCALING * each * last.devices
    per_node = last_fps / last.nodes if is_flat else math.inf
    if not is_flat and busy >= 0.2:
        per_node = last_fps / last.nodes / busy
    in_all = last_fps if is_flat and is_remote and busy < SATURATED else math.inf
    widest, widest_fps = known[-1]
    if widest.nodes > 1:
        expected = min(each * widest.devices, per_node * widest.nodes)
        in_all = widest_fps if widest_fps < _STILL_SCALING * expected else math.inf
    return Reader(each, per_node, in_all, is_flat or busy >= SATURATED or in_all < math.inf)
