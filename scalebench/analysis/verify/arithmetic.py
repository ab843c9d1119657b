"""Whether N devices compute what one does, and whether their replicas stay the same."""

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.advice import Advice
from scalebench.records import COMPARED_UPDATES, Built, Compared, Slope, Weights
from scalebench.results import Verified
from scalebench.settings.declarations import Precision
from scalebench.settings.plan import Plan
from scalebench.settings.request import Request
from scalebench.store.reading import TrialData
from scalebench.text import humanize

# Relative to each parameter's gradient. It is far above epsilon because rounding can flip a ReLU,
# and a sound ResNet-50 can be off by 0.005 in fp32.
TOLERANCE: dict[Precision, float] = {"fp32": 0.02, "tf32": 0.05, "fp16": 0.05, "bf16": 0.15}
# Adam blows up the rounding in gradients that are nearly zero.
UPDATE_TOLERANCES = 10
_MOST_UPDATE_ERROR = 0.3
_PARALLEL = TOLERANCE["tf32"]
# So few could be parallel by chance.
_FEWEST_ELEMENTS = 8
_ID = "gradient-mismatch"


def gradients_and_updates(
    compared: Compared | None, devices: int, plan: Plan, request: Request
) -> tuple[Verified, Verified]:
    if not request.job.is_workload:
        skipped = Verified("updates", "unchecked", "A script owns its loop.", applies=False)
        why = "A script's can be compared only on the same weights, samples and noise."
        return replace(skipped, name="gradients", message=why), skipped
    gradients = _gradients(compared, devices, TOLERANCE[plan.precision])
    if compared is None or gradients.outcome != "pass":
        reason = "The gradients differ already." if gradients.id else gradients.message
        return gradients, Verified("updates", "unchecked", reason)
    error = compared.update_error
    if error is None:
        return gradients, Verified("updates", "unchecked", "The weights did not stay finite.")
    amount = f"{error:.1e} of the way they moved" if error else "rounding only"
    message = f"After a few updates the weights differ by {amount}."
    if error <= min(UPDATE_TOLERANCES * TOLERANCE[plan.precision], _MOST_UPDATE_ERROR):
        return gradients, Verified("updates", "pass", message)
    action = "At the same global batch, nothing in the optimizer should depend on the world size."
    return gradients, Verified("updates", "fail", message, _ID, action, compared.optimizer_where)


def first_gradients(many: TrialData, one: TrialData) -> Verified | None:
    """A script's. None unless they are parallel, which shows like weights, samples and noise."""
    on_many, on_one = many.ranks[0].first(Slope), one.ranks[0].first(Slope)
    if not (on_many and on_one) or on_many.parameters != on_one.parameters:
        return None
    ours, theirs = np.array(on_many.values), np.array(on_one.values)
    if len(ours) != len(theirs) or np.count_nonzero(theirs) < _FEWEST_ELEMENTS:
        return None
    factor, devices = float(ours @ theirs / (theirs @ theirs)), many.trial.devices
    if np.linalg.norm(ours - factor * theirs) >= _PARALLEL * np.linalg.norm(ours):
        return None
    if abs(factor - 1) <= _PARALLEL:
        return Verified("gradients", "pass", "The first update's agree with one device's.")
    if abs(factor * devices - 1) <= _PARALLEL:
        way, action = (
            "smaller",
            (
                "DDP averages over ranks. Multiply the loss by the world size if it is a sum, or "
                "is computed from dist.all_gather's results, which pass no gradient back."
            ),
        )
    elif abs(factor / devices - 1) <= _PARALLEL:
        way, action = (
            "larger",
            (
                "Average over ranks once: do not multiply a mean loss by the world size, or sum "
                "gradients without dividing."
            ),
        )
    else:
        return None
    message = (
        f"At the same global batch, the first gradient on {devices} devices is {way} than on one "
        f"by a factor of {devices}, the world size."
    )
    return Verified("gradients", "fail", message, _ID, action, on_many.where)


