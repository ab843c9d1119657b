"""A result in words, for the page and the Markdown. All of it is plain text."""

from collections import Counter
from dataclasses import dataclass

from scalebench.report.common import settings_of
from scalebench.report.phrases import BATCH_MODES, cause_name
from scalebench.report.tables import tenths, times
from scalebench.results import Comparison, Failure, Point, Report
from scalebench.text import humanize

_LONGEST_MESSAGE = 4000
_MOST_HOSTS = 8
_DISTORTING = ("oversubscribed", "noisy-machine", "throttling", "debug-setting", "suspect-scope")


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]
    point: Point | None
    """The size that it speaks of: the largest that was measured."""


def measured(report: Report) -> list[Point]:
    return [point for point in report.points if point.is_measured]


def explained(report: Report) -> list[Point]:
    """The sizes that have a split of their lost linearity to show."""
    return [point for point in measured(report) if point.lost and any(point.lost.values())]


def is_logged(report: Report) -> bool:
    return report.request.job.is_logged


def _logs_say(report: Report, name: str) -> list[str]:
    said = (getattr(point.log, name) for point in report.points if point.log)
    return list(dict.fromkeys(filter(None, said)))


def _cards(report: Report) -> list[str]:
    plan, hardware = report.plan, report.hardware
    if not (plan and hardware) or report.command == "import":
        return _logs_say(report, "card")
    used = set(plan.device_ids[: plan.sizes[-1]])
    names = (card.name or plan.device for card in hardware.cards if card.index in used)
    return list(dict.fromkeys(names)) or ["CPU ranks" if plan.device == "cpu" else plan.device]


def title(report: Report) -> str:
    name = humanize.series(_logs_say(report, "model") or [report.request.job.name])
    return f"{name} on {humanize.series(cards)}" if (cards := _cards(report)) else name


def verdict(report: Report) -> Verdict:
    points = measured(report)
    missing = [point for point in report.points if point.failure]
    details = [f"{_subject(point, point.failure)}." for point in missing if point.failure]
    if not points:
        return Verdict("Nothing was measured.", details, None)
    first, last = points[0], points[-1]
    devices = humanize.count(last.devices, "device")
    if last is not first and last.linearity is not None:
        base = "one" if first.devices == 1 else str(first.devices)
        gain = f"give {times(last.speedup)} the throughput of {base}: " if last.speedup else "keep "
        headline = f"{devices} {gain}{tenths(last.linearity)} linearity."
        alone = last.launches == 1 and not last.log
        details = [*_lost(last), *["One launch gives no interval."] * alone, *details]
    else:
        pace = f"{humanize.number(last.fps)} samples per second"
        pace = pace if last.fps else f"{humanize.duration(last.step_s)} a step"
        headline = f"{devices}: {pace}."
        cause = "a second size" if len(report.points) == 1 else "the baseline and a larger size"
        details.insert(0, f"Linearity needs a result for {cause}.")
    if doubts := dict.fromkeys(f.id for f in report.findings if f.id in _DISTORTING):
        details.append(f"These figures may be distorted: see {humanize.series(doubts)}.")
    if report.status == "partial":
        details.append("The run is partial.")
    return Verdict(headline, details, last)


def _lost(point: Point) -> list[str]:
    if not point.lost or point.linearity is None or point.linearity > 0.995:
        return []
    ranked = sorted(point.lost.items(), key=lambda cause: -cause[1])
    causes = [f"{cause_name(c)} {humanize.points(s)}" for c, s in ranked if round(s * 100)]
    lost = humanize.count(round(100 * (1 - point.linearity)), "point")
    return [f"Of {lost} lost: {', '.join(causes)}."] if causes else []


def _subject(point: Point, failure: Failure) -> str:
    devices = humanize.count(point.devices, "device")
    if failure.kind == "interrupted":
        return f"The run ended before it had measured {devices}"
    rank = "" if failure.rank is None else f" on rank {failure.rank}"
    node = "" if failure.node is None else f" on node {failure.node}"
    launch = "A launch of " if point.is_measured else ""
    return f"{launch}{devices} failed{rank}{node}: {failure.kind}"


def failures(report: Report) -> list[tuple[str, str, Failure]]:
    """A heading, what the rank said, and the failure, for each that has more to it than a stop."""
    found = []
    for point in report.points:
        if (failure := point.failure) and failure.kind != "interrupted":
            message = failure.message[:_LONGEST_MESSAGE]
            lines = [message + "..." * (message != failure.message)]
            lines += [f"At: {failure.where}"] if failure.where else []
            found.append((_subject(point, failure), "\n".join([*lines, *failure.stack]), failure))
    return found


