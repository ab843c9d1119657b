"""Whether the learning rate takes the same course on N devices as on one, at one global batch."""

import math
from collections.abc import Sequence

import numpy as np

from scalebench.records import Rates
from scalebench.results import Verified
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData
from scalebench.text import humanize

_NAME, _ID = "schedule", "schedule-mismatch"
# Rounding a warm-up's or an epoch's length moves a course a little in time, and so in height.
_DRIFT, _OF_MOVEMENT, _OF_RATE = 0.05, 0.03, 1e-6
_MOST_TRIED = 2000


def _courses(many: Rates, one: Rates) -> tuple[Sequence[float], Sequence[float]]:
    """What the schedulers would go on to give counts only if they have come equally far."""
    if (len(many.used), many.turns, many.batches) == (len(one.used), one.turns, one.batches):
        return many.used + many.foreseen, one.used + one.foreseen
    return many.used, one.used


def parting(many: Sequence[float], one: Sequence[float], drift: float = _DRIFT) -> int | None:
    """The first place at which `many` has a rate that `one` has not at about that time."""
    length, rates = min(len(many), len(one)), np.array(one)
    moved = np.maximum.accumulate(rates) - np.minimum.accumulate(rates)
    for at in np.unique(np.geomspace(1, max(1, length), _MOST_TRIED).round().astype(int) - 1):
        slack = 1 + int(drift * at)
        # The first rate is always compared, as an optimizer with no schedule gives no other.
        if at >= length or (at and at + slack >= len(one)):
            break
        near = rates[max(0, at - slack) : at + slack + 1]
        room = _OF_RATE * abs(near).max() + _OF_MOVEMENT * moved[: at + slack + 1][-1]
        if at < slack:
            # Nothing was used before the first update, so the slack is taken from after it.
            room += np.ptp(near)
        if not near.min() - room <= many[at] <= near.max() + room:
            return int(at)
    return None


def _factor(many: Sequence[float], one: Sequence[float]) -> float | None:
    """None unless one course is a multiple of the other."""
    length = min(len(many), len(one))
    factor = max(many[:length]) / (max(one[:length]) or math.inf)
    is_multiple = factor and parting([rate / factor for rate in many], one) is None
    return factor if is_multiple else None


def differ_in_shape(many: TrialData, one: TrialData) -> bool:
    first, second = many.ranks[0].first(Rates), one.ranks[0].first(Rates)
    return bool(first and second and _factor(*_courses(first, second)) is None)


def schedule(many: TrialData, one: TrialData | None, request: Request) -> list[Verified]:
    """Nothing where no rate was seen. `one` is None unless one device trained as well."""
    own, devices = many.ranks[0].first(Rates), many.trial.devices
    if own is None or not own.used:
        return []
    alone = one.ranks[0].first(Rates) if one else None
    was_asked = bool(request.global_batch_size) or request.job.is_workload
    if alone is None or not alone.used:
        return [Verified(_NAME, "unchecked", "It did not train on one device.", applies=was_asked)]
    if own.global_batch == 0 or alone.global_batch != own.global_batch:
        message = "One device did not train at the same global batch."
        action = "Pass the script its batch as {batch}, and give --global-batch-size."
        return [Verified(_NAME, "unchecked", message, action=action, applies=was_asked)]
    on_many, on_one = _courses(own, alone)
    drift = _DRIFT + (abs(own.batches / alone.batches - 1) if own.batches and alone.batches else 0)
    at = parting(on_many, on_one, min(drift, 0.25))
    if at is None:
        message = f"The learning rate is one device's for {humanize.count(len(own.used), 'update')}"
        if later := min(len(on_many), len(on_one)) - len(own.used):
            message += f", and for {max(0, later):,} further steps of its scheduler"
        return [Verified(_NAME, "pass", message + ".")]
    if factor := _factor(on_many, on_one):
        return [_scaled(factor, devices, was_asked, own.where)]
    when = f"update {at + 1:,}"
    if at >= len(own.used) and own.turns < len(own.used) - 1:
        when = f"the scheduler's turn {own.turns + at - len(own.used) + 1:,}"
    message = (
        f"At one global batch, the learning rate takes another course on {devices} devices: at "
        f"{when} it is {on_many[at]:.6g}, and on one device {on_one[at]:.6g}."
    )
    action = "Size the schedule in updates at the global batch, whatever the world size."
    if own.calls and alone.calls and own.calls != alone.calls:
        action = (
            f"The scheduler takes {own.calls} steps for one device's {alone.calls}, as one that "
            "Accelerate has prepared does. Multiply the schedule's lengths by the number of ranks, "
            "or do not prepare it."
        )
    return [Verified(_NAME, "fail", message, _ID, action, own.where)]


def _scaled(factor: float, devices: int, was_asked: bool, where: str | None) -> Verified:
    message = (
        f"At one global batch, the learning rate on {devices} devices is {factor:.3g} times one's."
    )
    action = "Scale the rate by the global batch, and not by the world size."
    is_usual = any(math.isclose(factor, rule, rel_tol=0.02) for rule in (devices, devices**0.5))
    if is_usual and not was_asked:
        message += " That is right only while the batch per device stays the same."
        return Verified(_NAME, "note", message, action=action, where=where)
    return Verified(_NAME, "fail", message, _ID, action, where)
