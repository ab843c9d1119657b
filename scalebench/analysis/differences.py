"""Lists what differs between runs: in the work that they did, or in what they did it on."""

import shlex
from collections.abc import Iterator, Sequence

from scalebench.analysis.work import fingerprints, likeness
from scalebench.records import same_content
from scalebench.results import Difference, Point, Report
from scalebench.settings import wording
from scalebench.settings.declarations import flag
from scalebench.settings.masking import MASK
from scalebench.text import humanize

Facts = dict[str, object]
_MOST_FILES = 12
_BASELINES = {"none": "the plain model"}


def differences(reports: Sequence[Report], changed: set[str]) -> tuple[Difference, ...]:
    """`changed` names those that change the work, which come first.

    What a run does not say is None, and is no difference.
    """
    runs = zip(reports, likeness.comparable_points(reports), strict=True)
    with_shapes = all(report.work for report in reports)
    facts = [_job(report, points, with_shapes) | _means(report) for report, points in runs]
    found = []
    for name in dict.fromkeys(name for each in facts for name in each):
        values = tuple(_shown(each.get(name)) for each in facts)
        if name in changed or len(set(values) - {None}) > 1:
            found.append(Difference(name=name, values=values, changes_work=name in changed))
    found += [*_files(reports), *_masked_values(reports)]
    return tuple(sorted(found, key=lambda each: not each.changes_work))


def _shown(value: object) -> str | None:
    if isinstance(value, bool):
        return "on" if value else "off"
    return None if value is None else str(value)


def _batches(points: Sequence[Point]) -> str | None:
    each = [f"{round(batch, 2):.10g}" for point in points if (batch := likeness.batch_of(point))]
    if not each or len(each) < len(points):
        return None
    return each[0] if len(set(each)) == 1 else ", ".join(each)


def _job(report: Report, points: Sequence[Point], with_shapes: bool) -> Facts:
    request, plan, built, work = report.request, report.plan, report.workload, report.work
    facts: Facts = {
        "model": likeness.stated(report, "model") or (request.job.name if plan else None),
        "batch per device": _batches(points),
        "precision": likeness.stated(report, "precision"),
        "unit": report.unit,
        "data": likeness.data_of(report),
    }
    if plan and request.job.is_workload:
        facts["--data"] = request.data
        facts["options"] = wording.shown(plan.options)
    elif plan:
        facts["command"] = shlex.join(request.job.words)
    if built:
        facts |= {
            "parameters": f"{built.parameters:,}",
            "optimizer": built.optimizer,
            "batches per update": built.passes,
            "SyncBatchNorm": built.sync_bn,
            "samples in the dataset": built.loader.samples and f"{built.loader.samples:,}",
        }
    if work and with_shapes:
        facts["parameters"] = fingerprints.parameters_in_words(work)
    if work:
        facts |= {
            "frozen parameters": work.frozen_parameters and f"{work.frozen_parameters:,}",
            "inputs": fingerprints.inputs_in_words(work),
            "optimizer": work.optimizer,
            "FLOPs per sample": max(map(round, work.flops_per_sample), default=None),
        }
        if work.precision and work.precision != str(facts["precision"]).replace("tf", "fp"):
            facts["precision"] = f"{facts['precision']} (ran in {work.precision})"
    return facts


def _means(report: Report) -> Facts:
    plan, hardware, machine, built = report.plan, report.hardware, report.machine, report.workload
    log = likeness.log_of(report)
    facts: Facts = {"source": log.format if log else "measured", "devices": log and log.card}
    if not (plan and hardware and machine):
        return facts
    names = dict.fromkeys(
        c.name or plan.device for c in hardware.cards if c.index in plan.device_ids
    )
    asked = wording.unobserved(report.request, report.request.kind, "work", "speed")
    return facts | {
        "devices": humanize.series(names) if names else "CPU ranks",
        "backend": plan.backend or None,
        "nodes": len(report.nodes) or 1,
        "CPU": machine.cpu,
        "cores per rank": f"{machine.cores / plan.on_first_node(plan.sizes[-1]):.3g}",
        "threads per rank": plan.threads,
        "loader workers": built and built.loader.workers,
        "channels-last": built and built.channels_last,
        "one-device baseline": one_device_baseline(report),
        **hardware.versions,
        "driver": machine.driver,
        "Python": machine.python,
        "scalebench": report.tool_version,
        "the file's hash": _hash_where_no_files(report),
        "environment": " ".join(f"{k}={v}" for k, v in sorted(machine.environ.items())) or "none",
        **{flag(name): wording.shown(value) for name, value in asked},
    }


def one_device_baseline(report: Report) -> str | None:
    wrapper = next((point.wrapper for point in report.points if point.devices == 1), None)
    return wrapper and _BASELINES.get(wrapper, f"wrapped in {wrapper}")


def _hash_where_no_files(report: Report) -> str | None:
    return report.workload_sha256[:12] if report.workload_sha256 and not report.files else None


def _files(reports: Sequence[Report]) -> Iterator[Difference]:
    """Those whose content is not in every run that recorded its files."""
    recorded = [report.files for report in reports if report.files is not None]
    common = set.intersection(*(set(files.values()) for files in recorded)) if recorded else set()
    names = (name for files in recorded for name, digest in files.items() if digest not in common)
    for name in list(dict.fromkeys(names))[:_MOST_FILES]:
        values = (None if r.files is None else r.files.get(name, "unused")[-12:] for r in reports)
        yield Difference(name=f"the hash of {name}", values=tuple(values), changes_work=False)


def _masked_values(reports: Sequence[Report]) -> Iterator[Difference]:
    for name, first in reports[0].masked_digests.items():
        others = [report.masked_digests for report in reports[1:]]
        checks = [same_content(first, each[name]) if name in each else True for each in others]
        if not all(checks):
            words = {True: MASK, False: f"{MASK} (another value)", None: f"{MASK} (may differ)"}
            values = (words[c] if name in o else None for c, o in zip(checks, others, strict=True))
            yield Difference(
                name=f"the masked value in {name}", values=(MASK, *values), changes_work=False
            )
