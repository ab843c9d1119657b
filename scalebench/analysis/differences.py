"""What differs between runs: in the work that they did, or in what they did it on."""

import shlex
from collections.abc import Sequence

from scalebench.results import Difference, Point, Report
from scalebench.settings import wording
from scalebench.settings.declarations import flag
from scalebench.settings.flag import Effect
from scalebench.text import humanize

Facts = dict[str, object]
_NEEDED = ("model", "batch per device", "precision", "data")


def differences(reports: Sequence[Report]) -> tuple[Difference, ...]:
    """Those in the work come first. What a run does not say is None, and is no difference."""
    shared = set.intersection(*({p.devices for p in r.points if p.is_measured} for r in reports))
    points = [[p for p in report.points if p.devices in shared] for report in reports]
    found = []
    for describe in (_work, _means):
        facts = [describe(report, own) for report, own in zip(reports, points, strict=True)]
        for name in dict.fromkeys(name for each in facts for name in each):
            values = tuple(_shown(each.get(name)) for each in facts)
            if len({value.lower() for value in values if value is not None}) > 1:
                found.append(Difference(name=name, values=values, changes_work=describe is _work))
    return tuple(found)


def is_like_work(found: Sequence[Difference], reports: Sequence[Report]) -> bool | None:
    if any(each.changes_work for each in found):
        return False
    facts = [_work(report, [p for p in report.points if p.is_measured]) for report in reports]
    # The same command makes the same choices.
    same_command = all(each.get("command") for each in facts)
    return True if same_command or all(each.get(n) for each in facts for n in _NEEDED) else None


def _shown(value: object) -> str | None:
    if isinstance(value, bool):
        return "on" if value else "off"
    return None if value is None else str(value)


def _batches(points: Sequence[Point]) -> str | None:
    each = [
        p.batch_per_device or (p.global_batch and round(p.global_batch / p.devices, 2))
        for p in points
    ]
    if not each or None in each:
        return None
    return str(each[0]) if len(set(each)) == 1 else ", ".join(map(str, each))


def _work(report: Report, points: Sequence[Point]) -> Facts:
    request, plan, built = report.request, report.plan, report.workload
    log = next((point.log for point in report.points if point.log), None)
    facts: Facts = {"model": log and log.model, "batch per device": _batches(points)}
    facts |= {"precision": log and log.precision, "unit": report.unit}
    if plan is None:
        return facts
    if not request.job.is_workload:
        facts |= {"model": request.job.name, "command": shlex.join(request.job.words)}
    else:
        own = "synthetic" if request.job.kind == "built-in" else "the workload's own"
        facts |= {
            "model": request.job.name,
            "precision": plan.precision,
            "data": request.data or own,
            "options": " ".join(f"{k}={v}" for k, v in sorted(plan.options.items())) or "none",
        }
    if built:
        facts |= {
            "parameters": f"{built.parameters:,}",
            "optimizer": built.optimizer,
            "batches per update": built.passes,
            "SyncBatchNorm": built.sync_bn,
        }
    return facts | _as_asked(report, "work")


def _means(report: Report, points: Sequence[Point]) -> Facts:
    plan, hardware, machine, built = report.plan, report.hardware, report.machine, report.workload
    log = next((point.log for point in report.points if point.log), None)
    facts: Facts = {"source": log.format if log else "measured", "devices": log and log.card}
    if not (plan and hardware and machine):
        return facts
    names = dict.fromkeys(
        c.name or plan.device for c in hardware.cards if c.index in plan.device_ids
    )
    facts |= {
        "devices": humanize.series(names) if names else "CPU ranks",
        "backend": plan.backend or None,
        "nodes": len(report.nodes) or 1,
        "CPU": machine.cpu,
        "cores per rank": f"{machine.cores / plan.on_first_node(plan.sizes[-1]):.3g}",
        "threads per rank": plan.threads,
        "loader workers": built and built.loader.workers,
        "channels-last": built and built.channels_last,
        **hardware.versions,
        "driver": machine.driver,
        "Python": machine.python,
        "scalebench": report.tool_version,
        "the file's hash": report.workload_sha256 and report.workload_sha256[:12],
        "environment": " ".join(f"{k}={v}" for k, v in sorted(machine.environ.items())) or "none",
    }
    return facts | _as_asked(report, "speed")


def _as_asked(report: Report, effect: Effect) -> Facts:
    asked = wording.unobserved(report.request, report.request.kind, effect)
    return {flag(name): wording.shown(value) for name, value in asked}
