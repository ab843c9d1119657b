"""Cuts telemetry to the measured window. Cards are matched to ranks by UUID."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from scalebench.analysis.stats import largest, mean
from scalebench.records import GpuSample, HostSample, Record, Started
from scalebench.results import Gpu, Host
from scalebench.store.reading import RankData, TrialData

# CPU times are counted in ticks, which say little over less than this.
_SHORTEST_LOAD_S = 1.0
Span = tuple[float, float]


def _span(rank: RankData, to_the_end: bool = False) -> Span:
    real = rank.window("real")
    last = rank.steps if to_the_end else real
    return real["end_s"][0] - real["wall_s"][0], last["end_s"][-1]


def _within(records: Sequence[Record], kind: Any, span: Span) -> list[Any]:
    samples: list[Any] = [sample for sample in records if isinstance(sample, kind)]
    return [sample for sample in samples if span[0] <= sample.at_s <= span[1]]


def _by_card(records: Sequence[Record], span: Span) -> dict[str | None, list[GpuSample]]:
    by_uuid: dict[str | None, list[GpuSample]] = {}
    for sample in _within(records, GpuSample, span):
        by_uuid.setdefault(sample.uuid, []).append(sample)
    return by_uuid


def _first_rank(launch: TrialData, node: int) -> RankData:
    """It shares a clock with that node's readings."""
    return launch.ranks[node * (launch.per_node or 0)]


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


def gpu_views(launches: Sequence[TrialData]) -> list[Gpu]:
    """One per rank."""
    by_rank: list[list[list[GpuSample]]] = [[] for _ in launches[0].ranks]
    for launch in launches:
        nodes = [
            _by_card(launch.telemetry[node], _span(_first_rank(launch, node)))
            for node in range(launch.nodes)
        ]
        for rank, (runs, own) in enumerate(zip(by_rank, launch.ranks, strict=True)):
            runs.append(nodes[launch.node_of(rank)].get(uuid_of(own), []))
    return [_gpu(runs) for runs in by_rank]


def cards_within(launches: Sequence[TrialData], spans: Sequence[Span]) -> list[Gpu]:
    """One per card that was sampled."""
    found = [_by_card(data.telemetry[0], span) for data, span in zip(launches, spans, strict=True)]
    return [_gpu([cards.get(uuid, []) for cards in found]) for uuid in found[0]]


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


def host_view(launches: Sequence[TrialData]) -> Host:
    """The node that others disturbed most, or else the busiest: it sets the pace."""
    views = [
        host_within(
            [launch.telemetry[node] for launch in launches],
            [_span(_first_rank(launch, node)) for launch in launches],
            # Load from outside spoils the controlled windows as much as the real one.
            [_span(_first_rank(launch, node), to_the_end=True) for launch in launches],
        )
        for node in range(launches[0].nodes)
    ]
    return max(views, key=lambda v: (round(v.other_load_cores or 0, 1), v.cpu_busy_cores or 0))


def host_within(
    launches: Sequence[Sequence[Record]], measured: Sequence[Span], watched: Sequence[Span]
) -> Host:
    real, whole = (
        [_within(records, HostSample, span) for records, span in zip(launches, spans, strict=True)]
        for spans in (measured, watched)
    )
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