def _gradients(compared: Compared | None, devices: int, tolerance: float) -> Verified:
    name = "gradients"
    if compared is None:
        return Verified(name, "unchecked", "A launch failed.")
    errors = {key: error for key, error in compared.errors.items() if error is not None}
    if len(errors) < len(compared.errors) or not errors:
        return Verified(name, "unchecked", "The gradient is zero, or not finite.")
    differing = [key for key, error in errors.items() if error > tolerance]
    if not differing:
        message = f"They differ from one device's by {max(errors.values()):.1e} at most"
        return Verified(name, "pass", f"{message}; {tolerance:g} is allowed.")
    if not compared.repeatable:
        return Verified(name, "unchecked", "The model or its loss draws at random, beyond dropout.")
    pattern, action = _pattern(compared, devices, tolerance)
    message = (
        f"On {devices} devices, {len(differing)} of {len(errors)} parameters get another gradient "
        f"than on one; the first is {differing[0]}, "
        f"by {humanize.percent(errors[differing[0]], 1)}. "
    )
    return Verified(name, "fail", message + pattern, _ID, action, compared.where)


def _pattern(compared: Compared, devices: int, tolerance: float) -> tuple[str, str]:
    def within(error: float | None) -> bool:
        return error is not None and error <= tolerance

    factor = compared.factor or 0.0
    if within(compared.scaled_error) and not within(abs(factor - 1)):
        if within(abs(factor / devices - 1)):
            action = "DDP averages already: do not multiply a mean loss by the world size."
            return f"It is larger by a factor of {devices}, the world size.", action
        if within(abs(factor * devices - 1)):
            action = (
                "DDP averages over ranks: use a mean loss, or multiply a sum by the world size."
            )
            return f"It is smaller by a factor of {devices}, the world size.", action
        return f"It differs by a factor of {factor:.3g}.", "Look at how the loss is normalised."
    if within(compared.parts_error):
        action = (
            "Sum the loss on each rank, divide by the count all-reduced over ranks, and multiply "
            "by the world size."
        )
        if within(compared.weighted_error):
            shares = humanize.series(humanize.percent(share) for share in compared.shares)
            return f"It is a mean of per-rank means over unequal counts ({shares}).", action
        action = (
            "If the loss compares samples with each other, as a contrastive one does, gather them "
            "with torch.distributed.nn.all_gather. If it divides by a count, all-reduce that."
        )
        return "It is a mean of per-rank losses whose terms depend on a rank's whole batch.", action
    action = "Call the model that `loss` is given, and let nothing in the loss depend on the rank."
    return "It is not even the mean of the ranks' own gradients.", action


def replicas(many: TrialData) -> Verified:
    name = "replicas"
    by_rank = [{seen.updates: seen for seen in rank.all(Weights)} for rank in many.ranks]
    common = sorted(set.intersection(*map(set, by_rank)))
    if not common:
        return Verified(name, "unchecked", "No update was seen.")
    finite = [n for n in common if not any(own[n].not_finite for own in by_rank)]
    if not finite or finite[-1] < min(common[-1], COMPARED_UPDATES):
        return Verified(name, "unchecked", "The parameters are not finite.")
    start, end = by_rank[0][finite[0]], by_rank[0][finite[-1]]
    if not end.sums:
        return Verified(name, "unchecked", "Shards are no replicas of each other.", applies=False)
    if _apart([own[end.updates] for own in by_rank]):
        equal = [n for n in finite if not _apart([own[n] for own in by_rank])]
        since = next(n for n in finite if n > max(equal, default=-1))
        return _diverged([own[since] for own in by_rank], start, max(equal, default=0))
    if start is not end and start.sums == end.sums:
        return Verified(name, "unchecked", "The updates that were seen changed no weight.")
    message = f"After {humanize.count(end.updates, 'update')}, every rank has the same parameters."
    if end.frozen:
        message += (
            f" {humanize.count(len(end.frozen), 'parameter')} stayed frozen; DDP does not average "
            "one that is thawed after it has wrapped the model."
        )
    return Verified(name, "pass", message)


