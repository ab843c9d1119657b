"""The section on --profile."""

import re
from pathlib import Path

from scalebench.report.document import Block, Code, Fold, Section, Text, table
from scalebench.results import Point, Profile, Report
from scalebench.text import humanize

_MOST_KINDS = 8
_LONGEST_NAME = 32


def section(report: Report, points: list[Point]) -> Section:
    profiles = [(point.devices, point.profile) for point in points if point.profile]
    if not profiles:
        return Section("profile", "", [])
    noun = "operator" if report.plan and report.plan.device == "cpu" else "kernel"
    overview = table(
        profiles,
        {
            "Devices": lambda row: row[0],
            "Busy": lambda row: humanize.percent(row[1].busy_share),
            "All-reduce": lambda row: humanize.duration(row[1].all_reduce_s),
            "Hidden behind backward": lambda row: humanize.percent(row[1].hidden_share),
            "Step when profiled": lambda row: humanize.duration(row[1].step_s),
        },
    )
    hint = f"Busy is the share of a step spent in {noun}s, not counting collectives."
    blocks: list[Block] = [overview, Text(hint, "quiet")]
    if (largest := profiles[-1])[1].kernels:
        title = f"{noun.capitalize()}s at {humanize.devices(largest[0])}, per rank and step"
        blocks.append(Fold(title, [_kinds(largest[1])], is_open=True))
    blocks.append(Text("Each rank's trace opens in Perfetto (ui.perfetto.dev):", "quiet"))
    paths = (
        str(Path(profile.traces[0]).with_name("rank-*.trace.json")) if n > 1 else profile.traces[0]
        for n, profile in profiles
    )
    return Section("profile", "Profile", [*blocks, *(Code(path, "text") for path in paths)])


def _kinds(profile: Profile) -> Block:
    return table(
        profile.kernels[:_MOST_KINDS],
        {
            "Kind": lambda kind: kind.kind,
            "Time": lambda kind: humanize.duration(kind.time_s),
            "Share": lambda kind: humanize.percent(kind.share),
            "Calls": lambda kind: round(kind.calls),
            "Costliest": lambda kind: _short(next(iter(kind.costliest))),
        },
        prose=["Kind", "Costliest"],
    )


def _short(name: str) -> str:
    """Without the namespaces and the arguments of a C++ kernel."""
    name = re.sub(r"^void |at::native::|\(anonymous namespace\)::|\(\w+[,*<].*", "", name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."
