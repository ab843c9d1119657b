"""Cuts telemetry to the measured window. Cards are matched to ranks by UUID."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from scalebench.analysis.stats import largest, mean
from scalebench.analysis.timing import Timing
from scalebench.records import GpuSample, HostSample, Paused, Started
from scalebench.results import Gpu, Host
from scalebench.store.reading import RankData

# CPU times are counted in ticks, which say little over less than this.
_SHORTEST_LOAD_S = 1.0
Span = tuple[float, float]


def _span(launch: Timing, node: int, to_the_end: bool = False) -> Span:
    """The measured window on that node's clock. An imported log has NaN, which holds no reading."""
    if launch.log:
        # A line is printed when its steps are over, so the window opens with the line before.
        seen_s = [*launch.log.warmup["seen_s"][-1:], *launch.log.measured["seen_s"][[0, -1]]]
        return seen_s[0], seen_s[-1]
    rank = launch.data.ranks[node * (launch.data.per_node or 0)]
    real = rank.window("real")
    last = rank.steps if to_the_end else real
    return real["end_s"][0] - real["wall_s"][0] * real["steps"][0], last["end_s"][-1]


def _longest_unpaused(span: Span, pauses: Sequence[Paused]) -> Span:
    """Running totals stand still in a pause, so a rate across one would be too low."""
    parts = [span]
    for pause in pauses:
        before = [(began_s, min(ended_s, pause.began_s)) for began_s, ended_s in parts]
        after = [(max(began_s, pause.ended_s), ended_s) for began_s, ended_s in parts]
        parts = [part for part in before + after if part[0] < part[1]]
    return max(parts, key=lambda part: part[1] - part[0], default=(0.0, 0.0))


def within(launch: Timing, node: int, kind: Any, to_the_end: bool = False) -> list[Any]:
    began_s, ended_s = _longest_unpaused(_span(launch, node, to_the_end), launch.data.pauses[node])
    samples: list[Any] = [each for each in launch.data.telemetry[node] if isinstance(each, kind)]
    return [sample for sample in samples if began_s <= sample.at_s <= ended_s]


def _rate(samples: Sequence[Any], total: str, shortest_s: float = 0.0) -> float | None:
    """How fast a running total grew."""
    known = [sample for sample in samples if getattr(sample, total) is not None]
    if len(known) < 2 or known[-1].at_s - known[0].at_s <= shortest_s:
        return None
    first, last = known[0], known[-1]
    return (getattr(last, total) - getattr(first, total)) / (last.at_s - first.at_s)


def uuid_of(rank: RankData) -> str | None:
    started = rank.first(Started)
    return started.card.uuid if started and started.card else None


def gpu_views(launches: Sequence[Timing]) -> list[Gpu]:
    """One per rank; or, as a log names no ranks, one per card that was sampled."""
    by_owner: dict[int | str | None, list[list[GpuSample]]] = {}
    for launch in launches:
        data = launch.data
        by_card: dict[tuple[int, str | None], list[GpuSample]] = {}
        for node in range(data.nodes):
            for sample in within(launch, node, GpuSample):
                by_card.setdefault((node, sample.uuid), []).append(sample)
        for rank, own in enumerate(data.ranks):
            samples = by_card.get((data.node_of(rank), uuid_of(own)), [])
            by_owner.setdefault(rank, []).append(samples)
        if launch.log:
            for (_, uuid), samples in by_card.items():
                by_owner.setdefault(uuid, []).append(samples)
    return [_gpu(runs) for runs in by_owner.values()]


def _gpu(runs: list[list[GpuSample]]) -> Gpu:
    samples = [sample for run in runs for sample in run]
    reasons = [sample.throttle for sample in samples if sample.throttle is not None]
    seen = Counter(reason for given in reasons for reason in given)
    # The energy counter is exact, where a power reading is an average that lags.
    power_w = mean(_rate(run, "energy_j") or None for run in runs)
    return Gpu(
        util_pct=mean(sample.util_pct for sample in samples),
        memory_bytes=largest(sample.memory_bytes for sample in samples),
        power_w=power_w or mean(sample.power_w for sample in samples),
        temperature_c=largest(sample.temperature_c for sample in samples),
        clock_mhz=mean(sample.clock_mhz for sample in samples),
        throttled={name: n / len(reasons) for name, n in seen.items()} if reasons else None,
    )


def _other_load(samples: Sequence[HostSample]) -> float | None:
    busy = _rate(samples, "cpu_busy_s", _SHORTEST_LOAD_S)
    own = _rate(samples, "cpu_own_s", _SHORTEST_LOAD_S)
    return None if busy is None or own is None else max(0.0, busy - own)


def host_view(launches: Sequence[Timing]) -> Host:
    """The node that others disturbed most, or else the busiest: it sets the pace."""
    views = [_host(launches, node) for node in range(launches[0].data.nodes)]
    return max(views, key=lambda v: (round(v.other_load_cores or 0, 1), v.cpu_busy_cores or 0))


def _host(launches: Sequence[Timing], node: int) -> Host:
    real = [within(launch, node, HostSample) for launch in launches]
    # Load from outside spoils the controlled windows as much as the real one.
    whole = [within(launch, node, HostSample, to_the_end=True) for launch in launches]
    samples = [sample for run in real for sample in run]
    return Host(
        cpu_busy_cores=mean(_rate(run, "cpu_busy_s") for run in real),
        other_load_cores=largest(map(_other_load, whole)),
        steal_cores=largest(_rate(run, "cpu_steal_s", _SHORTEST_LOAD_S) for run in whole),
        memory_bytes=largest(sample.memory_bytes for sample in samples),
        disk_read_bytes_per_s=mean(_rate(run, "disk_read_bytes") for run in real),
        worker_threads=mean(s.worker_threads / s.workers for s in samples if s.workers),
        worker_cores=largest(sample.worker_cores for sample in samples),
    )