def _apart(by_rank: list[Weights]) -> tuple[int, list[str]] | None:
    """The first rank that differs from rank 0, and in which parameters."""
    for rank, other in enumerate(by_rank):
        if keys := [k for k, sums in by_rank[0].sums.items() if other.sums.get(k, sums) != sums]:
            return rank, keys
    return None


def _diverged(by_rank: list[Weights], start: Weights, equal_until: int) -> Verified:
    first, found = by_rank[0], _apart(by_rank)
    assert found
    rank, apart = found
    message = (
        f"After {humanize.count(first.updates, 'update')}, {len(apart)} of {len(first.sums)} "
        f"parameters differ between ranks 0 and {rank}; the first is {apart[0]}."
    )
    if equal_until:
        message += f" They were still equal after {equal_until:,}."
    action = (
        "Call the DDP wrapper, not its .module; leave no_sync() for the last batch before each "
        "update; and let nothing but the averaged gradients change a parameter."
    )
    if apart[0] in start.frozen or apart[0] not in start.sums:
        action = (
            "It began to train late, and DDP averages only what required a gradient when it "
            "wrapped the model. Wrap it again after the thaw, or hold the parameter still with a "
            "rate of zero."
        )
    return Verified("replicas", "fail", message, "replicas-diverge", action, first.where)


def _not_finite(launch: TrialData, updates: int | None) -> str | None:
    """Gradients are left out, as fp16 overflows them by design and skips those updates."""
    for rank, own in enumerate(launch.ranks):
        if own.steps["nonfinite"][:updates].any():
            update = int(own.steps["nonfinite"].argmax()) + 1
            return f"the loss is NaN or infinite at update {update} on rank {rank}"
    for rank, own in enumerate(launch.ranks):
        for seen in own.all(Weights):
            if seen.not_finite and (updates is None or seen.updates <= updates):
                after = humanize.count(seen.updates, "update")
                return f"{seen.not_finite[0]} is NaN or infinite after {after} on rank {rank}"
    return None


def finite(many: TrialData, one: TrialData | None) -> list[Verified]:
    """Nothing to say where all is finite. `one` is None unless one device trained as well."""
    # One device made only the first updates, and later ones have nothing to be compared with.
    name, updates = "finite", COMPARED_UPDATES if one else None
    on_many, on_one = _not_finite(many, updates), one and _not_finite(one, updates)
    if on_one:
        message = f"Even on one device, {on_one}, so there is nothing to compare with."
        action = "Lower the learning rate or check the data, and verify again."
        return [Verified(name, "unchecked", message, action=action)]
    if not on_many:
        return []
    message = f"On {many.trial.devices} devices, {on_many}."
    if one:
        message += " On one device, with the same samples, all stays finite."
    action = (
        "Look for a mean over a count that can be zero on one rank, and for anything that depends "
        "on the rank or the world size, such as the learning rate."
    )
    where = next((seen.where for seen in many.ranks[0].all(Weights) if seen.where), None)
    return [Verified(name, "fail", message, "not-finite", action, where)]


def batch_norm(compared: Compared | None, many: TrialData, request: Request) -> list[Verified]:
    built = many.ranks[0].first(Built)
    if request.sync_bn or built is None or built.sync_bn:
        return []
    if compared is None or compared.batch_norm_shift is None:
        return []
    message = (
        f"Statistics over {many.batch_size} samples per device, not the global batch, move "
        f"the gradient by {humanize.percent(compared.batch_norm_shift)} of its size."
    )
    change = Advice(request, built).change("sync_bn", True)
    action = f"To remove that, {change}. It costs a collective in every such layer."
    return [Verified("batch norm", "note", message, "batchnorm-statistics", action)]
