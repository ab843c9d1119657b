"""What the steps show as time goes by."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from scalebench.analysis import detectors, stages
from scalebench.analysis.advice import sentence
from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.analysis.timing import Timing
from scalebench.records import Fingerprint
from scalebench.text import humanize

T = TypeVar("T", detectors.Slowdown, detectors.Stall)

_SLOWDOWN_ACTIONS = {
    "data": "Look for what the reader does differently from then on: workers left over from the "
    "last epoch or from validation, a cache that has filled, or memory running short.",
    "sync": "Look for other traffic on the link from then on.",
    "other": "Look for logging or bookkeeping that grows with the step count.",
}
_SLOWER_COMPUTE = "Look for inputs that grow, or a list of tensors that keeps growing."
_SLOWER_IN_A_LOG = (
    "Look for what changes then: reader workers left over from the last epoch or from "
    "validation, or memory running short."
)


def _in_most(size: Evidence, detect: Callable[[Timing], T | None]) -> tuple[T, Timing] | None:
    """What a detector finds in most launches; chance rarely strikes the same way twice."""
    # A table's row is one stretch, which has no course over time.
    timings = [timing for timing in size.timings if len(timing.steps) > 1]
    found = [(seen, timing) for timing in timings if (seen := detect(timing))]
    if 2 * len(found) <= len(size.timings):
        return None
    return sorted(found, key=lambda pair: pair[0].cost)[len(found) // 2]


def _on_rank(rank: int | None) -> str:
    return "" if rank is None else f" on rank {rank}"


def _known_phase(phase: str, timing: Timing) -> str | None:
    """A log tells only the wait for data from all the rest."""
    return None if timing.log and phase != "data" else phase


def _since(seen: detectors.Slowdown, timing: Timing, is_watched: bool) -> str:
    """In a log's own numbering, so that the reader can find the line."""
    epoch = f"epoch {timing.by_rank['epoch'][0, seen.start]:.0f}"
    if timing.log is None:
        before = timing.steps[: seen.start].sum() + (timing.warmup_steps if is_watched else 0)
        return epoch if seen.with_epoch else f"step {before + 1:.0f}"
    if seen.with_epoch:
        return f"{epoch} (as the log counts them)"
    line = timing.log.measured[seen.start]
    return f"step {line['step']:.0f}" + ("" if np.isnan(line["epoch"]) else f" of {epoch}")


@rule("slowdown", reads="both")
def slowdown(size: Evidence) -> Iterator[Seen]:
    if not (found := _in_most(size, detectors.slowdown)):
        return
    seen, timing = found
    change = f"{humanize.duration(seen.after_s)}, up from {humanize.duration(seen.before_s)}"
    if not timing.has_seconds:
        change = f"{seen.after_s / seen.before_s:.2f} times as long"
    message = f"From {_since(seen, timing, size.is_watched)} on, steps take {change}. "
    action = _SLOWER_IN_A_LOG
    if phase := _known_phase(seen.phase, timing):
        was, now = map(humanize.duration, (seen.phase_before_s, seen.phase_after_s))
        message += f"The {phase} phase{_on_rank(seen.rank)} went from {was} to {now}."
        action = _SLOWDOWN_ACTIONS.get(phase, _SLOWER_COMPUTE)
    elif timing.phases:
        message += "It is not the wait for data."
    else:
        message += "The log does not say in which phase."
    if size.may_have_cards and phase not in _SLOWDOWN_ACTIONS:
        action += " A card may also be heating up."
        if not size.request.job.is_logged:
            action += " `scalebench report --ranks` shows that."
    where = None
    samples = (stages.sampled(size.launches, seen.rank, at_start) for at_start in (True, False))
    if phase == "data" and (grown := stages.grown(*samples)):
        stage, was_s = grown
        was, now = map(humanize.duration, (was_s, stage.seconds_per_sample))
        message += f" The stage that grew is {stage.name}, from {was} to {now} a sample."
        action = (
            f"Look at what {stage.name} does differently from then on, such as a heavier setting "
            "or a cache that has filled, and at whether it has to share its cores or its disk."
        )
        where = stage.where
    yield Seen(message, action, rank=seen.rank, phase=phase, cost=seen.cost, where=where)


