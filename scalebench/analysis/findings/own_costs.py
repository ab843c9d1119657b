"""What a job does besides training. Each is timed directly, so none needs a controlled window."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from scalebench.analysis.detectors import only_rank
from scalebench.analysis.findings.rules import NOTABLE, Evidence, Seen, rule
from scalebench.analysis.own_costs import by_rank_s, held_s
from scalebench.analysis.timing import Timing
from scalebench.records import PHASES, OwnCost, Place
from scalebench.text import humanize

# With nothing to show whether it shrinks, validation must take this much to be worth a finding.
_LONG_VALIDATION = 0.2
# Validation that is shared out has costs of its own, such as starting its loader.
_SHARED_SLACK = 1.25


def _share(size: Evidence, cause: OwnCost) -> float:
    """0 unless it is notable in most launches."""
    shares = size.share_of_step([held_s(real, cause) for real in size.reals])
    return float(shares.mean()) if 2 * (shares >= NOTABLE).sum() > len(shares) else 0.0


def _places(size: Evidence, cause: OwnCost) -> list[Place]:
    ranks = (rank for launch in size.launches for rank in launch.ranks)
    return [place for rank in ranks for place in rank.all(Place) if place.cause == cause]


def _costliest(places: Sequence[Place]) -> Place | None:
    """Where no time was taken, the first."""
    totals_s: dict[str | None, float] = {}
    for place in places:
        totals_s[place.where] = totals_s.get(place.where, 0.0) + place.host_s
    return max(places, key=lambda place: (totals_s[place.where], place.host_s), default=None)


def _mean_by_rank(size: Evidence, cause: OwnCost) -> np.ndarray:
    return np.mean([by_rank_s(t.by_rank, cause) @ t.steps for t in size.timings], axis=0)


def _on_ranks(size: Evidence, cause: OwnCost) -> tuple[int | None, str]:
    """The one rank that pauses, if there is one, and a sentence on who waits for it."""
    if (rank := only_rank(_mean_by_rank(size, cause))) is not None:
        return rank, f" It happens on rank {rank}, and the others wait."
    paused_s = [by_rank_s(real, cause) for real in size.reals]
    waited_s = sum(each.max(axis=0).sum() for each in paused_s)
    if sum(each.mean(axis=0).sum() for each in paused_s) < 0.8 * waited_s:
        return None, " Ranks pause in different steps, and all wait for each pause."
    return None, ""


def _pauses(timing: Timing, cause: OwnCost) -> tuple[str, str | None]:
    """Words for the long pauses of a launch, and the phase that they lengthen."""
    real, paused_s = timing.by_rank, by_rank_s(timing.by_rank, cause)
    is_long = paused_s >= paused_s.max() / 4
    steps = np.flatnonzero(is_long.any(axis=0))
    each = humanize.duration(paused_s.max(axis=0)[steps].mean())
    said = f"{each} in {timing.steps[steps].sum():,.0f} of {timing.steps.sum():,.0f} steps"
    if timing.is_stretched:
        said = f"{humanize.duration(paused_s.max(axis=0) @ timing.steps)} in all"
    if is_long.all():
        return said, None
    extra_s = {p: real[f"{p}_s"][is_long].mean() - real[f"{p}_s"][~is_long].mean() for p in PHASES}
    return said, max(extra_s, key=extra_s.__getitem__)


@rule("gc-pauses")
def gc_pauses(size: Evidence) -> Iterator[Seen]:
    if not (share := _share(size, "gc")):
        return
    # Any job has a full collection now and then, which a short window makes too much of.
    held = [held_s(real, "gc") for real in size.reals]
    but_longest = [np.where(np.arange(len(each)) == each.argmax(), 0, each) for each in held]
    if size.share_of_step(but_longest).mean() < NOTABLE / 2:
        return
    place, (rank, waiting) = _costliest(_places(size, "gc")), _on_ranks(size, "gc")
    pauses, phase = _pauses(size.timings[0], "gc")
    where = place.where if place else None
    action = (
        "Call gc.freeze() after set-up, so that collections skip what exists by then; or call "
        "gc.disable(), and gc.collect() every few hundred steps, in the same step on all ranks."
    )
    if where and "collect(" in where:
        action = "Call gc.collect() far less often, and gc.freeze() once after set-up."
    message = (
        f"Python's garbage collection takes {humanize.percent(share)} of the time: {pauses}."
        f"{waiting}"
    )
    yield Seen(message, action, share, phase, rank, where=where)


@rule("recompiling")
def recompiling(size: Evidence) -> Iterator[Seen]:
    if not (share := _share(size, "compile")):
        return
    places = _places(size, "compile")
    place = _costliest([each for each in places if each.reason])
    if place is None:
        # A first compilation is set-up, which only a warm-up too short lets into the window.
        return
    rank, waiting = _on_ranks(size, "compile")
    pauses, phase = _pauses(size.timings[0], "compile")
    action = (
        "Keep what that guard tests the same from step to step: pass a changing number as a "
        "tensor, or move that code out of the compiled part. TORCH_LOGS=recompiles shows each one."
    )
    if any(word in str(place.reason) for word in ("size mismatch", "stride mismatch", ".size()")):
        action = (
            "Pad the inputs to a few fixed shapes, or compile for changing ones with "
            "torch.compile(..., dynamic=True) or torch._dynamo.mark_dynamic."
        )
    message = (
        f"torch.compile compiles again, for {humanize.percent(share)} of the time: {pauses}."
        f"{waiting} torch's reason: {place.reason}."
    )
    yield Seen(message, action, share, phase, rank, where=place.where)


@rule("own-collectives")
def own_collectives(size: Evidence) -> Iterator[Seen]:
    share = _share(size, "collectives")
    # A collective needs every rank on a core at once, so other load slows it most.
    if share - min(size.windows.disturbance, share / 2) < NOTABLE:
        return
    places = _places(size, "collectives")
    calls: Counter[str] = Counter()
    for place in places:
        calls[place.what] += place.calls
    steps = size.point.devices * sum(timing.steps.sum() for timing in size.timings)
    named = [_how_often(count / steps, name) for name, count in calls.most_common(3)]
    costliest = _costliest(places)
    action = (
        "Sum metrics on each rank, and reduce them packed in one tensor, only in the steps that "
        "log. Overlap what training needs with async_op=True."
    )
    if costliest and "object" in costliest.what:
        action = f"{costliest.what} pickles and waits for the device: send tensors. {action}"
    # A library's barrier is not the user's to drop.
    if any(re.search("barrier|wait_for_everyone", place.where or "") for place in places):
        action += " Drop the barrier: the gradient exchange holds the ranks in step."
    message = f"The job's own collectives take {humanize.percent(share)} of the time"
    message += f": {humanize.series(named)}." if named else "."
    yield Seen(message, action, share, "sync", where=costliest.where if costliest else None)


def _how_often(per_step: float, name: str) -> str:
    if per_step < 2 / 3:
        return f"{name} every {humanize.count(round(1 / per_step), 'step')}"
    times = "once" if round(per_step) == 1 else humanize.count(round(per_step), "time")
    return f"{name} {times} a step"


def _validation_s(timings: Sequence[Timing]) -> float | None:
    """How long one validation takes; None if the measured steps held none."""
    held = [(held_s(timing.by_rank, "validation"), timing.steps) for timing in timings]
    spells = sum(steps[seconds > 0].sum() for seconds, steps in held)
    return float(sum(seconds @ steps for seconds, steps in held) / spells) if spells else None


@rule("evaluation")
def evaluation(size: Evidence) -> Iterator[Seen]:
    """Its cost is the part that sharing it out would save, where that is known."""
    if not (share := _share(size, "validation")):
        return
    devices, first = size.point.devices, size.baseline.devices
    each_s, first_s = _validation_s(size.timings) or 0.0, _validation_s(size.baseline_timings)
    by_rank = _mean_by_rank(size, "validation")
    busy = int((by_rank >= by_rank.max() / 2).sum())
    rank, takes = only_rank(by_rank), f"Validation takes {humanize.duration(each_s)}"
    at_a_time = " at a time"
    if size.timings[0].is_stretched:
        # A stretch does not show how many validations it held.
        total_s = share * size.timings[0].total_s
        takes, at_a_time = f"Validation takes {humanize.duration(total_s)} in all", ""
    action = (
        "Share the validation set among the ranks (a DistributedSampler with shuffle=False) and "
        "reduce the scores once at the end; or validate less often."
    )
    if busy < devices:
        saved = share * (1 - busy / devices)
        who = humanize.count(busy, "rank") if rank is None else f"rank {rank}"
        message = f"{takes} on {who} while the others wait"
    elif first_s and devices > first:
        shared_s = first_s * first / devices
        saved = share * (1 - shared_s / each_s) if each_s > _SHARED_SLACK * shared_s else 0.0
        before = f"{humanize.duration(first_s)} on {humanize.devices(first)}"
        message = f"{takes}, against {before}, so it does not shrink as devices are added"
    elif share >= _LONG_VALIDATION and (len(size.points) == 1 or devices > first):
        saved, message = share, takes + at_a_time
        action = "Validate less often or on fewer samples, and see that the ranks share them."
    else:
        return
    if saved < NOTABLE:
        return
    message += f": {humanize.percent(share)} of the time."
    if saved < share:
        message += f" Sharing it among all ranks would save {humanize.percent(saved)} of the time."
    place = _costliest(_places(size, "validation"))
    yield Seen(message, action, saved, "other", rank, where=place.where if place else None)
