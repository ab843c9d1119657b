"""Collectives' times become bandwidths, as nccl-tests defines them."""

from collections.abc import Iterable, Sequence
from statistics import median

from scalebench.link_model import bus_factor
from scalebench.records import Built, Exchanged
from scalebench.results import CommRow, Link
from scalebench.settings.declarations import TIMED_COLLECTIVES, Settings
from scalebench.store.reading import TrialData

WRONG_RESULT_ACTION = (
    "Peer access may be broken: turn off ACS and the IOMMU, and see whether NCCL_P2P_DISABLE=1 "
    "mends it."
)


def exchanged_bytes(request: Settings, built: Built) -> float:
    """The all-reduce that sends as much as one update does. FSDP also gathers weights, twice."""
    share = 1.5 if request.strategy == "fsdp" else 0.5 if request.grad_compression else 1.0
    return share * built.gradient_bytes


def exchanges_of(data: TrialData) -> list[Exchanged]:
    records = [*data.logged, *(record for rank in data.ranks for record in rank.records)]
    return [record for record in records if isinstance(record, Exchanged) and record.time_s > 0]


def rows_of(launches: Sequence[TrialData]) -> list[CommRow]:
    return comm_rows((data.trial.devices, each) for data in launches for each in exchanges_of(data))


def comm_rows(timed: Iterable[tuple[int, Exchanged]]) -> list[CommRow]:
    """From records, each with its number of devices."""
    found: dict[tuple[int, int, int], list[Exchanged]] = {}
    for devices, each in timed:
        if each.collective != "pair" and each.time_s > 0:
            key = TIMED_COLLECTIVES.index(each.collective), devices, each.size_bytes
            found.setdefault(key, []).append(each)
    rows = []
    for (index, devices, size_bytes), records in sorted(found.items()):
        # Every rank of a launch records the slowest one's time, so this is over launches.
        time_s = median(record.time_s for record in records)
        counts = [record.wrong for record in records if record.wrong is not None]
        algbw = size_bytes / time_s / 1e9
        rows.append(
            CommRow(
                collective=TIMED_COLLECTIVES[index],
                devices=devices,
                size_bytes=size_bytes,
                time_s=time_s,
                algbw_gb_s=algbw,
                busbw_gb_s=algbw * bus_factor(TIMED_COLLECTIVES[index], devices),
                wrong=sum(counts) if counts else None,
            )
        )
    return rows


def link_of(launches: Sequence[TrialData]) -> Link | None:
    """What a training launch measured of its link."""
    rows = rows_of(launches)
    reduced = [row for row in rows if row.collective == "all_reduce"]
    if not reduced:
        return None
    return Link(
        size_bytes=reduced[-1].size_bytes,
        all_reduce_s=reduced[-1].time_s,
        busbw_gb_s=reduced[-1].busbw_gb_s,
        latency_s=reduced[0].time_s,
        broadcast_s=next((row.time_s for row in rows if row.collective == "broadcast"), None),
        wrong=sum(row.wrong or 0 for row in rows),
    )


def slow_transport(through: str, nodes: int | None) -> tuple[str, str]:
    """A finding's message and action."""
    action = "Check peer access, /dev/shm and NCCL's settings with `scalebench doctor`."
    if (nodes or 1) > 1 and through == "network sockets":
        action = "If the nodes have InfiniBand or RoCE, let NCCL see it: drivers, NCCL_IB_HCA."
    return f"NCCL sends through {through}, not from card to card.", action
