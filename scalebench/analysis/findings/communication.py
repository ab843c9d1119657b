"""Whether exchanging gradients costs linearity, and whether the link or the model is at fault."""

from collections.abc import Iterator

import numpy as np

from scalebench.analysis.advice import sentence
from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.analysis.link_kinds import one_name, usual_for
from scalebench.analysis.links import exchanged_bytes
from scalebench.analysis.own_costs import exchange_s
from scalebench.text import humanize

_FASTER_LINK = "use a faster link (`scalebench comm` tests this one)"
# For links of no known kind, in GB/s: accelerators are sold with 25 Gbit/s at the least.
_SLOW_LINK, _SLOW_CPU_LINK = 3.0, 0.2
# The time of so small a message is all latency, and shows nothing of the bandwidth.
_ONE_PACKET_BYTES = 4096


@rule("communication-bound")
def communication_bound(size: Evidence) -> Iterator[Seen]:
    last = [exchange_s(timing.by_rank, timing.data.lag_s) for timing in size.timings]
    cost = size.cost_by_experiment("communication") or size.cost_by_timers(last)
    if not cost:
        return
    if "sparse-gradients" in size.built.habits:
        # Neither the parameters' size nor an all-reduce of it says what travels.
        message = (
            f"Exchanging gradients {cost.phrase}. An embedding's are sparse, so every rank "
            "gathers all the others' rows, and that grows with the devices."
        )
        action = sentence(
            "shard the table among the ranks, so that each row's gradient goes to one",
            "look up fewer rows in a step",
            "use sparse=False, if the ranks together touch much of the table",
        )
        yield Seen(message, action, phase="sync", cost=cost.share)
        return
    message = f"Exchanging {humanize.size(size.built.gradient_bytes)} of gradients {cost.phrase}."
    if (calls := size.built.own_exchanges) and size.built.wrapper == "none":
        message += (
            f" The script does that itself after backward, in {humanize.count(calls, 'collective')}"
            " for each update."
        )
    in_forward = _forward_extra_s(size) >= cost.share * (size.point.step_s or 0) / 3
    if in_forward:
        message += " Much of that is collectives in the forward pass."
    options = _remedies(size, in_forward)
    said, is_slow = _link_verdict(size, cost.share * (size.point.step_s or 0))
    message += said
    if is_slow:
        options.insert(0, _FASTER_LINK)
    elif is_slow is None:
        options.append("choose a faster link" if size.point.emulated else _FASTER_LINK)
    phase = "forward" if in_forward else "sync"
    where = size.built.exchange_where if size.built.wrapper == "none" else None
    yield Seen(message, sentence(*options), phase=phase, cost=cost.share, where=where)


def _link_verdict(size: Evidence, lost_s: float) -> tuple[str, bool | None]:
    """Whether the link is slow, or the model too light for a sound one."""
    link = size.point.link
    if link is None:
        return "", None
    alone_s = link.latency_s + link.transfer_s(exchanged_bytes(size.request, size.built))
    alone = f"alone, that all-reduce takes {humanize.duration(alone_s)}"
    if alone_s < lost_s / 4:
        return f" The link is not the cause: {alone}. Look at hooks and other collectives.", False
    if 2 * link.latency_s > alone_s or link.size_bytes <= _ONE_PACKET_BYTES:
        return f" The model is too light for the link's latency: {alone}.", False
    speed = (
        f"{humanize.number(link.busbw_gb_s)} GB/s ({humanize.number(8 * link.busbw_gb_s)} Gbit/s)"
    )
    if size.plan.device == "cpu" and size.point.nodes == 1 and size.cores_saturated:
        return f" CPU ranks exchange on their own busy cores: {alone}, at {speed}.", False
    card = one_name(rank.card.name for rank in size.point.ranks if rank.card)
    is_one_node = (size.point.nodes or 1) == 1
    usual = usual_for(card, link.size_bytes, size.point.devices) if is_one_node else None
    slow_below = _SLOW_CPU_LINK if size.plan.device == "cpu" else _SLOW_LINK
    measured = f"{alone}, at {speed} of bus bandwidth" + (f", where {usual}" if usual else "")
    # A kind's range holds for this size of message, but the fixed limit is a large one's speed.
    if not usual and link.size_bytes / (slow_below * 1e9) < link.latency_s:
        return f" So small a message cannot show the link's speed: {alone}.", None
    if link.busbw_gb_s < (usual.slow_below if usual else slow_below):
        return f" The link is slow: {measured}.", True
    if usual and usual.is_sound(link.busbw_gb_s):
        return f" The model is too light for the link, which is sound: {measured}.", None
    check = "the cards' topology" if usual else "the link's rated speed"
    return f" The model is too light for the link: {measured}. Check that against {check}.", None


def _remedies(size: Evidence, in_forward: bool) -> list[str]:
    advice, built, is_ours = size.advice, size.built, size.request.job.is_workload
    options = []
    if "sync-every-batch" in built.habits:
        options.append("accumulate under no_sync()")
    if built.own_exchanges and built.wrapper == "none":
        options.append(
            "wrap the model in DistributedDataParallel, which packs gradients into a few buckets "
            "and sends them during backward"
        )
    is_ddp = advice.now("strategy") != "fsdp"
    # Without the controlled windows, a script's forward pass is not known to be free of them.
    if in_forward or not is_ours:
        if built.sync_bn:
            options.append("drop SyncBatchNorm" + (" (--sync-bn)" if size.request.sync_bn else ""))
        elif is_ddp and advice.now("broadcast_buffers") and built.buffer_bytes:
            options.append(advice.change("broadcast_buffers", False))
    if not is_ddp:
        options.append(f"{advice.change('strategy', 'ddp')} if the model fits")
    if is_ours and size.request.find_unused_parameters:
        options.append(advice.change("find_unused_parameters", False))
    options.append(f"to compute more per exchange, {_larger_update(size)}")
    if is_ours and is_ddp and not size.request.grad_compression:
        options.append(f"to halve the bytes, {advice.change('grad_compression', 'bf16')}")
    return options


def _larger_update(size: Evidence) -> str:
    advice, request, batch = size.advice, size.request, size.point.batch_per_device
    if request.global_batch_size and advice.takes_flag("global_batch_size"):
        return advice.change("global_batch_size", 2 * request.global_batch_size)
    accumulate = "accumulate more batches per update"
    if size.built.wrapper != "none":
        accumulate += " under no_sync()"
    if advice.takes_flag("grad_accum"):
        accumulate = advice.change("grad_accum", 2 * request.grad_accum)
    if request.batch_size == "max" or not batch:
        return accumulate
    return f"{advice.change('batch_size', 2 * batch)} or {accumulate}"


def _forward_extra_s(size: Evidence) -> float:
    pairs = ((launch.window("cached"), launch.window("lockstep")) for launch in size.launches)
    extra = [a["forward_s"].mean() - b["forward_s"].mean() for a, b in pairs if b.size]
    return float(np.mean(extra)) if extra else 0.0
