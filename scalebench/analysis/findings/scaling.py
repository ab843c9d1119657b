"""The causes of lost linearity that lie in the ranks themselves."""

from collections.abc import Iterator

import numpy as np

from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.text import humanize


def work_s(real: np.ndarray) -> np.ndarray:
    return real["wall_s"] - real["sync_s"] - real["data_s"] - real["transfer_s"]


def _lower_median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[(len(values) - 1) // 2]


@rule("straggler")
def straggler(size: Evidence) -> Iterator[Seen]:
    works = [work_s(real) for real in size.reals]
    cost = size.cost_by_experiment("straggler")
    if cost:
        works = [launch.window("free")["wall_s"] for launch in size.launches]
    cost = cost or size.cost_by_timers([work.max(axis=0) - _lower_median(work) for work in works])
    if not cost:
        return
    slowest = {int(work.mean(axis=1).argmax()) for work in works}
    by_rank = np.mean([work.mean(axis=1) for work in works], axis=0)
    rank, usual_s = int(by_rank.argmax()), float(_lower_median(by_rank))
    # With unequal samples some rank is the slowest by chance, yet explains little of the wait.
    waited_s = np.mean([work.max(axis=0).mean() for work in works]) - usual_s
    stands_out = by_rank[rank] - usual_s >= 0.7 * waited_s
    if stands_out and (node := size.node_apart(by_rank - usual_s)) is not None:
        yield Seen(
            f"Waiting for {size.node_name(node)} {cost.phrase}. Its own step takes "
            f"{humanize.duration(by_rank[rank])}, against {humanize.duration(usual_s)} elsewhere.",
            f"Run `scalebench doctor` on node {node}, and compare its cores, cooling and other "
            "load with the rest; or leave it out.",
            node=node,
            rank=rank if len(size.plan.ranks_on(node, size.point.devices)) == 1 else None,
            cost=cost.share,
        )
        return
    if len(slowest) > 1 or not stands_out:
        action = (
            "Give ranks equal work in each step: batch samples of like length together, or "
            "accumulate gradients so that differences average out."
        )
        if size.cores_saturated:
            action = "The cores are all busy, so ranks take turns on them: give each its own."
        message = f"Waiting for the slowest rank {cost.phrase}; which rank that is keeps changing."
        yield Seen(message, action, cost=cost.share)
        return
    card, node = size.point.ranks[rank].card, size.point.ranks[rank].node
    spans = (size.point.nodes or 1) > 1
    action = f"Look for work that only rank {rank} does, such as logging or larger samples."
    if card:
        action += (
            f" To test its card (device {card.index}), reorder --device-ids: a bad card takes "
            "the delay with it."
        )
    message = (
        f"Waiting for rank {rank}{f' on {size.node_name(node)}' if spans else ''} {cost.phrase}. "
        "Its own step takes "
        f"{humanize.duration(by_rank[rank])}, "
        f"against {humanize.duration(usual_s)} for the median rank."
    )
    yield Seen(message, action, rank=rank, node=node if spans else None, cost=cost.share)


@rule("contention")
def contention(size: Evidence) -> Iterator[Seen]:
    cost = size.cost_by_experiment("contention")
    if not cost:
        return
    point = size.point
    action = (
        "Look for what the ranks share: cores, memory bandwidth, power or cooling. "
        "`scalebench report --ranks` shows each rank's clock and temperature."
    )
    if size.plan.device == "cpu" and size.ranks_on_node * size.plan.threads > size.cores:
        action = (
            f"The ranks share {humanize.count(size.cores, 'core')}: use no more ranks than that."
        )
    elif size.cores_saturated:
        action = "The cores are all busy: add cores" + (
            ", or lower --threads." if size.plan.threads > 1 else "."
        )
    elif any(rank.gpu.throttled for rank in point.ranks):
        action = "The cards throttle when they run together: check cooling and power supply."
    message = (
        f"Each rank is slower beside the others, with nothing to wait for. That {cost.phrase}."
    )
    yield Seen(message, action, cost=cost.share)


@rule("small-batch")
def small_batch(size: Evidence) -> Iterator[Seen]:
    cost = size.cost_by_experiment("small_batch")
    if not cost:
        return
    batch, whole = size.point.batch_per_device, size.baseline.batch_per_device
    action = f"Let the global batch grow: use --batch-size {whole} in place of --global-batch-size"
    if size.request.grad_accum > 1:
        action += ", or lower --grad-accum"
    elif size.request.job.is_workload and not size.request.compile:
        action += ", or cut the fixed cost of a step with --compile"
    message = f"A device does less at a batch of {batch} than at {whole}. That {cost.phrase}."
    yield Seen(message, action + ".", cost=cost.share)