def method(report: Report) -> list[str]:
    """What the figures rest on, and the formula with its numbers."""
    points = measured(report)
    if not points:
        return []
    first, last = points[0], points[-1]
    said = ["FPS is samples per second." if last.fps else "With no batch size, there is no FPS."]
    counts = [point.steps or 0 for point in points]
    fewest, most = min(counts), max(counts)
    if fewest:
        steps = humanize.count(most, "step") if fewest == most else f"{fewest:,} to {most:,} steps"
        launches = min(point.launches for point in points)
        said.append(f"Each size had {humanize.count(launches, 'launch', 'launches')} of {steps}.")
    if any(point.fps_interval or point.linearity_interval for point in points):
        said.append("Ranges are 95% intervals over launches.")
    if len(points) > 1 and all(point.global_batch for point in points):
        said.append(f"The global batch {BATCH_MODES[report.scaling]}.")
    if shares := [
        f"{humanize.percent(point.validation_s / point.step_s)} at {point.devices}"
        for point in points
        if point.validation_s and point.step_s
    ]:
        said.append(f"Validation takes {humanize.series(shares)}; its samples are not counted.")
    if last is not first and last.linearity is not None and last.fps and first.fps:
        ratio = f"{last.devices}" if first.devices == 1 else f"{last.devices}/{first.devices}"
        said.append(
            f"Linearity at {last.devices} = {humanize.number(last.fps)} / "
            f"({humanize.number(first.fps)} \u00d7 {ratio}) = {tenths(last.linearity)}."
        )
    return said


def settings(report: Report) -> list[tuple[str, str]]:
    request, plan, built, machine = report.request, report.plan, report.workload, report.machine
    own = plan if not is_logged(report) else None
    rows = {
        "Target": request.job.target if report.command != "import" else None,
        "Working folder": request.job.cwd,
        "Training": ", ".join(settings_of(report) if own else _logs_say(report, "precision")),
        "Parameters": built and f"{built.parameters:,}",
        "Log format": ", ".join(_logs_say(report, "format")),
        "Taken from it": "; ".join(_logs_say(report, "took")),
        "Devices": ", ".join(_cards(report)),
        "Backend": own and request.job.is_workload and own.backend,
        "Transports": ", ".join(sorted({name for p in report.points for name in p.transports})),
        "Nodes": _nodes(report),
    }
    if machine:
        cores, memory = (
            humanize.count(machine.cores, "usable core"),
            humanize.size(machine.memory_bytes),
        )
        versions = {"Python": machine.python, "driver": machine.driver}
        versions |= report.hardware.versions if report.hardware else {}
        rows |= {
            "Host": ", ".join(filter(None, [machine.host, machine.cpu, cores, memory])),
            "System": machine.system,
            "Software": ", ".join(f"{name} {it}" for name, it in versions.items() if it),
            "Environment": " ".join(f"{name}={it}" for name, it in machine.environ.items()),
        }
    rows |= {"Saved in": report.folder, "Made": report.created, "scalebench": report.tool_version}
    return [(name, str(value)) for name, value in rows.items() if value]


def _nodes(report: Report) -> str | None:
    if not report.nodes:
        return None
    hosts = [node.machine.host for node in report.nodes]
    more = [f"{len(hosts) - _MOST_HOSTS} more"] if len(hosts) > _MOST_HOSTS else []
    cards = Counter(c.name for node in report.nodes for c in node.hardware.cards if c.name)
    held = ", ".join(f"{count} \u00d7 {name}" for name, count in cards.items())
    return humanize.series([*hosts[:_MOST_HOSTS], *more]) + (f"; {held}" if held else "")


def likeness(comparison: Comparison) -> str:
    if comparison.like_work is None:
        return "The runs do not say enough to tell whether they did the same work."
    if comparison.like_work:
        return "The runs did the same work."
    return "The runs did not do the same work, so their figures are not like for like."


def compared_runs(comparison: Comparison) -> list[tuple[str, str]]:
    prices = [f", at {price:g} per device-hour" for price in comparison.prices or ()]
    return [
        (label, folder + "".join(prices[index : index + 1]) + " (the baseline)" * (index == 0))
        for index, (label, folder) in enumerate(
            zip(comparison.labels, comparison.folders, strict=True)
        )
    ]
