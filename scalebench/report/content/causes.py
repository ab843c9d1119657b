"""Where the linearity went, as far as a run can tell: its resolved causes, and one remainder."""

import math
from collections.abc import Sequence

from scalebench.report.content.figures import (
    cause_name,
    devices_of,
    in_points,
    loss_cell,
    share_cell,
    tenths,
)
from scalebench.report.document import (
    Block,
    Cell,
    Fall,
    Fold,
    Section,
    Sketch,
    Table,
    Text,
    Waterfalls,
    present,
)
from scalebench.results.sweep import OTHER_WORK, Point, Report
from scalebench.settings.declarations import DEFAULT_REPEATS
from scalebench.text import humanize

_MOST_WATERFALLS = 3
_REMOVED = {"reader": "reader fixed", "small_batch": "+ full batch", "unseparated": "+ unseparated"}
_WHY_NEGATIVE = {
    "reader": "the baseline spends more of each sample's time waiting for data",
    "other_work": "the baseline spends more of each sample's time on it",
    "communication": "the baseline's exchange costs more, or sharding saves more than it sends",
    "straggler": "the slowest rank runs faster when the others rest, or the baseline's lags more",
    "contention": "each device ran faster than the baseline's, as a better card or clock does",
    "small_batch": "a device does more at the smaller batch",
    "unseparated": "a step on cached batches is quicker, per sample, than the baseline's",
}


def section(report: Report, points: Sequence[Point]) -> Section:
    explained = [point for point in points[1:] if point.lost]
    blocks = present(_waterfalls(explained))
    blocks += [_causes_removed(report, point) for point in explained]
    return Section("lost", "Where the linearity went", blocks)


def _remainder(point: Point) -> float:
    assert point.linearity is not None
    return 1 - point.linearity - sum(point.resolved.values())


def _remainder_points(point: Point) -> int:
    """What the rounded shares leave of the rounded total, so that the figures shown add up."""
    assert point.linearity is not None
    if not round(100 * _remainder(point)):
        return 0
    shown = sum(round(100 * share) for share in point.resolved.values())
    return round(100 * (1 - point.linearity)) - shown


def points_lost(report: Report, point: Point) -> str:
    assert point.linearity is not None
    names = {"straggler": "waiting for the slowest rank"}
    for finding in report.findings:
        if (finding.id, finding.devices) == ("straggler", point.devices):
            if finding.rank is not None:
                names["straggler"] = f"waiting for rank {finding.rank}:"
            elif finding.node is not None:
                names["straggler"] = f"waiting for node {finding.node}:"
    causes = [
        f"{names.get(cause, cause_name(cause))} {humanize.points(share)}"
        for cause, share in sorted(point.resolved.items(), key=lambda item: -item[1])
    ]
    lost, rest = round(100 * (1 - point.linearity)), _remainder_points(point)
    if not causes and lost <= 0:
        return "No points lost."
    if not causes:
        return f"{humanize.count(lost, 'point')} lost, with no cause resolved."
    if rest > 0:
        causes.append(f"not resolved {rest}")
    total = f"Of {humanize.count(lost, 'point')} lost" if lost > 0 else "No points lost"
    sentences = [f"{total}: {', '.join(causes)}."]
    if rest < -1:
        sentences.append(f"Noise makes these add up to {-rest} more than the total.")
    sentences += [
        f"The share of {cause_name(cause)} is negative: {_WHY_NEGATIVE[cause]}."
        for cause, share in point.resolved.items()
        if share < 0
    ]
    return " ".join(sentences)


def what_would_resolve(report: Report, point: Point) -> str | None:
    if _remainder_points(point) < 2:
        return None
    sizes = (point.devices, report.baseline)
    if any(f.id == "noisy-machine" and f.devices in sizes for f in report.findings):
        return "The machine was busy; to resolve the rest, measure when it is quiet."
    if point.launches < DEFAULT_REPEATS:
        return f"To resolve the rest, launch each size more often: --repeats {DEFAULT_REPEATS}."
    steps = f" --steps {2 * point.steps}" if point.steps else ""
    return f"To resolve the rest, measure for longer: --repeats {2 * point.launches}{steps}."


