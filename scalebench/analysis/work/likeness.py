"""Whether two runs did the same work. That nothing is known to differ is not enough."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scalebench.analysis.work import fingerprints
from scalebench.records import same_content
from scalebench.results import LogView, Point, Report
from scalebench.settings.parsing import SYNTHETIC_JPEG
from scalebench.text import humanize

_FLOPS_TOLERANCE = 0.05
_MOST_FILES_NAMED = 3
Checks = dict[str, bool | None]
"""Whether each part of the work is the same, or None where that is unknown."""


@dataclass(frozen=True)
class Likeness:
    differing: list[str]
    """The parts of the work that differ."""
    doubts: list[str]
    """As clauses: why the work may differ even so."""

    @property
    def is_same(self) -> bool | None:
        if self.differing:
            return False
        return None if self.doubts else True


def likeness(first: Report, other: Report, is_vouched: bool = False) -> Likeness:
    """The user's word settles doubts and names, but nothing that was seen to differ."""
    seen = _seen(first, other)
    differing = [name for name, is_same in seen.items() if is_same is False]
    if is_vouched:
        return Likeness(differing, [])
    names = [name for name in ("model", "precision") if _stated_otherwise(first, other, name)]
    return Likeness(list(dict.fromkeys(names + differing)), list(_doubts(first, other, seen)))


def _equal(first: object, other: object) -> bool | None:
    return None if first is None or other is None else first == other


def log_of(report: Report) -> LogView | None:
    return next((point.log for point in report.points if point.log), None)


def precision_of(report: Report) -> str | None:
    """The plan tells tf32 from fp32, which the types of tensors cannot."""
    if report.request.job.is_workload and report.plan:
        return report.plan.precision
    return report.work.precision if report.work else None


def stated(report: Report, name: str) -> str | None:
    if log := log_of(report):
        return getattr(log, name)
    if name == "precision":
        return precision_of(report)
    return report.request.job.name if report.request.kind == "built-in" else None


def _stated_otherwise(first: Report, other: Report, name: str) -> bool:
    """Each framework spells these names in its own way."""
    if name == "precision" and not (log_of(first) or log_of(other)):
        return False
    texts = (stated(report, name) for report in (first, other))
    return _equal(*(text and re.sub(r"[\W_]", "", text.lower()) for text in texts)) is False


def data_of(report: Report) -> str | None:
    """Its kind alone: two machines never have the same paths."""
    request = report.request
    if not request.job.is_workload:
        return None
    if request.data:
        return SYNTHETIC_JPEG if request.data == SYNTHETIC_JPEG else "files"
    return "synthetic" if request.kind == "built-in" else "the workload's own"


def comparable_points(reports: Sequence[Report]) -> list[list[Point]]:
    """Those of the sizes that all runs have measured, or else the smallest of each."""
    measured = [[point for point in report.points if point.is_measured] for report in reports]
    shared = set.intersection(*({point.devices for point in own} for own in measured))
    return [[point for point in own if point.devices in shared] or own[:1] for own in measured]


def batch_of(point: Point) -> float | None:
    return point.batch_per_device or (point.global_batch and point.global_batch / point.devices)


def _same_batch(first: Report, other: Report) -> bool | None:
    """Accumulation may split an update's batch, or add passes of the same batch."""
    pairs = list(zip(*comparable_points([first, other]), strict=False))
    if not pairs or not all(batch_of(point) for pair in pairs for point in pair):
        return None
    return all(batch_of(a) == batch_of(b) or a.global_batch == b.global_batch for a, b in pairs)


def _same_flops(first: Report, other: Report) -> bool | None:
    """Only on like software: which kernels are counted depends on the device and on torch."""
    if not (first.work and other.work and first.hardware and other.hardware):
        return None
    counts = first.work.flops_per_sample, other.work.flops_per_sample
    extents = (*first.work.extents.values(), *other.work.extents.values())
    kinds = {(each.device, each.versions.get("torch")) for each in (first.hardware, other.hardware)}
    if not all(counts) or len(kinds) > 1 or any(extent.deviation for extent in extents):
        return None
    low, high = sorted(counts, key=max)
    return min(high) <= max(low) * (1 + _FLOPS_TOLERANCE)


