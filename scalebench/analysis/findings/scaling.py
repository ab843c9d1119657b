"""The causes of lost linearity other than the reader."""

from collections.abc import Iterator, Sequence

import numpy as np

from scalebench import words
from scalebench.analysis.findings.evidence import NOTABLE_UNCONFIRMED, Evidence, notable
from scalebench.results import Finding

_FASTER_LINK = "use a faster link (`scalebench comm` tests this one)"
# busbw in GB/s: 25 Gbit/s is the least that accelerators are sold with; CPU ranks need far less.
_SLOW_LINK = {False: 3.0, True: 0.2}


def _blamed(size: Evidence, cause: str) -> tuple[float, str] | None:
    """The cause's share and the words for it, if the split supports blaming it."""
    lost, intervals = size.point.lost, size.point.lost_intervals
    if not lost or not intervals or not notable(lost[cause], intervals[cause]):
        return None
    bounds = intervals[cause]
    spread = f" ({words.points(bounds[0])} to {words.points(bounds[1])})" if bounds else ""
    return lost[cause], f"costs {words.points(lost[cause])} points{spread} of linearity"


def _timed(size: Evidence, seconds: Sequence[np.ndarray]) -> tuple[float, str] | None:
    """With no split, the ranks' timers are weaker evidence that is still worth having."""
    shares = size.share_of_step(seconds)
    split = size.point.lost and size.point is not size.baseline
    if split or size.point.devices == 1 or shares.min() < NOTABLE_UNCONFIRMED:
        return None
    return float(shares.mean()), f"takes {words.percent(shares.mean())} of the step, by the timers"


def work_s(real: np.ndarray) -> np.ndarray:
    return real["wall_s"] - real["sync_s"] - real["data_s"] - real["transfer_s"]


def communication_bound(size: Evidence) -> Iterator[Finding]:
    # The rank that arrives last waits for no one, so its sync is the exchange itself.
    last = [real["sync_s"].min(axis=0) for real in size.reals]
    blamed = _blamed(size, "communication") or _timed(size, last)
    if not blamed:
        return
    message = f"Exchanging {words.size(size.built.gradient_bytes)} of gradients {blamed[1]}."
    in_forward = _forward_extra_s(size) >= blamed[0] * (size.point.step_s or 0) / 3
    if in_forward:
        message += " Much of that is collectives in the forward pass."
    options = _script_remedies(size) if size.request.script else _flag_remedies(size, in_forward)
    said, is_slow = _link_verdict(size, blamed[0] * (size.point.step_s or 0))
    message += said
    options = [_FASTER_LINK, *options] if is_slow else options + [_FASTER_LINK] * (is_slow is None)
    action = "; ".join(options[:-1]) + "; or " * (len(options) > 1) + f"{options[-1]}."
    yield size.finding(
        "communication-bound",
        message,
        action[0].upper() + action[1:],
        phase="forward" if in_forward else "sync",
        cost=blamed[0],
    )


def _link_verdict(size: Evidence, lost_s: float) -> tuple[str, bool | None]:
    """Whether the link is slow, or the model too light for a sound one."""
    link = size.point.link
    if link is None:
        return "", None
    alone_s = link.latency_s + (link.all_reduce_s - link.latency_s) * (
        size.built.gradient_bytes / link.size_bytes
    )
    alone = f"alone, that all-reduce takes {words.duration(alone_s)}"
    if alone_s < lost_s / 4:
        return f" The link is not the cause: {alone}. Look at hooks and other collectives.", False
    if 2 * link.latency_s > alone_s:
        return f" The model is too light for the link's latency: {alone}.", False
    speed = f"{words.number(link.busbw_gb_s)} GB/s ({words.number(8 * link.busbw_gb_s)} Gbit/s)"
    if size.plan.device == "cpu" and size.point.nodes == 1 and size.cores_saturated:
        return f" CPU ranks exchange on their own busy cores: {alone}, at {speed}.", False
    if link.busbw_gb_s < _SLOW_LINK[size.plan.device == "cpu"]:
        return f" The link is slow: {alone}, at {speed} of bus bandwidth.", True
    return f" The model is too light for the link: {alone}, at a sound {speed}.", None


def _script_remedies(size: Evidence) -> list[str]:
    built = size.built
    remedies = {
        "accumulate under no_sync()": "sync-every-batch" in built.habits,
        "drop SyncBatchNorm": built.sync_bn,
        "give DDP broadcast_buffers=False": built.buffer_bytes and not built.sync_bn,
        "compute more per exchange with a larger batch or more accumulation": True,
    }
    return [remedy for remedy, applies in remedies.items() if applies]


