"""The time and the samples that each size needed to reach a target."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import stats
from scalebench.analysis.timing import Timing
from scalebench.records import WINDOWS, GaveUp, Validated
from scalebench.results import Interval, Point, ScoreCurve, ToTarget
from scalebench.settings.goal import Goal
from scalebench.store.steps import stacked

_MOST_MARKS = 200


class Course(NamedTuple):
    """One launch at each of its validations. None is recorded once the target is met."""

    seconds: np.ndarray
    samples: np.ndarray
    scores: list[float | None]
    epochs: float
    validation_s: float | None


def course_of(timing: Timing) -> Course:
    ranks = timing.data.ranks
    marks = ranks[0].all(Validated)
    ends = [mark.steps - 1 for mark in marks]
    # With one step more, since that is where a script's last validation is timed.
    steps = stacked([rank.steps[: ends[-1] + 2] for rank in ranks])
    own_validation_s = steps["validation_s"].max(axis=0)
    step_s = np.maximum(0, steps["wall_s"].mean(axis=0) - own_validation_s)
    # A step that a pause touched has still trained the model, so it counts as a mean one.
    is_timed = steps["window"][0] != WINDOWS.index("between")
    step_s = np.where(is_timed, step_s, step_s[is_timed].mean())
    return Course(
        seconds=np.cumsum(step_s)[ends],
        samples=np.cumsum(steps["samples"].sum(axis=0))[ends].round(),
        scores=[mark.score for mark in marks],
        epochs=float(steps["epoch"][0, ends[-1]]),
        validation_s=float(own_validation_s.sum() + sum(m.wall_s or 0 for m in marks)) or None,
    )


def _curve(course: Course) -> ScoreCurve:
    count = len(course.scores)
    shown = np.linspace(0, count - 1, min(count, _MOST_MARKS)).round().astype(int)
    return ScoreCurve(
        seconds=tuple(course.seconds[shown].tolist()),
        samples=tuple(course.samples[shown].tolist()),
        scores=tuple(np.array(course.scores, float)[shown].tolist()),
    )


def _last_two(costs: Sequence[np.ndarray]) -> np.ndarray:
    """Two rows, with a column for each launch: the cost at the last miss, and at the target."""
    return np.array([[0, *each][-2:] for each in costs]).T


def _of_size(timings: Sequence[Timing], courses: Sequence[Course], goal: Goal) -> ToTarget:
    reached = sum(goal.is_met(course.scores[-1]) for course in courses)
    bests = [goal.best(course.scores) for course in courses]
    result = ToTarget(
        reached=reached == len(courses),
        launches_reached=reached,
        best=None if None in bests else stats.mean(bests),
        epochs=float(np.mean([course.epochs for course in courses])),
        validation_s=stats.mean(course.validation_s for course in courses),
        gave_up=tuple(sorted({g.reason for t in timings for g in t.data.ranks[0].all(GaveUp)})),
        curves=tuple(map(_curve, courses)),
    )
    if not result.reached:
        return result
    before_s, seconds = _last_two([course.seconds for course in courses]).mean(axis=1).tolist()
    samples = float(np.mean([course.samples[-1] for course in courses]))
    # Ranks that share no gradients, or whose batches were not counted, have no samples.
    known = None if np.isnan(samples) else samples
    return replace(result, seconds=seconds, samples=known, resolution_s=seconds - before_s)


def _ratio(base: Sequence[np.ndarray], own: Sequence[np.ndarray]) -> tuple[float, Interval | None]:
    """Of the baseline's cost to this size's, with all that the seeds and the resolution allow."""
    (base_before, base_at), (own_before, own_at) = _last_two(base), _last_two(own)
    ratio = float(base_at.mean() / own_at.mean())
    if not (base_before.any() and own_before.any()):
        return ratio, None
    low, high = stats.ratio_interval(ratio, [base_at, own_at]) or (ratio, ratio)
    low *= base_before.mean() / base_at.mean()
    high *= own_at.mean() / own_before.mean()
    return ratio, (float(low), float(high))


def with_target(
    point: Point, baseline: int, timings: Mapping[int, Sequence[Timing]], goal: Goal
) -> Point:
    own = list(map(course_of, timings[point.devices]))
    result = _of_size(timings[point.devices], own, goal)
    if baseline not in timings or point.devices == baseline:
        return replace(point, to_target=result)
    base = list(map(course_of, timings[baseline]))
    if result.samples and _of_size(timings[baseline], base, goal).samples:
        speedup, speedup_range = _ratio([c.seconds for c in base], [c.seconds for c in own])
        efficiency, efficiency_range = _ratio([c.samples for c in base], [c.samples for c in own])
        result = replace(
            result,
            speedup=speedup,
            speedup_range=speedup_range,
            fps_gain=speedup / efficiency,
            sample_efficiency=efficiency,
            sample_efficiency_range=efficiency_range,
        )
    return replace(point, to_target=result)
