"""Wording and ordering that the terminal, the page and the Markdown have in common."""

from collections.abc import Sequence

from scalebench.results import Failure, Finding, RankView
from scalebench.text import humanize

BATCH_MODES = {
    "weak": "grows with the devices (weak scaling)",
    "strong": "is fixed (strong scaling)",
    "mixed": "and the batch per device both change",
}


def cause_name(cause: str) -> str:
    return cause.replace("_", " ")


def work_s(rank: RankView) -> float:
    """The part of its step in which a rank waits for nothing."""
    return sum(rank.phases_s[phase] for phase in ("forward", "backward", "optimizer", "other"))


def failed_on(failure: Failure) -> str:
    places = {"rank": failure.rank, "node": failure.node}
    return "".join(f" on {name} {number}" for name, number in places.items() if number is not None)


def headed_findings(findings: Sequence[Finding]) -> list[tuple[str, Finding]]:
    """Each kind of finding once, where it costs most, under a heading that names its sizes."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        # Each setting is a finding of its own; the rest repeat from size to size.
        key = finding.id, finding.message if finding.id == "debug-setting" else ""
        groups.setdefault(key, []).append(finding)
    headed = []
    for first, *others in groups.values():
        title = f"{first.id} at {humanize.count(first.devices, 'device')}"
        if sizes := sorted({other.devices for other in others} - {first.devices}):
            title += f" (also at {humanize.series(sizes)})"
        title += "" if first.confirmed else "; unconfirmed, from one launch"
        headed.append((title, first))
    return headed
