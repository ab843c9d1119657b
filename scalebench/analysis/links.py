"""Collectives' times become bandwidths, as nccl-tests defines them, and the report of `comm`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from scalebench.analysis.common import NEVER_RAN, saved_fields
from scalebench.analysis.failures import verdict
from scalebench.analysis.link_kinds import is_beyond_bridge, one_name, usual_for
from scalebench.link_model import bus_factor
from scalebench.records import Built, Exchanged, Finished, Source, Started
from scalebench.results import CommReport, CommRow, CommSize, Finding, Link, PairRow, Status
from scalebench.settings.declarations import TIMED_COLLECTIVES, Settings
from scalebench.settings.plan import Plan
from scalebench.store.reading import RunData, TrialData
from scalebench.text import humanize

WRONG_RESULT_ACTION = (
    "Peer access may be broken: turn off ACS and the IOMMU, and see whether NCCL_P2P_DISABLE=1 "
    "mends it."
)
_SLOW_PAIR = 0.4
_FEWEST_PAIRS = 3
# Below this a pair's time is latency, which the scheduler alone can treble.
_PAIR_BYTES = 1 << 20
# The presets are close to their sources from the size of a gradient bucket on.
_BUCKET_BYTES = 16 << 20


def exchanged_bytes(request: Settings, built: Built) -> float:
    """The all-reduce that sends as much as one update does. FSDP also gathers weights, twice."""
    share = 1.5 if request.strategy == "fsdp" else 0.5 if request.grad_compression else 1.0
    return share * built.gradient_bytes


def _exchanges(data: TrialData) -> list[Exchanged]:
    records = [*data.logged, *(record for rank in data.ranks for record in rank.records)]
    return [record for record in records if isinstance(record, Exchanged) and record.time_s > 0]


def _rows(launches: Sequence[TrialData]) -> list[CommRow]:
    return comm_rows((data.trial.devices, each) for data in launches for each in _exchanges(data))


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
    rows = _rows(launches)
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


def summarise_links(run: RunData) -> CommReport:
    request, launches = run.request, list(run.trials.values())
    imported = run.header.command == "import"
    sources = [record for data in launches for record in data.logged if isinstance(record, Source)]
    sizes = []
    plan = run.setup.plan if run.setup else Plan(sizes=())
    for devices in plan.sizes:
        own = [data for data in launches if data.trial.devices == devices]
        failures = [] if imported else [verdict(data, request) for data in own] or [NEVER_RAN]
        done = [record for data in own for rank in data.ranks for record in rank.all(Finished)]
        said = (r.nodes for data in own for r in data.logged if isinstance(r, Source))
        sizes.append(
            CommSize(
                devices=devices,
                nodes=next(said, None) if imported else plan.nodes_for(devices),
                transports=tuple(sorted({name for each in done for name in each.transports})),
                failure=next(filter(None, failures), None),
            )
        )
    rows = _rows(launches)
    exchanged = [(data, each) for data in launches for each in _exchanges(data)]
    pairs = [
        PairRow(
            ranks=each.pair,
            nodes=(data.node_of(each.pair[0]), data.node_of(each.pair[1])),
            size_bytes=each.size_bytes,
            gb_s=each.size_bytes / each.time_s / 1e9,
        )
        for data, each in exchanged
        if each.pair
    ]
    wrong = [(data.trial.devices, each) for data, each in exchanged if each.wrong]
    failed = [size.failure for size in sizes if size.failure]
    status: Status = "partial" if failed or not sizes else "ok"
    if wrong or (sizes and not rows and all(each.kind != "interrupted" for each in failed)):
        status = "failed"
    notes = [f"Read from {humanize.series(s.files)}: took {s.took}." for s in sources]
    notes += [f"The cards: {source.card}." for source in sources if source.card]
    started = (each for data in launches for rank in data.ranks for each in rank.all(Started))
    card = one_name([*(s.card.name for s in started if s.card), *(s.card for s in sources)])
    slow = [*_slow_pairs(pairs, card)] or [*_slow_for_its_kind(rows, sizes, card)]
    findings = [*_wrong_results(wrong), *slow, *_slow_transports(sizes)]
    return CommReport(
        status=status,
        rows=tuple(rows),
        pairs=tuple(sorted(pairs, key=lambda pair: pair.ranks)),
        sizes=tuple(sizes),
        findings=tuple(findings),
        **saved_fields(run, notes),
    )


def _wrong_results(wrong: list[tuple[int, Exchanged]]) -> Iterator[Finding]:
    if wrong:
        devices, first = wrong[0]
        what = (
            f"The echo between ranks {humanize.series(first.pair)}"
            if first.pair
            else first.collective
        )
        yield Finding(
            id="wrong-result",
            devices=devices,
            message=f"{what} of {humanize.size(first.size_bytes)} gave "
            f"{humanize.count(first.wrong or 0, 'wrong element')}. Do not train on these links.",
            action=WRONG_RESULT_ACTION,
        )


def _slow_for_its_kind(rows: list[CommRow], sizes: list[CommSize], card: str) -> Iterator[Finding]:
    largest = {row.devices: row for row in rows if row.collective == "all_reduce"}
    for size in sizes:
        row = largest.get(size.devices)
        if not (row and size.nodes == 1 and size.devices > 1 and row.size_bytes >= _BUCKET_BYTES):
            continue
        usual = usual_for(card, row.size_bytes, size.devices)
        if usual and row.busbw_gb_s < usual.slow_below:
            yield Finding(
                id="slow-link",
                devices=size.devices,
                message=f"An all-reduce of {humanize.size(row.size_bytes)} reached "
                f"{humanize.number(row.busbw_gb_s)} GB/s of bus bandwidth, where {usual}.",
                action="Check the links, peer access and NCCL's settings with `scalebench doctor`.",
            )


def _far_below(pairs: list[PairRow], card: str) -> tuple[float, list[PairRow]]:
    """The usual speed and the pairs far below it, slowest first. Each tier is judged apart."""
    if len(pairs) < _FEWEST_PAIRS:
        return 0.0, []
    # Not the median: with few ranks, one bad card is in half of the pairs.
    usual = sorted(pair.gb_s for pair in pairs)[(3 * len(pairs)) // 4]
    slow = sorted((p for p in pairs if p.gb_s < _SLOW_PAIR * usual), key=lambda p: p.gb_s)
    if not slow or slow[0].nodes[0] != slow[0].nodes[1]:
        return usual, slow
    # A fault singles out some cards. Bridges, meshes and sockets give all the same few neighbours.
    counts = Counter(rank for pair in slow for rank in pair.ranks)
    is_regular = len({counts[rank] for pair in pairs for rank in pair.ranks}) == 1
    if is_regular or is_beyond_bridge(card, slow[-1].size_bytes, slow[-1].gb_s):
        return _far_below(slow, card)
    return usual, slow


def _slow_pairs(pairs: list[PairRow], card: str) -> Iterator[Finding]:
    for across in (False, True):
        like = [
            p for p in pairs if (p.nodes[0] != p.nodes[1]) == across and p.size_bytes >= _PAIR_BYTES
        ]
        usual, slow = _far_below(like, card)
        if not slow:
            continue
        ranks = set.intersection(*(set(pair.ranks) for pair in slow))
        nodes = set.intersection(*(set(pair.nodes) for pair in slow)) if across else set()
        rank, node = (each.pop() if len(each) == 1 else None for each in (ranks, nodes))
        message = (
            f"{humanize.count(len(slow), 'pair')} of {len(like)} "
            f"{'across' if across else 'within'} "
            f"nodes ran far below the usual {humanize.number(usual)} GB/s. The slowest, ranks "
            f"{humanize.series(slow[0].ranks)}, had {humanize.number(slow[0].gb_s)}."
        )
        if rank is not None or node is not None:
            message += f" All involve {f'node {node}' if node is not None else f'rank {rank}'}."
        action = (
            "Check that node's adapter, cable and switch port."
            if across
            else (
                "See whether the topology explains it (`scalebench doctor`); else check the slot."
            )
        )
        devices = 1 + max(pair.ranks[1] for pair in pairs)
        yield Finding(
            id="slow-link", devices=devices, rank=rank, node=node, message=message, action=action
        )


def _slow_transports(sizes: list[CommSize]) -> Iterator[Finding]:
    for size in sizes:
        # Many clusters have no RDMA, so only sockets within a node are surely a fault.
        if "NET/Socket" in size.transports and size.nodes == 1:
            message, action = slow_transport("network sockets", size.nodes)
            yield Finding(id="slow-transport", devices=size.devices, message=message, action=action)


def slow_transport(through: str, nodes: int | None) -> tuple[str, str]:
    """A finding's message and action."""
    action = "Check peer access, /dev/shm and NCCL's settings with `scalebench doctor`."
    if (nodes or 1) > 1 and through == "network sockets":
        action = "If the nodes have InfiniBand or RoCE, let NCCL see it: drivers, NCCL_IB_HCA."
    return f"NCCL sends through {through}, not from card to card.", action
