"""What the ranks' settled counts add to a size's figures."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.timing import Timing
from scalebench.records import Built, Counted
from scalebench.results import Point

# With no DataLoader, a shorter gap before the forward pass says nothing: the read may be elsewhere.
_EVIDENT_WAIT = 0.05
# A batch that fewer of the steps have is not the size's batch.
_USUAL = 0.75


def counts_of(timings: Sequence[Timing]) -> list[Counted]:
    return [count for t in timings for rank in t.data.ranks for count in rank.all(Counted)[-1:]]


def units_rate(point: Point, timings: Sequence[Timing]) -> float | None:
    if not point.fps:
        return None
    units = sum(t.by_rank["units"].sum(axis=0) @ t.steps * t.data.copies for t in timings)
    return float(point.fps * units / sum(timing.samples @ timing.steps for timing in timings))


def with_counts(point: Point, timings: Sequence[Timing]) -> Point:
    counts = counts_of(timings)
    if not counts:
        return point
    batch = next((count.batch for count in counts if count.batch), None)
    point = replace(point, layout=counts[0].layout, batch_per_device=batch)
    point = _with_unseen_wait(point, timings)
    if not point.fps:
        return replace(point, global_batch=None)
    if point.units_per_s is None and all(count.tokens for count in counts):
        tokens_per_s = units_rate(point, timings) or None
        point = replace(point, units_per_s=tokens_per_s, tokens_per_s=tokens_per_s)
    samples = timings[0].samples.round()
    changes = np.diff(samples)
    is_ramp = (changes >= 0).all() or (changes <= 0).all()
    # An epoch's short last batch, at either end of the window, is no ramp.
    if is_ramp and len(set(samples[1:-1])) > 1 and np.mean(samples == point.global_batch) < _USUAL:
        span = int(samples.min()), int(samples.max())
        point = replace(point, global_batch=None, global_batch_range=span)
    return point


def _with_unseen_wait(point: Point, timings: Sequence[Timing]) -> Point:
    builts = timings[0].data.all(Built)
    if any(built.loader.kind != "none" for built in builts):
        return point
    point = replace(point, host_wait_s=None)
    phases = point.phases_s or {}
    data_s, other_s = phases.get("data") or 0.0, phases.get("other") or 0.0
    if data_s >= _EVIDENT_WAIT * (point.step_s or 0):
        return point
    return replace(point, phases_s=phases | {"data": None, "other": other_s + data_s})