def _waterfalls(points: Sequence[Point]) -> Waterfalls | None:
    largest = [point for point in points[::-1] if point.resolved][:_MOST_WATERFALLS]
    hint = (
        "Points lost to each cause, measured by taking the causes away in this order. Fixing one "
        "gains its points only once those above it are fixed."
    )
    items = [(devices_of(point), _falls(point)) for point in largest]
    return Waterfalls(items, hint) if items else None


def _falls(point: Point) -> list[Fall]:
    """From 100% down to the linearity. A negative loss climbs."""
    assert point.linearity and point.fps and point.lost_intervals
    ideal = Cell("100%", f"{humanize.number(point.fps / point.linearity)} FPS")
    falls, level = [Fall("Ideal", "ideal", 0, 1, ideal)], 1.0
    for cause, share in point.resolved.items():
        value = loss_cell(share, point.lost_intervals[cause], in_points)
        name = cause_name(cause).capitalize()
        falls.append(Fall(name, "loss" if share > 0 else "gain", level, level - share, value))
        level -= share
    if round(100 * (rest := _remainder(point))):
        value = Cell(in_points(rest) if rest > 0 else "noise")
        falls.append(Fall("Not resolved", "unresolved", level, point.linearity, value))
    reached = Cell(tenths(point.linearity), f"{humanize.number(point.fps)} FPS")
    name = "Emulated" if point.emulated else "Measured"
    return [*falls, Fall(name, "measured", 0, point.linearity, reached)]


def _fps_without(point: Point) -> dict[str, float]:
    """As each resolved cause is taken away in turn. The others' gains are noise, and left out."""
    assert point.fps and point.fps_without and point.linearity
    # Only a gain that was resolved can lead past the ideal; otherwise noise would have.
    has_gain = any(share < 0 for share in point.resolved.values())
    most = math.inf if has_gain else point.fps / point.linearity
    found, sample_s, before = {}, 1 / point.fps, point.fps
    for cause, fps in point.fps_without.items():
        if cause in point.resolved:
            sample_s -= 1 / before - 1 / fps
            if sample_s > 0:
                found[cause] = min(most, 1 / sample_s)
        before = fps
    return found


def _ladder(point: Point) -> Table:
    assert point.fps and point.lost_intervals
    reached = _fps_without(point)
    top_fps = max([point.fps, *reached.values()])

    def row(name: str, lost: Cell, fps: float | None) -> list[Cell]:
        if fps is None:
            return [Cell(name), lost, Cell(""), Cell("")]
        bar = Cell("", sketch=Sketch("bar", [fps / top_fps]))
        return [Cell(name), lost, Cell(humanize.number(fps)), bar]

    rows = [row("as emulated" if point.emulated else "as measured", Cell(""), point.fps)]
    for cause, share in point.resolved.items():
        lost = loss_cell(share, point.lost_intervals[cause], humanize.points)
        rows.append(row(_REMOVED.get(cause, f"+ no {cause_name(cause)}"), lost, reached.get(cause)))
    if (rest := _remainder_points(point)) > 0:
        rows.append(row("not resolved", Cell(str(rest)), None))
    return Table(["", "Points", "FPS", ""], rows, prose=[""])


def _causes_removed(report: Report, point: Point) -> Fold:
    assert point.fps
    blocks: list[Block] = []
    for finding in report.findings:
        if (finding.id, finding.devices) == ("reader-bound", point.devices) and finding.cost:
            advice = finding.action.partition(". ")[0].rstrip(".")
            fixed = humanize.number(point.fps / (1 - finding.cost))
            blocks.append(Text(f"With the reader fixed: about {fixed} {report.unit}/s. {advice}."))
    if point.resolved:
        blocks.append(_ladder(point))
    if OTHER_WORK in point.resolved:
        blocks.append(
            Text(
                "Other work is what a job does besides training: validating, recompiling, "
                "collecting garbage, or its own collectives."
            )
        )
    if remedy := what_would_resolve(report, point):
        blocks.append(Text(remedy))
    if point.reader_ceiling_fps:
        blocks.append(
            Text(f"The reader alone gives {humanize.number(point.reader_ceiling_fps)} FPS.")
        )
    linearity = share_cell(
        point.linearity, point.linearity_interval, humanize.percent, point.emulated
    )
    shown = f"{linearity.text} {linearity.short_aside}".strip()
    return Fold(f"{devices_of(point)}: {shown}. {points_lost(report, point)}", blocks)
