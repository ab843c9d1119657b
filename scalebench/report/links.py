"""`comm` in the terminal."""

import itertools

from scalebench.report import charts
from scalebench.report.common import show_ending, show_failure, show_findings, show_title
from scalebench.report.screen import Screen
from scalebench.results import CommReport, CommSize, PairRow
from scalebench.text import humanize

_SLOWEST_PAIRS = 10


def show_links(screen: Screen, report: CommReport) -> None:
    show_title(screen, report)
    sizes = {size.devices: size for size in report.sizes}
    top = max((row.busbw_gb_s for row in report.rows), default=0) or 1
    for (name, devices), group in itertools.groupby(
        report.rows, lambda r: (r.collective, r.devices)
    ):
        screen.heading(f"{name}, {_where(sizes[devices])}")
        rows = [
            [
                humanize.size(row.size_bytes),
                humanize.number(row.time_s * 1e6),
                humanize.number(row.algbw_gb_s),
                humanize.number(row.busbw_gb_s),
                humanize.UNKNOWN if row.wrong is None else str(row.wrong),
                charts.bar(row.busbw_gb_s / top, screen.width - 56, screen.unicode),
            ]
            for row in group
        ]
        screen.table(
            ["Size", "Time, us", "algbw, GB/s", "busbw, GB/s", "Wrong", ""], rows, left=[5]
        )
    if report.pairs:
        _show_pairs(screen, report.pairs)
    if report.rows:
        screen.line()
        screen.say(
            "algbw is size over time. busbw allows for the device count, and can be set against "
            "the link's own speed. The time of the smallest size is the latency."
        )
        for size in report.sizes:
            reduced = [
                r for r in report.rows if (r.collective, r.devices) == ("all_reduce", size.devices)
            ]
            if reduced:
                screen.say(
                    f"{_where(size)}: all_reduce reaches {reduced[-1].busbw_gb_s:,.5g} GB/s "
                    f"of busbw at {humanize.size(reduced[-1].size_bytes)}.",
                    hang=2,
                    style="bold",
                )
        show_findings(screen, report.findings)
    for size in report.sizes:
        if size.failure:
            show_failure(screen, humanize.count(size.devices, "device"), size.failure)
    show_ending(screen, report)


def _where(size: CommSize) -> str:
    text = humanize.count(size.devices, "device")
    text += f" on {size.nodes} nodes" if (size.nodes or 1) > 1 else ""
    return text + (f" through {humanize.series(size.transports)}" if size.transports else "")


def _show_pairs(screen: Screen, pairs: tuple[PairRow, ...]) -> None:
    ranks = range(1 + max(pair.ranks[1] for pair in pairs))
    cells = {pair.ranks: humanize.number(pair.gb_s) for pair in pairs}
    title = f"GB/s between pairs of ranks, at {humanize.size(pairs[0].size_bytes)}"
    if 5 + len(ranks[1:]) * (1 + max(map(len, cells.values()))) <= screen.width:
        screen.heading(title)
        rows = ([str(a), *(cells.get((a, b), "") for b in ranks[1:])] for a in ranks[:-1])
        screen.table(["Rank", *map(str, ranks[1:])], rows)
        return
    slowest = sorted(pairs, key=lambda pair: pair.gb_s)[:_SLOWEST_PAIRS]
    screen.heading(f"{title}: the {len(slowest)} slowest of {len(pairs)}; --json has all")
    listed = ([humanize.series(p.ranks), humanize.series(p.nodes), cells[p.ranks]] for p in slowest)
    screen.table(["Ranks", "Nodes", "GB/s"], listed)
