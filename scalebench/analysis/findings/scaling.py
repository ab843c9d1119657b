"""The causes of lost linearity that lie in the ranks themselves."""

from collections.abc import Iterator

import numpy as np

from scalebench.analysis.advice import sentence
from scalebench.analysis.findings.rules import Cost, Evidence, Seen, rule
from scalebench.analysis.other_load import queued_shares
from scalebench.analysis.own_costs import local_s, waits_for_data_s
from scalebench.records import Window
from scalebench.text import humanize

_NEARLY_EVERY = 0.8
_PARTS = 5
_FEW_STALLS = 2
_EQUAL_WORK = (
    "Give ranks equal work in each step: batch samples of like length together, or "
    "accumulate gradients so that differences average out."
)


def work_s(real: np.ndarray) -> np.ndarray:
    return real["wall_s"] - real["sync_s"] - real["data_s"] - real["transfer_s"]


def _training_s(real: np.ndarray) -> np.ndarray:
    """The same without the job's own costs, which have findings of their own."""
    beside_s = waits_for_data_s(real) + local_s(real) + real["checkpoint_s"]
    # Nor does a stall or two make a straggler. What a rank spent in sync was another's stall.
    stalls_s = np.maximum(0, real["stall_s"] - real["sync_s"])
    np.put_along_axis(stalls_s, np.argsort(stalls_s)[:, :-_FEW_STALLS], 0, axis=1)
    return real["wall_s"] - real["sync_s"] - beside_s - stalls_s


def _lower_median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[(len(values) - 1) // 2]


def _slowest_by_round(work: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    """A window in one piece is cut into parts, which stand in for rounds."""
    if not rounds.any():
        rounds = np.arange(len(rounds)) * _PARTS // len(rounds)
    starts = np.unique(rounds, return_index=True)[1]
    return np.add.reduceat(work, starts, axis=1).argmax(axis=0)


def _was_kept_off_cpu(size: Evidence, window: Window, rank: int, by_rank: np.ndarray) -> bool:
    """Whether most of this rank's lag is gone once the wait for a core is taken from every rank."""
    queued = [queued_shares(launch, window) for launch in size.launches]
    known = [shares[:, 0] for shares in queued if shares is not None]
    lag = by_rank[rank] / _lower_median(by_rank) - 1
    if len(known) < len(queued):
        return bool(size.windows.disturbance >= lag / 2)
    running_s = by_rank * (1 - np.mean(known, axis=0))
    return bool(running_s[rank] < (1 + lag / 2) * _lower_median(running_s))


def _unequal_steps(size: Evidence, cost: Cost | None) -> Iterator[Seen]:
    lags = [np.full(len(timing.steps), timing.data.lag_s) for timing in size.timings]
    if cost := cost or size.cost_by_timers(lags):
        longest = f"the longest of {size.point.devices}"
        message = f"The job's steps differ in length, and waiting for {longest} {cost.phrase}."
        yield Seen(message, _EQUAL_WORK, cost=cost.share)


@rule("straggler")
def straggler(size: Evidence) -> Iterator[Seen]:
    cost = size.cost_by_experiment("straggler")
    if size.point.emulated:
        yield from _unequal_steps(size, cost)
        return
    ran_free = all(launch.window("free").size for launch in size.launches)
    window: Window = "free" if cost and ran_free else "real"
    steps = [launch.window(window) for launch in size.launches]
    works = [_training_s(each) for each in steps]
    cost = cost or size.cost_by_timers([work.max(axis=0) - _lower_median(work) for work in works])
    if not cost:
        return
    rounds = [each["round"][0] for each in steps]
    slowest = np.concatenate(list(map(_slowest_by_round, works, rounds)))
    # A row of a watched run may stand for many steps.
    weighed = [(w, s["steps"][0] / s["steps"][0].sum()) for w, s in zip(works, steps, strict=True)]
    by_rank = np.mean([work @ weights for work, weights in weighed], axis=0)
    rank, usual_s = int(by_rank.argmax()), float(_lower_median(by_rank))
    # With unequal samples some rank is the slowest by chance, yet explains little of the wait.
    waited_s = np.mean([work.max(axis=0) @ weights for work, weights in weighed]) - usual_s
    stands_out = by_rank[rank] - usual_s >= 0.7 * waited_s
    if stands_out and _was_kept_off_cpu(size, window, rank, by_rank):
        yield Seen(
            f"Waiting for the slowest rank {cost.phrase}. That rank had to wait for a core.",
            "Give each rank a core of its own, and stop other work on the machine.",
            cost=cost.share,
        )
        return
    node = size.node_apart(by_rank - usual_s)
    suspects = [rank] if node is None else size.plan.ranks_on(node, size.point.devices)
    # In a watched job, a rank may turn slow at any time.
    is_usual = size.is_watched or np.isin(slowest, suspects).mean() >= _NEARLY_EVERY
    is_steady = stands_out and is_usual
    if is_steady and node is not None:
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
    if not is_steady:
        action = _EQUAL_WORK
        if size.cores_saturated:
            action = "The cores are all busy, so ranks take turns on them: give each its own."
        message = f"Waiting for the slowest rank {cost.phrase}; which rank that is keeps changing."
        yield Seen(message, action, cost=cost.share)
        return
    card, node = size.point.ranks[rank].card, size.point.ranks[rank].node
    spans = (size.point.nodes or 1) > 1
    action = f"Look for work that only rank {rank} does, such as logging or larger samples."
    if card:
        cards = "the job's visible devices" if size.is_watched else "--device-ids"
        action += (
            f" To test its card (device {card.index}), reorder {cards}: a bad card takes "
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
    # An emulated rank has no neighbours: its share is the allowance, which a note explains.
    if not cost or size.point.emulated:
        return
    point = size.point
    action = "Look for what the ranks share: cores, memory bandwidth, power or cooling."
    if size.may_have_cards:
        action += " `scalebench report --ranks` shows each card's clock and temperature."
    if size.plan.device == "cpu" and size.ranks_on_node * size.plan.threads > size.cores:
        action = (
            f"The ranks share {humanize.count(size.cores, 'core')}: use no more ranks than that."
        )
    elif size.cores_saturated:
        fewer = f", or lower {size.advice.name('threads')}" if size.plan.threads > 1 else ""
        action = f"The cores are all busy: add cores{fewer}."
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
    advice = size.advice
    options = [f"let the global batch grow: {advice.change('batch_size', whole)}"]
    if advice.takes_flag("batch_size"):
        options[0] += " in place of --global-batch-size"
    if advice.now("grad_accum") != 1:
        options.append(f"lower {advice.name('grad_accum')}")
    elif advice.now("compile") is False:
        options.append(f"to cut the fixed cost of a step, {advice.change('compile', True)}")
    message = f"A device does less at a batch of {batch} than at {whole}. That {cost.phrase}."
    yield Seen(message, sentence(*options), cost=cost.share)
