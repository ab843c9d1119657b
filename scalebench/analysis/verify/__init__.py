"""A stored `verify` run becomes its verdict. See docs/verify.md."""

from typing import Any

from scalebench.analysis.common import NEVER_RAN, saved_fields
from scalebench.analysis.failures import verdict
from scalebench.analysis.verify import arithmetic, data, evaluation, noise, rates, state
from scalebench.records import Built, Compared, Counted, Layout, Pass
from scalebench.results import Finding, Verification, Verified
from scalebench.store.reading import RunData, TrialData
from scalebench.text import humanize


def summarise_verify(run: RunData) -> Verification:
    request = run.request
    trials = {trial.task: launch for trial, launch in run.trials.items()}
    many, one = trials.get("verify"), trials.get("alone")
    if many is None or run.setup is None:
        return Verification(status="partial", failure=NEVER_RAN, **saved_fields(run, []))
    failure = verdict(many, request)
    if request.job.is_workload and not failure:
        failure = verdict(one, request) if one else NEVER_RAN
    compared = one.ranks[0].first(Compared) if one else None
    one_failed = one is None or verdict(one, request) is not None
    schedule = rates.schedule(many, None if one_failed else one, request)
    gradients, updates = arithmetic.gradients_and_updates(
        compared, many.trial.devices, run.setup.plan, request
    )
    if not request.job.is_workload and one and not one_failed and not split_layout(many):
        gradients = arithmetic.first_gradients(many, one) or gradients
    if updates.outcome == "fail" and one and rates.differ_in_shape(many, one):
        updates = Verified("updates", "unchecked", "The learning rates differ already.")
    checks = (
        _if_data_parallel(data.shared_samples(many), many),
        _if_data_parallel(data.augmentation(many), many),
        data.order(many),
        data.step_counts(many),
        *(_if_data_parallel(check, many) for check in noise.shared_noise(many)),
        gradients,
        updates,
        *schedule,
        _if_data_parallel(arithmetic.replicas(many), many),
        *(() if split_layout(many) else state.shared_state(many)),
        *(_if_data_parallel(check, many) for check in evaluation.padding(many)),
        *arithmetic.finite(many, one if compared else None),
        *arithmetic.batch_norm(compared, many, request),
    )
    status: Any = "ok"
    if any(check.outcome == "fail" for check in checks):
        status = "fault"
    elif failure:
        status = "partial" if failure.kind == "interrupted" else "failed"
    elif any(check.outcome == "unchecked" and check.applies for check in checks):
        status = "inconclusive"
    return Verification(
        status=status,
        devices=many.trial.devices,
        checks=checks,
        findings=_findings(checks, many.trial.devices),
        failure=failure,
        **saved_fields(
            run, [] if request.global_batch_size or split_layout(many) else _fewer_updates(many)
        ),
    )


def split_layout(many: TrialData) -> Layout | None:
    """None unless the ranks split the model or its sequences among them."""
    counted = many.ranks[0].first(Counted)
    layout = counted.layout if counted else None
    return layout if layout and layout.data < many.trial.devices else None


def _if_data_parallel(check: Verified, many: TrialData) -> Verified:
    """Ranks of one model-parallel group share their samples, and differ in their weights."""
    layout = split_layout(many)
    if layout is None:
        return check
    if layout.data == 1:
        reason = "The ranks are one model-parallel group, and train on the same samples."
        return Verified(check.name, "unchecked", reason, applies=False)
    reason = "Model-parallel groups are not compared with each other."
    return Verified(check.name, "unchecked", reason)


def _findings(checks: tuple[Verified, ...], devices: int) -> tuple[Finding, ...]:
    raised = sorted((check for check in checks if check.id), key=lambda c: c.outcome != "fail")
    return tuple(
        Finding(
            id=check.id or "",
            devices=devices,
            message=check.message,
            action=(check.action or "") + (f" See {check.where}" if check.where else ""),
            where=check.where,
        )
        for check in raised
    )


def _fewer_updates(many: TrialData) -> list[str]:
    devices, first = many.trial.devices, many.ranks[0]
    seen, built = first.first(Pass), first.first(Built)
    counts = ""
    if seen and seen.batches and built:
        updates = seen.batches // built.passes
        counts = f" ({humanize.count(updates, 'update')} in place of {updates * devices:,})"
    return [
        f"At the same batch per device, an epoch on {devices} devices has 1/{devices} of one "
        f"device's updates{counts}. It is usual then to multiply the learning rate by {devices} "
        "(by its square root for Adam), and to warm it up over the first epochs."
    ]
