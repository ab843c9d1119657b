"""--min-linearity: whether every size of a sweep keeps it."""

from typing import Literal

from msgspec.structs import replace

from scalebench.analysis.failures import RESUME
from scalebench.analysis.launch_noise import plausible_linearity
from scalebench.analysis.stats import is_too_wide
from scalebench.results import Gate, Point, Report
from scalebench.text import humanize

_Verdict = Literal["pass", "fail", "inconclusive"]


def with_gate(report: Report, least: float | None) -> Report:
    if least is None:
        return report
    limit = f"{least * 100:g}%"
    judged = [_judge(point, report.points[0], least) for point in report.points[1:]]
    judged = judged or [("inconclusive", "one size alone has no linearity")]
    if report.points and report.points[0].failure:
        judged.insert(0, _judge(report.points[0], report.points[0], least))
    for point in report.points:
        if not point.failure and (lack := lack_of_evidence(report, point)):
            judged.append(("inconclusive", f"{humanize.devices(point.devices)} {lack}"))
    verdicts = {verdict for verdict, _ in judged}
    order: tuple[_Verdict, ...] = ("fail", "inconclusive", "pass")
    verdict = next(each for each in order if each in verdicts)
    said = "; ".join(why for each, why in judged if each == verdict)
    message = f"The limit is a linearity of {limit}. {said[0].upper()}{said[1:]}."
    if verdict == "inconclusive" and any(_is_unfinished(report, p) for p in report.points):
        message += f" {RESUME}"
    elif verdict == "inconclusive" and any(point.emulated for point in report.points):
        message += " Only real devices can pass a gate."
    elif verdict == "inconclusive" and any(point.linearity_interval for point in report.points):
        message += " More --repeats narrow the intervals."
    elif verdict == "inconclusive" and any(point.linearity for point in report.points[1:]):
        message += " Three launches or more (--repeats) give an interval."
    return replace(report, gate=Gate(min_linearity=least, verdict=verdict, message=message))


def trains_apart(report: Report, point: Point) -> bool:
    return point.devices > 1 and any(each.id == "not-data-parallel" for each in report.findings)


def _is_unfinished(report: Report, point: Point) -> bool:
    return point.launches < (report.repeats or 0) and report.status != "ok"


def lack_of_evidence(report: Report, point: Point) -> str | None:
    """Why a size passes no gate, whatever its figures. The words follow its name."""
    if point.emulated:
        return "was only emulated"
    if trains_apart(report, point):
        return "never shared gradients"
    if point.is_measured and not point.fps and not report.request.job.is_logged:
        return "had no settled count of samples"
    if _is_unfinished(report, point):
        return f"finished {point.launches} of {report.repeats} launches"
    return None


def _judge(point: Point, baseline: Point, least: float) -> tuple[_Verdict, str]:
    size = humanize.devices(point.devices, point.emulated)
    if point.failure and point.failure.kind != "interrupted":
        return "fail", f"{size} failed"
    if point.linearity is None:
        return "inconclusive", f"there is no linearity at {size}"
    said = f"{size} kept {humanize.percent(point.linearity, 1)}"
    low, high = point.linearity_interval or plausible_linearity(point.linearity, point, baseline)
    bounds = f"{humanize.percent(low, 1)} to {humanize.percent(high, 1)}"
    if is_too_wide(point.linearity, (low, high)):
        bounds = "too uncertain for a range"
    elif point.linearity_interval is None:
        bounds = f"the noise of a single launch allows {bounds}"
    said += f" ({bounds})"
    return "pass" if low >= least else "fail" if high < least else "inconclusive", said
