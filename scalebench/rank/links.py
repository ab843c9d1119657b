"""The task of `scalebench comm`: every collective at every size, then pairs of ranks."""

import itertools
import time

import torch
import torch.distributed as dist

from scalebench.rank import collectives
from scalebench.rank.group import reduced_on
from scalebench.rank.runtime import JoinedRank
from scalebench.records import Exchanged, Finished
from scalebench.settings.declarations import Collective
from scalebench.settings.plan import Plan
from scalebench.text import humanize

SMALLEST_BYTES = 64
LARGEST_CPU_BYTES = 16 << 20
_GROWTH = 4
_ALL_PAIRS_UP_TO = 16
_PAIR_SHARE = 0.25
Pair = tuple[int, int]


def exchange(rank: JoinedRank) -> Finished:
    request = rank.request
    usual = LARGEST_CPU_BYTES if rank.plan.device == "cpu" else collectives.LARGEST_BYTES
    largest = request.max_bytes or max(usual, request.min_bytes or 0)
    sizes = [request.min_bytes or min(SMALLEST_BYTES, largest)]
    while sizes[-1] < largest:
        sizes.append(min(largest, sizes[-1] * _GROWTH))
    has_pairs = rank.trial.devices == rank.plan.sizes[-1] and not rank.trial.repeat
    for_sizes = 1 - _PAIR_SHARE if has_pairs else 1
    for done, collective in enumerate(request.collectives):
        share = for_sizes / (len(request.collectives) - done)
        _time_sizes(rank, collective, sizes, time.monotonic() + share * rank.left_s)
    transports = rank.group.transports()
    if has_pairs:
        _time_pairs(rank, min(largest, usual // 4))
    return Finished(steps=0, transports=transports)


def _time_sizes(rank: JoinedRank, collective: Collective, sizes: list[int], until_s: float) -> None:
    request, ranks = rank.request, rank.trial.devices
    where = reduced_on(rank.plan.backend, rank.device.where)
    try:
        collectives.prepare(collective, collectives.ELEMENT_BYTES * ranks, where).run()
    except (RuntimeError, NotImplementedError) as error:
        # A backend's own failure may use the same words, as in "peer access is not supported".
        if isinstance(error, dist.DistError) or not _is_unsupported(error):
            raise
        rank.note(f"The {rank.plan.backend} backend has no {collective} on {rank.plan.device}.")
        return
    for size in dict.fromkeys(collectives.whole_size(collective, size, ranks) for size in sizes):
        if not size:
            continue
        began_s = time.monotonic()
        rank.out.write(
            collectives.measure(collective, size, where, rank.group, request.steps, request.warmup)
        )
        now_s = time.monotonic()
        is_late = now_s + _GROWTH * (now_s - began_s) > until_s and 2 * size < sizes[-1]
        if rank.group.most(is_late and not request.max_bytes):
            rank.note(
                f"The time budget stopped {collective} at {humanize.size(size)} on {ranks} devices."
            )
            return


def _is_unsupported(error: Exception) -> bool:
    said = str(error).lower()
    phrases = ("not support", "unsupported", "not implemented", "no backend type")
    return isinstance(error, NotImplementedError) or any(phrase in said for phrase in phrases)


def rounds_of_pairs(plan: Plan, devices: int) -> list[list[Pair]]:
    """The pairs of one round run at once, and share no node.

    All pairs would take hours on a cluster. There, each rank meets those of its own node, and its
    counterpart on the next: that still crosses every card's links.
    """
    each = plan.on_first_node(devices)
    if devices <= max(_ALL_PAIRS_UP_TO, each):
        return [[pair] for pair in itertools.combinations(range(devices), 2)]
    starts = range(0, devices, each)
    rounds = [[(s + a, s + b) for s in starts] for a, b in itertools.combinations(range(each), 2)]
    rounds += [
        [(s + a, s + a + each) for s in starts[odd::2]] for a in range(each) for odd in (0, 1)
    ]
    return [kept for pairs in rounds if (kept := [pair for pair in pairs if pair[1] < devices])]


def _time_pairs(rank: JoinedRank, size_bytes: int) -> None:
    # gloo sends from host memory only.
    where = torch.device("cpu") if rank.plan.backend == "gloo" else rank.device.where
    count = max(1, size_bytes // collectives.ELEMENT_BYTES)
    for pairs in rounds_of_pairs(rank.plan, rank.trial.devices):
        if rank.group.most(rank.left_s < 0 and not rank.request.max_bytes):
            rank.note("The time budget left some pairs of ranks untimed.")
            return
        for pair in (pair for pair in pairs if rank.index in pair):
            sent = collectives.pattern(range(pair[0], pair[0] + 1), count, where)
            back = torch.zeros_like(sent)
            # The first trip opens the connection.
            trips_s = [_round_trip(rank.index, pair, sent, back) for _ in range(3)][1:]
            if rank.index == pair[0]:
                rank.out.write(
                    Exchanged(
                        collective="pair",
                        size_bytes=count * collectives.ELEMENT_BYTES,
                        time_s=min(trips_s) / 2,
                        wrong=int((back != sent).sum()),
                        pair=pair,
                    )
                )


def _round_trip(rank: int, pair: Pair, sent: torch.Tensor, back: torch.Tensor) -> float:
    there_and_back = [(dist.isend, sent), (dist.irecv, back)]
    echo = [(dist.irecv, back), (dist.isend, back)]
    began_s = time.perf_counter()
    for operation, tensor in there_and_back if rank == pair[0] else echo:
        # As a batch, NCCL uses the group's own communicator and opens none for the pair.
        for work in dist.batch_isend_irecv([dist.P2POp(operation, tensor, sum(pair) - rank)]):
            work.wait()
    collectives.finish_work(sent.device)
    return time.perf_counter() - began_s
