"""What the steps show as time goes by."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from scalebench.analysis import timeline
from scalebench.analysis.findings.evidence import Evidence
from scalebench.results import Finding
from scalebench.text import humanize

T = TypeVar("T", timeline.Slowdown, timeline.Stall)

_SLOWDOWN_ACTIONS = {
    "data": "Look for what the reader does differently from then on: workers left over from the "
    "last epoch or from validation, a cache that has filled, or memory running short.",
    "sync": "Look for other traffic on the link from then on.",
    "other": "Look for logging or bookkeeping that grows with the step count.",
}
_SLOWER_COMPUTE = (
    "Look for a card that heats up (`scalebench report --ranks`), inputs that grow, or a list "
    "of tensors that keeps growing."
)


def _in_most(size: Evidence, detect: Callable[[np.ndarray, int], T | None]) -> T | None:
    """What a detector finds in most launches; chance rarely strikes the same way twice."""
    found = [seen for real in size.reals if (seen := detect(real, size.built.loader.workers))]
    if 2 * len(found) <= len(size.reals):
        return None
    return sorted(found, key=lambda seen: seen.cost)[len(found) // 2]


def _on_rank(rank: int | None) -> str:
    return "" if rank is None else f" on rank {rank}"


def slowdown(size: Evidence) -> Iterator[Finding]:
    if seen := _in_most(size, timeline.slowdown):
        since = f"epoch {seen.epoch}" if seen.epoch else f"step {seen.step}"
        message = (
            f"From {since} on, steps take {humanize.duration(seen.after_s)}, up from "
            f"{humanize.duration(seen.before_s)}. The {seen.phase} phase{_on_rank(seen.rank)} went "
            f"from {humanize.duration(seen.phase_before_s)} "
            f"to {humanize.duration(seen.phase_after_s)}."
        )
        action = _SLOWDOWN_ACTIONS.get(seen.phase, _SLOWER_COMPUTE)
        yield size.finding(
            "slowdown", message, action, rank=seen.rank, phase=seen.phase, cost=seen.cost
        )


def restart_cost(size: Evidence) -> float:
    seen = _in_most(size, timeline.epoch_restart)
    return seen.cost if seen else 0.0


def epoch_restart(size: Evidence) -> Iterator[Finding]:
    if seen := _in_most(size, timeline.epoch_restart):
        loader = size.built.loader
        action = (
            "Move set-up out of the start of an epoch, or make epochs longer by repeating data."
        )
        if loader.workers and not loader.persistent:
            action = "Give the DataLoader persistent_workers=True, so that its workers stay."
        message = (
            f"Each epoch begins with {humanize.duration(seen.each_s)} of extra waiting for data: "
            f"{humanize.percent(seen.cost)} of the time."
        )
        yield size.finding("epoch-restart", message, action, phase="data", cost=seen.cost)


def periodic_stall(size: Evidence) -> Iterator[Finding]:
    if seen := _in_most(size, timeline.periodic_stall):
        each, where = humanize.duration(seen.each_s), _on_rank(seen.rank)
        every = f"every {humanize.count(seen.period, 'step')}"
        message = f"The {seen.phase} phase{where} stalls for {each} {every}"
        action = (
            f"Find what runs {every} (a checkpoint, logging); do it less, or in the background."
        )
        if (
            size.point.validation_s
            and size.point.validation_s >= seen.cost * (size.point.step_s or 0) / 2
        ):
            message = f"Validation{where} takes {each} {every}"
            action = "Validate less often, on fewer samples, or spread over all ranks."
        if seen.is_gc:
            message = f"Garbage collection{where} pauses for {each} about {every}"
            action = (
                "Call gc.freeze() after set-up; or gc.disable(), and gc.collect() on all ranks "
                "at the same step."
            )
        yield size.finding(
            "periodic-stall",
            f"{message}: {humanize.percent(seen.cost)} of the time.",
            action,
            rank=seen.rank,
            phase=seen.phase,
            cost=seen.cost,
        )


def non_finite_loss(size: Evidence) -> Iterator[Finding]:
    # Only in true training: the controlled windows repeat batches and let replicas drift.
    firsts = [
        (int(bad[0]) + 1, rank)
        for launch in size.launches
        for rank, own in enumerate(launch.ranks)
        for steps in [np.concatenate([own.window("warmup"), own.window("real")])]
        if len(bad := np.flatnonzero(steps["nonfinite"]))
    ]
    if firsts:
        step, rank = min(firsts)
        safer = ", or use --precision bf16" if size.plan.precision == "fp16" else ""
        yield size.finding(
            "non-finite-loss",
            f"The loss is non-finite (NaN or infinity), first at step {step} on rank {rank}. "
            "Such numbers can run at another speed than real ones.",
            f"Lower the learning rate or check the data{safer}; then measure again.",
            rank=rank,
            confirmed=True,
        )
