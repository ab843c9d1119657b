"""The document of `comm`."""

import itertools
from collections.abc import Callable, Sequence

from scalebench.analysis.measured_links import LEAST_BYTES
from scalebench.report.content import saved
from scalebench.report.document import (
    Block,
    Cell,
    Document,
    Section,
    Sketch,
    Table,
    Text,
    Verdict,
    table,
)
from scalebench.results import CommReport, CommRow, CommSize, PairRow
from scalebench.text import humanize

_MOST_RANKS_IN_MATRIX = 16
_SLOWEST_PAIRS = 10
_KEY = (
    "algbw is size over time. busbw allows for the device count, and can be set against the "
    "link's own speed. The time of the smallest size is the latency."
)


def links_document(report: CommReport) -> Document:
    sizes = {size.devices: size for size in report.sizes}
    top = max((row.busbw_gb_s for row in report.rows), default=0) or 1
    columns: dict[str, Callable[[CommRow], object]] = {
        "Size": lambda row: humanize.size(row.size_bytes),
        "Time, us": lambda row: humanize.number(row.time_s * 1e6),
        "algbw, GB/s": lambda row: humanize.number(row.algbw_gb_s),
        "busbw, GB/s": lambda row: humanize.number(row.busbw_gb_s),
        "Wrong": lambda row: row.wrong,
        "": lambda row: Sketch("bar", [row.busbw_gb_s / top]),
    }
    sections, peaks = [saved.job_section(report)], []
    for (name, devices), group in itertools.groupby(
        report.rows, lambda r: (r.collective, r.devices)
    ):
        rows, where = list(group), _where(sizes[devices])
        figures = table(rows, columns, always=["Wrong"])
        sections.append(Section(f"{name}_{devices}", f"{name}, {where}", [figures]))
        if name == "all_reduce":
            reached = (
                f"{rows[-1].busbw_gb_s:,.5g} GB/s of busbw at {humanize.size(rows[-1].size_bytes)}"
            )
            peaks.append(Text(f"{where}: all_reduce reaches {reached}.", "strong"))
    if report.pairs:
        sections.append(_pairs(report.pairs))
    if report.rows:
        sections.append(Section("key", "", [Text(_KEY)]))
    sections += [saved.findings_section(report.findings), saved.notes_section(report.notes)]
    failures = [(humanize.devices(size.devices), size.failure) for size in report.sizes]
    verdict = Verdict(_headline(report), blocks=peaks)
    next_step = saved.first_remedy(report.findings)
    return saved.saved_document(report, sections, failures, verdict, next_step or _reuse(report))


def _headline(report: CommReport) -> str:
    if titles := [title for title, _ in saved.finding_groups(report.findings)]:
        return f"Found: {humanize.series(titles)}."
    return "No findings." if report.rows else "Nothing was measured."


def _reuse(report: CommReport) -> list[Block]:
    sizes = [row.size_bytes for row in report.rows if row.collective == "all_reduce"]
    if max(sizes, default=0) < LEAST_BYTES:
        return []
    words = ("run", "resnet50", "--gpus", "1,8", "--emulate", report.folder)
    return saved.try_command("To see how a model would scale on this link:", *words)


def _where(size: CommSize) -> str:
    text = humanize.devices(size.devices)
    if (size.nodes or 1) > 1:
        text += f" on {size.nodes} nodes"
    return f"{text} through {humanize.series(size.transports)}" if size.transports else text


def _pairs(pairs: Sequence[PairRow]) -> Section:
    ranks = range(1 + max(pair.ranks[1] for pair in pairs))
    speeds = {pair.ranks: humanize.number(pair.gb_s) for pair in pairs}
    title = f"GB/s between pairs of ranks, at {humanize.size(pairs[0].size_bytes)}"
    if len(ranks) <= _MOST_RANKS_IN_MATRIX:
        rows = [
            [Cell(str(a)), *(Cell(speeds.get((a, b), "")) for b in ranks[1:])] for a in ranks[:-1]
        ]
        return Section("pairs", title, [Table(["Rank", *map(str, ranks[1:])], rows)])
    slowest = sorted(pairs, key=lambda pair: pair.gb_s)[:_SLOWEST_PAIRS]
    columns: dict[str, Callable[[PairRow], object]] = {
        "Ranks": lambda pair: humanize.series(pair.ranks),
        "Nodes": lambda pair: humanize.series(pair.nodes),
        "GB/s": lambda pair: speeds[pair.ranks],
    }
    title += f": the {len(slowest)} slowest of {len(pairs)}; --json has all"
    return Section("pairs", title, [table(slowest, columns)])