def _seen(first: Report, other: Report) -> Checks:
    pair = first, other
    checks: Checks = dict.fromkeys(("parameters", "inputs", "optimizer"))
    may_shard = any(report.request.kind == "script" for report in pair)
    has_like_baseline = first.baseline == other.baseline or not may_shard
    if first.workload and other.workload:
        checks["SyncBatchNorm"] = first.workload.sync_bn == other.workload.sync_bn
        if has_like_baseline and first.workload.parameters != other.workload.parameters:
            checks["parameters"] = False
        checks["optimizer"] = _equal(first.workload.optimizer, other.workload.optimizer)
    precisions = [precision_of(report) for report in pair]
    if not all(report.request.job.is_workload for report in pair):
        precisions = [each and each.replace("tf32", "fp32") for each in precisions]
    checks |= {"batch per device": _same_batch(first, other), "precision": _equal(*precisions)}
    if first.work and other.work:
        checks["parameters"] = fingerprints.same_parameters(first.work, other.work, may_shard)
        if checks["parameters"]:
            frozen = first.work.frozen_parameters, other.work.frozen_parameters
            checks["frozen parameters"] = _equal(*frozen)
        checks["inputs"] = fingerprints.same_inputs(first.work, other.work)
        checks["optimizer"] = first.work.optimizer == other.work.optimizer
        if _equal(first.work.precision, other.work.precision) is False:
            checks["precision"] = False
    if not has_like_baseline:
        # On several devices, a script may wrap its optimizer in one that shards it.
        checks["optimizer"] = checks["optimizer"] or None
    return checks | {
        "FLOPs per sample": _same_flops(first, other),
        "data": _equal(data_of(first), data_of(other)),
        "unit": first.unit == other.unit,
    }


def unmatched_files(first: Report, other: Report) -> list[str]:
    """By content, wherever a file lies. One that a run has in addition is like one more flag."""
    if first.files is None or other.files is None:
        return []
    own, others = (
        [name for name, digest in one.items() if digest not in two.values()]
        for one, two in ((first.files, other.files), (other.files, first.files))
    )
    return list(dict.fromkeys(own + others)) if own and others else []


def _doubts(first: Report, other: Report, seen: Checks) -> Iterator[str]:
    pair = first, other
    if not (first.work and other.work and first.files is not None and other.files is not None):
        yield "a run from logs, or from an earlier release, holds no record of what it trained"
        return
    if first.request.kind != other.request.kind:
        yield "they are different kinds of job"
    if names := unmatched_files(first, other):
        is_sure = all(
            same_content(first.files[name], other.files[name]) is False
            for name in names
            if name in first.files and name in other.files
        )
        verb = "differ" if len(names) > 1 else "differs"
        if len(names) > _MOST_FILES_NAMED:
            names[_MOST_FILES_NAMED:] = [f"{len(names) - _MOST_FILES_NAMED} more"]
        yield f"{humanize.series(names)} {verb if is_sure else 'may differ'}"
    sizes = (report.workload.loader.samples if report.workload else None for report in pair)
    if data_of(first) == data_of(other) == "files" and _equal(*sizes) is False:
        yield "their datasets have different numbers of samples"
    needed = ["inputs", "batch per device"]
    # The same code builds the same model from the same arguments, and on like devices it chooses
    # the same precision.
    if first.request.script != other.request.script:
        needed += ["parameters", "optimizer", "precision"]
    elif _card_names(first) != _card_names(other):
        needed.append("precision")
    if unseen := [name for name in needed if seen[name] is None]:
        yield f"their {humanize.series(unseen)} could not be compared"


def _card_names(report: Report) -> set[str | None]:
    return {card.name for card in report.hardware.cards} if report.hardware else set()
