"""Ways in which the machine or its settings distort the result."""

import itertools
from collections.abc import Iterator

from scalebench.analysis import links, stats
from scalebench.analysis.advice import sentence
from scalebench.analysis.findings.rules import NOTABLE, Evidence, Seen, rule
from scalebench.records import Neighbours
from scalebench.settings import environment
from scalebench.text import humanize

_BUSY = 0.65
_OTHER_LOAD_CORES = 0.4
_OTHER_LOAD_SHARE = 0.1
_THROTTLED_SHARE = 0.2


@rule("oversubscribed", certain=True)
def oversubscribed(size: Evidence) -> Iterator[Seen]:
    point, workers = size.point, size.built.loader.workers
    cards = [(rank.node, rank.card.uuid or rank.card.index) for rank in point.ranks if rank.card]
    if len(set(cards)) < len(cards):
        yield Seen(
            f"{point.devices} ranks share {humanize.count(len(set(cards)), 'card')}.",
            "Give each rank a card of its own with --device-ids.",
        )
    ranks = size.ranks_on_node
    computing = 1 if point.emulated else ranks
    threads, busy = computing * size.plan.threads, size.own_cores
    # Ranks that mostly wait can share cores at no cost; a window too short to sample gets no pass.
    crowded = threads > size.cores and (busy is None or busy >= _BUSY * size.cores)
    if crowded or (threads + ranks * workers > size.cores and size.cores_saturated):
        loaders = f" and {humanize.count(ranks * workers, 'loader worker')}" if workers else ""
        levers = {"threads": size.plan.threads > 1, "workers": workers > 0}
        lower = [f"lower {size.advice.name(name)}" for name, can in levers.items() if can]
        if ranks > 1:
            lower.append("use fewer ranks")
        yield Seen(
            f"{humanize.count(threads, 'compute thread')}{loaders} compete for "
            f"{humanize.count(size.cores, 'core')}, so the figures show the sharing of cores.",
            sentence(*lower, "use a machine with more cores"),
        )


@rule("noisy-machine", reads="both", certain=True)
def noisy_machine(size: Evidence) -> Iterator[Seen]:
    # An imported log ran on a machine that we never saw.
    if not size.machines:
        return
    host = size.point.host
    enough = max(_OTHER_LOAD_CORES, _OTHER_LOAD_SHARE * size.cores)
    signs = [
        f"{who} took {cores:.1f} of {humanize.count(size.cores, 'core')}"
        for who, cores in (
            ("other processes", host.other_load_cores or 0),
            ("the hypervisor", host.steal_cores or 0),
        )
        if cores >= enough
    ]
    nodes = (launch.telemetry[node] for launch in size.launches for node in range(launch.nodes))
    records = itertools.chain.from_iterable(nodes)
    if shared := {record.uuid for record in records if isinstance(record, Neighbours)}:
        signs.append(f"other processes were on {humanize.count(len(shared), 'card')}")
    if signs:
        yield Seen(
            f"While this size ran, {humanize.series(signs)}. FPS and its causes may be off.",
            "Measure again when the machine is quiet; `scalebench doctor` checks that.",
        )


@rule("throttling", certain=True)
def throttling(size: Evidence) -> Iterator[Seen]:
    full_mhz = stats.largest(rank.gpu.clock_mhz for p in size.points for rank in p.ranks)
    hit = []
    for rank in size.point.ranks:
        clock_mhz = rank.gpu.clock_mhz
        slower = bool(full_mhz and clock_mhz and clock_mhz < (1 - NOTABLE) * full_mhz)
        # A busy card sits at its power cap by design; that matters only if its clock falls.
        reasons = [
            reason
            for reason, share in (rank.gpu.throttled or {}).items()
            if share >= _THROTTLED_SHARE and (reason != "power cap" or slower)
        ]
        if reasons:
            hit.append((clock_mhz or 0, rank.rank, reasons))
    if hit:
        _, worst, reasons = min(hit)
        gpu = size.point.ranks[worst].gpu
        yield Seen(
            f"{humanize.count(len(hit), 'card')} throttled. Rank {worst}'s ran at "
            f"{humanize.number(gpu.clock_mhz)} MHz and {humanize.number(gpu.temperature_c)} C "
            f"({humanize.series(reasons)}); the fastest clock was {humanize.number(full_mhz)} MHz.",
            "Check the card's cooling and power limit with its vendor's tool, such as nvidia-smi.",
            rank=worst if len(hit) == 1 else None,
        )


@rule("debug-setting", reads="both", certain=True)
def debug_setting(size: Evidence) -> Iterator[Seen]:
    # The environment is the same at every size, so it is told once.
    if size.point is [point for point in size.points if point.is_measured][-1]:
        # Another framework's command may use cards that torch does not see.
        has_cards = size.may_have_cards or size.request.job.is_logged
        found = (environment.problems(machine.environ, has_cards) for machine in size.machines)
        for problem in dict.fromkeys(itertools.chain.from_iterable(found)):
            yield Seen(problem.message, problem.fix)


@rule("slow-transport", certain=True)
def slow_transport(size: Evidence) -> Iterator[Seen]:
    transports = size.point.transports
    costly = size.point.resolved.get("communication", 0) >= NOTABLE
    # Many cards have no peer access, so host memory is worth a finding only when it costs.
    # Nor have many clusters RDMA.
    by_sockets = "NET/Socket" in transports and (costly or size.point.nodes == 1)
    if by_sockets or ("SHM" in transports and costly):
        through = "network sockets" if by_sockets else "host memory"
        yield Seen(*links.slow_transport(through, size.point.nodes), phase="sync")


@rule("wrong-result", certain=True)
def wrong_result(size: Evidence) -> Iterator[Seen]:
    if size.point.link and size.point.link.wrong:
        wrong = humanize.count(size.point.link.wrong, "wrong element")
        message = f"A test of the link gave {wrong}, so gradients may be corrupt as well."
        yield Seen(message, links.WRONG_RESULT_ACTION)