def _flag_remedies(size: Evidence, in_forward: bool) -> list[str]:
    request, built = size.request, size.built
    options = []
    if in_forward:
        if built.sync_bn:
            options.append("drop SyncBatchNorm" + (" (--sync-bn)" if request.sync_bn else ""))
        elif request.strategy == "ddp" and request.broadcast_buffers and built.buffer_bytes:
            options.append("add --no-broadcast-buffers")
    if request.strategy == "fsdp":
        options.append("use --strategy ddp if the model fits")
    if request.find_unused_parameters:
        options.append("drop --find-unused-parameters")
    if request.global_batch_size:
        options.append(f"raise --global-batch-size to {2 * request.global_batch_size}")
    else:
        larger = f"--batch-size {2 * size.plan.batch_sizes[size.point.devices]} or "
        more = (
            f"{'' if request.batch_size == 'max' else larger}--grad-accum {2 * request.grad_accum}"
        )
        options.append(f"compute more per exchange with {more}")
    if request.strategy == "ddp" and not request.grad_compression:
        options.append("halve the bytes with --grad-compression bf16")
    return options


def _forward_extra_s(size: Evidence) -> float:
    pairs = ((launch.window("cached"), launch.window("lockstep")) for launch in size.launches)
    extra = [a["forward_s"].mean() - b["forward_s"].mean() for a, b in pairs if b.size]
    return float(np.mean(extra)) if extra else 0.0


def _lower_median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[(len(values) - 1) // 2]


def straggler(size: Evidence) -> Iterator[Finding]:
    works = [work_s(real) for real in size.reals]
    blamed = _blamed(size, "straggler")
    if blamed:
        works = [launch.window("free")["wall_s"] for launch in size.launches]
    blamed = blamed or _timed(size, [work.max(axis=0) - _lower_median(work) for work in works])
    if not blamed:
        return
    slowest = {int(work.mean(axis=1).argmax()) for work in works}
    by_rank = np.mean([work.mean(axis=1) for work in works], axis=0)
    rank, usual_s = int(by_rank.argmax()), float(_lower_median(by_rank))
    # With unequal samples some rank is the slowest by chance, yet explains little of the wait.
    waited_s = np.mean([work.max(axis=0).mean() for work in works]) - usual_s
    stands_out = by_rank[rank] - usual_s >= 0.7 * waited_s
    if stands_out and (node := size.node_apart(by_rank - usual_s)) is not None:
        yield size.finding(
            "straggler",
            f"Waiting for {size.node_name(node)} {blamed[1]}. Its own step takes "
            f"{words.duration(by_rank[rank])}, against {words.duration(usual_s)} elsewhere.",
            f"Run `scalebench doctor` on node {node}, and compare its cores, cooling and other "
            "load with the rest; or leave it out.",
            node=node,
            rank=rank if len(size.plan.ranks_on(node, size.point.devices)) == 1 else None,
            cost=blamed[0],
        )
        return
    if len(slowest) > 1 or not stands_out:
        action = (
            "Give ranks equal work in each step: batch samples of like length together, or "
            "accumulate gradients so that differences average out."
        )
        if size.cores_saturated:
            action = "The cores are all busy, so ranks take turns on them: give each its own."
        message = f"Waiting for the slowest rank {blamed[1]}; which rank that is keeps changing."
        yield size.finding("straggler", message, action, cost=blamed[0])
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
        f"Waiting for rank {rank}{f' on {size.node_name(node)}' if spans else ''} {blamed[1]}. "
        "Its own step takes "
        f"{words.duration(by_rank[rank])}, against {words.duration(usual_s)} for the median rank."
    )
    yield size.finding(
        "straggler", message, action, rank=rank, node=node if spans else None, cost=blamed[0]
    )


def contention(size: Evidence) -> Iterator[Finding]:
    blamed = _blamed(size, "contention")
    if not blamed:
        return
    point = size.point
    action = (
        "Look for what the ranks share: cores, memory bandwidth, power or cooling. "
        "`scalebench report --ranks` shows each rank's clock and temperature."
    )
    if size.plan.device == "cpu" and size.ranks_on_node * size.plan.threads > size.cores:
        action = f"The ranks share {words.count(size.cores, 'core')}: use no more ranks than that."
    elif size.cores_saturated:
        action = "The cores are all busy: add cores" + (
            ", or lower --threads." if size.plan.threads > 1 else "."
        )
    elif any(rank.gpu.throttled for rank in point.ranks):
        action = "The cards throttle when they run together: check cooling and power supply."
    message = f"Each rank is slower beside the others, with nothing to wait for. That {blamed[1]}."
    yield size.finding("contention", message, action, cost=blamed[0])


def small_batch(size: Evidence) -> Iterator[Finding]:
    blamed = _blamed(size, "small_batch")
    if not blamed:
        return
    batch, whole = size.point.batch_per_device, size.baseline.batch_per_device
    action = f"Let the global batch grow: use --batch-size {whole} in place of --global-batch-size"
    if size.request.grad_accum > 1:
        action += ", or lower --grad-accum"
    elif not (size.request.compile or size.request.script):
        action += ", or cut the fixed cost of a step with --compile"
    message = f"A device does less at a batch of {batch} than at {whole}. That {blamed[1]}."
    yield size.finding("small-batch", message, action + ".", cost=blamed[0])
