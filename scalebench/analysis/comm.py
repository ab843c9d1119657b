"""A stored run of `comm` becomes its report, which names wrong results and slow links."""

from collections import Counter
from collections.abc import Iterator

from scalebench.analysis.common import NEVER_RAN, saved_fields
from scalebench.analysis.failures import verdict
from scalebench.analysis.link_kinds import is_beyond_bridge, one_name, usual_for
from scalebench.analysis.links import WRONG_RESULT_ACTION, exchanges_of, rows_of, slow_transport
from scalebench.records import Exchanged, Finished, Source, Started
from scalebench.results import CommReport, CommRow, CommSize, Finding, PairRow, Status
from scalebench.settings.plan import Plan
from scalebench.store.reading import RunData
from scalebench.text import humanize

_SLOW_PAIR = 0.4
_FEWEST_PAIRS = 3
# Below this a pair's time is latency, which the scheduler alone can treble.
_PAIR_BYTES = 1 << 20
# The presets are close to their sources from the size of a gradient bucket on.
_BUCKET_BYTES = 16 << 20


def summarise_links(run: RunData) -> CommReport:
    request, launches = run.request, list(run.trials.values())
    imported = run.header.command == "import"
    sources = [record for data in launches for record in data.logged if isinstance(record, Source)]
    sizes = []
    plan = run.setup.plan if run.setup else Plan(sizes=())
    for devices in plan.sizes:
        own = [data for data in launches if data.trial.devices == devices]
        failures = [] if imported else [verdict(data, request) for data in own] or [NEVER_RAN]
        done = [record for data in own for record in data.all(Finished)]
        said = (r.nodes for data in own for r in data.logged if isinstance(r, Source))
        sizes.append(
            CommSize(
                devices=devices,
                nodes=next(said, None) if imported else plan.nodes_for(devices),
                transports=tuple(sorted({name for each in done for name in each.transports})),
                failure=next(filter(None, failures), None),
            )
        )
    rows = rows_of(launches)
    exchanged = [(data, each) for data in launches for each in exchanges_of(data)]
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
    started = (each for data in launches for each in data.all(Started))
    card = one_name([*(s.card.name for s in started if s.card), *(s.card for s in sources)])
    # CPU ranks of one node have no link between them: a slow pair there was waiting for a core.
    linked = [pair for pair in pairs if plan.device != "cpu" or pair.nodes[0] != pair.nodes[1]]
    slow = [*_slow_pairs(linked, card)] or [*_slow_for_its_kind(rows, sizes, card)]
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
