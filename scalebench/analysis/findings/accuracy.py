"""A size that trains a worse model than the baseline does."""

from collections.abc import Iterator

import numpy as np

from scalebench.analysis import stats
from scalebench.analysis.findings.rules import Evidence, Seen, rule
from scalebench.analysis.to_target import course_of
from scalebench.settings.goal import goal_of
from scalebench.text import humanize

# As shares of the baseline's score. Launches that stop at the target spread less than seeds do.
_LEAST_DROP = 0.01
_LEAST_DROP_WITH_NO_SPREAD = 0.05


@rule("accuracy-drop")
def accuracy_drop(size: Evidence) -> Iterator[Seen]:
    goal, result = goal_of(size.request), size.point.to_target
    baseline = size.baseline.to_target if size.point is not size.baseline else None
    if not (goal and result and baseline) or result.reached or result.best is None:
        return
    courses = list(map(course_of, size.timings))
    samples = min(course.samples[-1] for course in courses)
    # Sizes drop different remainders of an epoch, so their validations do not quite coincide.
    allowed = samples + (size.point.global_batch or 0)
    own = [goal.best(course.scores) for course in courses]
    base = [
        goal.best(curve.scores[: np.searchsorted(curve.samples, allowed)])
        for curve in baseline.curves
    ]
    groups = [np.array(scores, float) for scores in (base, own)]
    drop = goal.gain(groups[0].mean(), groups[1].mean())
    bounds = stats.interval(drop, groups)
    least = _LEAST_DROP if any(map(np.ptp, groups)) else _LEAST_DROP_WITH_NO_SPREAD
    if not (bounds and bounds[0] > 0 and drop > least * abs(groups[0].mean())):
        return
    action = "Run `scalebench verify`, which looks for faults such as the same data on every rank."
    if size.request.job.is_workload and not size.request.global_batch_size:
        action += " If it finds none, try another --lr-scaling, or a smaller batch."
    yield Seen(
        f"The best {goal.score_name} is {result.best:.4g} after {humanize.number(samples)} "
        f"samples. Within as many, {humanize.devices(size.baseline.devices)} had "
        f"{groups[0].mean():.4g}. The gap is beyond the spread between seeds.",
        action,
    )
