"""A large loss that the other findings leave uncovered, and the experiment that would settle it."""

from collections.abc import Iterator, Sequence

from scalebench.analysis.findings.rules import NOTABLE, Evidence
from scalebench.results import Finding
from scalebench.results.sweep import OTHER_WORK, UNSEPARATED
from scalebench.settings.declarations import DEFAULT_REPEATS
from scalebench.text import humanize

_LARGE_POINTS = 10
_OF_THE_MACHINE = ("noisy-machine", "oversubscribed", "throttling", "debug-setting")


def _covered(size: Evidence, found: Sequence[Finding], linearity: float) -> float:
    """A cost that the baseline bears as well takes that much less of the linearity."""

    def cost(id: str, devices: int) -> float:
        return sum(f.cost or 0.0 for f in found if (f.id, f.devices) == (id, devices))

    return sum(
        max(0.0, cost(id, size.point.devices) - linearity * cost(id, size.baseline.devices))
        for id in dict.fromkeys(finding.id for finding in found)
    )


def _experiment(size: Evidence, found: Sequence[Finding], rest: float) -> tuple[str, str]:
    """Why no cause is known, and what would show one."""
    point = size.point
    if size.request.job.is_logged:
        return (
            "Printed figures do not show where the time went.",
            "Run both sizes again on synthetic data: if the loss goes, it is the reader's. Then "
            "test the link with `scalebench comm`. For a PyTorch job, `scalebench run --explain "
            "-- SCRIPT` splits the loss by cause.",
        )
    added = size.launches[0].added
    if added and added.allowance_s[0] >= (point.step_s or 0) * rest / 2:
        return (
            "Most of that is the allowance for what cannot be emulated.",
            f"Measure on {humanize.count(point.devices, 'real device')}, with --explain.",
        )
    if point.controlled_failure:
        return "The controlled windows failed.", "Mend that failure, and run again with --explain."
    if point.lost is None:
        return (
            "No controlled windows took the causes away.",
            "Run again with --explain, and let the job train for long enough to finish them.",
        )
    sizes = (point.devices, size.baseline.devices)
    if ids := dict.fromkeys(f.id for f in found if f.id in _OF_THE_MACHINE and f.devices in sizes):
        return "The machine may be the cause.", f"Mend {humanize.series(ids)}, and measure again."
    if point.resolved.get(OTHER_WORK, 0) >= max(NOTABLE, rest / 2):
        return (
            "They go in some steps only, on work that is not training.",
            "Run with saving, logging and validation turned off, and put them back one by one.",
        )
    if point.resolved.get(UNSEPARATED, 0) >= max(NOTABLE, rest / 2):
        return (
            "No window could take the causes away one by one.",
            "Run again with --profile, and compare the ranks' traces with the baseline's.",
        )
    repeats = max(DEFAULT_REPEATS, 2 * point.launches)
    steps = f" --steps {2 * point.steps}" if point.steps else ""
    return (
        "Each cause's share is small, or cannot be told from noise.",
        f"Measure for longer: --repeats {repeats}{steps}.",
    )


def unexplained(size: Evidence, found: Sequence[Finding]) -> Iterator[Finding]:
    """`found` holds the other findings, of every size."""
    point = size.point
    if point.linearity is None:
        return
    lost = 1 - point.linearity
    covered = _covered(size, found, point.linearity)
    rest = lost - covered
    # As the report rounds them.
    if round(100 * rest) < _LARGE_POINTS:
        return
    points = f"{humanize.points(lost)} points of linearity are lost"
    which = f"{humanize.points(rest)} of them" if round(100 * covered) else "them"
    why, action = _experiment(size, found, rest)
    yield Finding(
        id="unexplained",
        devices=point.devices,
        message=f"{points}, and no finding covers {which}. {why}",
        action=action,
        cost=rest,
        confirmed=len(size.timings) > 1,
        emulated=point.emulated,
    )
