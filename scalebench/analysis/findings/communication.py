"""Whether exchanging gradients costs linearity, and whether the link or the model is at fault."""

from collections.abc import Iterator

import numpy as np

from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.analysis.links import exchanged_bytes
from scalebench.text import humanize

_FASTER_LINK = "use a faster link (`scalebench comm` tests this one)"
# busbw in GB/s: 25 Gbit/s is the least that accelerators are sold with; CPU ranks need far less.
_SLOW_LINK = {False: 3.0, True: 0.2}


@rule("communication-bound")
def communication_bound(size: Evidence) -> Iterator[Seen]:
    # The rank that arrives last waits for no one, so its sync is the exchange itself.
    last = [real["sync_s"].min(axis=0) for real in size.reals]
    cost = size.cost_by_experiment("communication") or size.cost_by_timers(last)
    if not cost:
        return
    message = f"Exchanging {humanize.size(size.built.gradient_bytes)} of gradients {cost.phrase}."
    in_forward = _forward_extra_s(size) >= cost.share * (size.point.step_s or 0) / 3
    if in_forward:
        message += " Much of that is collectives in the forward pass."
    is_ours = size.request.job.is_workload
    options = _flag_remedies(size, in_forward) if is_ours else _script_remedies(size)
    said, is_slow = _link_verdict(size, cost.share * (size.point.step_s or 0))
    message += said
    if is_slow:
        options.insert(0, _FASTER_LINK)
    elif is_slow is None:
        options.append(_FASTER_LINK)
    if len(options) > 1:
        options[-1] = f"or {options[-1]}"
    action = "; ".join(options) + "."
    yield Seen(
        message,
        action[0].upper() + action[1:],
        phase="forward" if in_forward else "sync",
        cost=cost.share,
    )


def _link_verdict(size: Evidence, lost_s: float) -> tuple[str, bool | None]:
    """Whether the link is slow, or the model too light for a sound one."""
    link = size.point.link
    if link is None:
        return "", None
    alone_s = link.latency_s + link.transfer_s(exchanged_bytes(size.request, size.built))
    alone = f"alone, that all-reduce takes {humanize.duration(alone_s)}"
    if alone_s < lost_s / 4:
        return f" The link is not the cause: {alone}. Look at hooks and other collectives.", False
    if 2 * link.latency_s > alone_s:
        return f" The model is too light for the link's latency: {alone}.", False
    speed = (
        f"{humanize.number(link.busbw_gb_s)} GB/s ({humanize.number(8 * link.busbw_gb_s)} Gbit/s)"
    )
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
        more = f"--grad-accum {2 * request.grad_accum}"
        if request.batch_size != "max":
            more = f"--batch-size {2 * size.plan.batch_sizes[size.point.devices]} or {more}"
        options.append(f"compute more per exchange with {more}")
    if request.strategy == "ddp" and not request.grad_compression:
        options.append("halve the bytes with --grad-compression bf16")
    return options


def _forward_extra_s(size: Evidence) -> float:
    pairs = ((launch.window("cached"), launch.window("lockstep")) for launch in size.launches)
    extra = [a["forward_s"].mean() - b["forward_s"].mean() for a, b in pairs if b.size]
    return float(np.mean(extra)) if extra else 0.0
