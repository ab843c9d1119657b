"""Each collective as a call that can be timed, on data whose right result is known."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from scalebench.rank.device import Device
from scalebench.rank.group import Group, reduced_on
from scalebench.rank.runtime import Rank
from scalebench.records import Exchanged
from scalebench.settings.declarations import Collective

ELEMENT_BYTES = 4
LARGEST_BYTES = 256 << 20
# A prime, so that a misplaced block shows; and small, so that any sum is exact in float32.
_PERIOD = 251
_BATCH_S = 0.02
_LONG_S = 0.25
_MOST_CALLS = 200


@dataclass(frozen=True)
class Call:
    run: Callable[[], Any]
    result: torch.Tensor
    expected: Callable[[], torch.Tensor]
    """What `result` must hold after the first run."""


def pattern(seeds: range, count: int, device: torch.device, start: int = 0) -> torch.Tensor:
    """The sum of what ranks with these seeds hold."""
    places = torch.arange(start, start + _PERIOD)
    period = ((places + 7 * torch.tensor(seeds)[:, None]) % _PERIOD).sum(0).float().to(device)
    return period.repeat(count // _PERIOD + 1)[:count]


def _newest(*names: str) -> Callable[..., Any]:
    return next(getattr(dist, name) for name in names if hasattr(dist, name))


def whole_size(collective: Collective, size_bytes: int, ranks: int) -> int:
    """As in nccl-tests, a size is the whole array's, and each rank's part of it is equal."""
    unit = ELEMENT_BYTES * (1 if collective in ("all_reduce", "broadcast") else ranks)
    return size_bytes // unit * unit


def prepare(collective: Collective, size_bytes: int, device: torch.device) -> Call:
    rank, ranks = dist.get_rank(), range(dist.get_world_size())
    count = size_bytes // ELEMENT_BYTES
    part = count // len(ranks)

    def of(seed: int, count: int, start: int = 0) -> torch.Tensor:
        return pattern(ranks[seed : seed + 1], count, device, start)

    own = of(rank, part if collective == "all_gather" else count)
    if collective == "all_reduce":
        return Call(lambda: dist.all_reduce(own), own, lambda: pattern(ranks, count, device))
    if collective == "broadcast":
        return Call(lambda: dist.broadcast(own, 0), own, lambda: of(0, count))
    out = own.new_full((part if collective == "reduce_scatter" else count,), -1)
    if collective == "all_gather":
        gather = _newest("all_gather_single", "all_gather_into_tensor")
        return Call(lambda: gather(out, own), out, lambda: torch.cat([of(r, part) for r in ranks]))
    if collective == "reduce_scatter":
        scatter = _newest("reduce_scatter_single", "reduce_scatter_tensor")
        return Call(
            lambda: scatter(out, own), out, lambda: pattern(ranks, part, device, rank * part)
        )
    return Call(
        lambda: dist.all_to_all_single(out, own),
        out,
        lambda: torch.cat([of(r, part, rank * part) for r in ranks]),
    )


def finish_work(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device.type).synchronize(device)


def _each_s(call: Call, calls: int, group: Group) -> float:
    """On the slowest rank: the root of a broadcast is done before its data has arrived."""
    # On the link itself: ranks leave any other barrier further apart than a small call lasts.
    dist.all_reduce(call.result.new_zeros(1))
    finish_work(call.result.device)
    began_s = time.perf_counter()
    for _ in range(calls):
        call.run()
    finish_work(call.result.device)
    return group.most((time.perf_counter() - began_s) / calls)


def measure(
    collective: Collective,
    size_bytes: int,
    device: torch.device,
    group: Group,
    calls: int | None = None,
    warmup: int | None = None,
) -> Exchanged:
    """All ranks call this together. The first call is checked, and also opens the connections."""
    call = prepare(collective, size_bytes, device)
    first_s = _each_s(call, 1, group)
    wrong = int((call.result != call.expected()).sum())
    # Repeated sums would overflow.
    call.result.zero_()
    each_s = _each_s(call, warmup or 1, group)
    if calls:
        each_s = _each_s(call, calls, group)
    elif min(first_s, each_s) < _LONG_S:
        calls = min(_MOST_CALLS, 1 + int(_BATCH_S / each_s))
        each_s = sorted(_each_s(call, calls, group) for _ in range(3))[1]
    return Exchanged(collective=collective, size_bytes=size_bytes, time_s=each_s, wrong=wrong)


def record_link(rank: Rank, gradient_bytes: int, device: Device) -> None:
    """The link alone: its latency, and its bandwidth at the model's own size. Once per size."""
    if rank.group.size == 1 or rank.trial.repeat:
        return
    group, where = rank.group, reduced_on(dist.get_backend(), device.where)
    free_bytes = device.free_memory_bytes()
    # The data, what it should become, and a margin.
    room = LARGEST_BYTES if free_bytes is None else min(LARGEST_BYTES, free_bytes // 4)
    room = int(group.least(room))
    size = max(ELEMENT_BYTES, whole_size("all_reduce", min(gradient_bytes, room), group.size))
    asked: list[tuple[Collective, int]] = [("all_reduce", ELEMENT_BYTES), ("all_reduce", size)]
    if size > ELEMENT_BYTES:
        asked.append(("broadcast", size))
    for name, size_bytes in dict.fromkeys(asked):
        rank.out.write(measure(name, size_bytes, where, group))