def _is_one_epoch(period: int, timing: Timing) -> bool:
    """For a log that does not number its epochs, but states the size of its dataset."""
    if not (timing.log and timing.log.source.samples and timing.global_batch):
        return False
    return abs(timing.log.source.samples / timing.global_batch - period) <= 0.05 * period + 1


def _restart(timing: Timing) -> detectors.Stall | None:
    if numbered := detectors.epoch_restart(timing):
        return numbered
    stall = detectors.periodic_stall(timing) if timing.log else None
    return stall if stall and _is_one_epoch(stall.period, timing) else None


def _other_stall(timing: Timing) -> detectors.Stall | None:
    stall = detectors.periodic_stall(timing)
    return None if stall and _is_one_epoch(stall.period, timing) else stall


def stalled_share(size: Evidence) -> float:
    """The share of the time spent waiting for data in stalls, which are not a slow reader's."""
    # Workers deliver in bursts, so of measured steps only an epoch's start is surely such a stall.
    kinds = (_restart, _other_stall) if size.point.log else (_restart,)
    stalls = [found[0] for detect in kinds if (found := _in_most(size, detect))]
    return sum(stall.cost for stall in stalls if stall.phase == "data")


def _length(stall: detectors.Stall, timing: Timing) -> str:
    if timing.has_seconds:
        return humanize.duration(stall.each_s)
    return f"{humanize.number(stall.each_s / np.median(timing.step_s))} steps' time"


@rule("epoch-restart", reads="both")
def epoch_restart(size: Evidence) -> Iterator[Seen]:
    if not (found := _in_most(size, _restart)):
        return
    seen, timing = found
    phase = _known_phase(seen.phase, timing)
    action = "Move set-up out of the start of an epoch, or make epochs longer by repeating data."
    if timing.log:
        action = "Keep the reader's workers alive between epochs, or make epochs longer."
    elif timing.workers and not size.built.loader.persistent:
        action = sentence(f"so that workers stay, {size.advice.change('persistent_workers', True)}")
    every = f" (about {seen.period} steps)" if seen.period else ""
    message = (
        f"Each epoch{every} begins with {_length(seen, timing)} of extra waiting"
        f"{' for data' if phase else ''}: {humanize.percent(seen.cost)} of the time."
    )
    yield Seen(message, action, phase=phase, cost=seen.cost)


@rule("periodic-stall", reads="both")
def periodic_stall(size: Evidence) -> Iterator[Seen]:
    if not (found := _in_most(size, _other_stall)):
        return
    seen, timing = found
    phase = _known_phase(seen.phase, timing)
    each, where = _length(seen, timing), _on_rank(seen.rank)
    every = f"every {humanize.count(seen.period, 'step')}"
    message = f"The {phase} phase{where} stalls for {each} {every}"
    action = f"Find what runs {every} (a checkpoint, logging); do it less, or in the background."
    if timing.log:
        message = f"{'The reader' if phase else 'Training'} stalls for {each} about {every}"
        action = f"Find what runs {every}: an update after accumulation, a checkpoint, a new epoch."
    message += f": {humanize.percent(seen.cost)} of the time."
    yield Seen(message, action, rank=seen.rank, phase=phase, cost=seen.cost)


@rule("non-finite-loss", certain=True)
def non_finite_loss(size: Evidence) -> Iterator[Seen]:
    # Only in true training: the controlled windows repeat batches and let replicas drift.
    firsts = [
        (int(steps["steps"][: bad[0]].sum()) + 1, rank)
        for launch in size.launches
        for rank, own in enumerate(launch.ranks)
        for steps in [np.concatenate([own.window("warmup"), own.window("real")])]
        if len(bad := np.flatnonzero(steps["nonfinite"]))
    ]
    if firsts:
        step, rank = min(firsts)
        at = "at or soon after" if size.timings[0].is_stretched else "at"
        first = size.launches[0].ranks[0].first(Fingerprint)
        is_fp16 = "fp16" in (size.plan.precision, first and first.precision)
        safer = f", or {size.advice.change('precision', 'bf16')}" if is_fp16 else ""
        yield Seen(
            f"The loss is non-finite (NaN or infinity), first {at} step {step} on rank {rank}. "
            "Such numbers can run at another speed than real ones.",
            f"Lower the learning rate or check the data{safer}; then measure again.",
            rank=rank,
        )
