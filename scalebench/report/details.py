"""The closer views of a sweep: efficiency, epochs, steps over time, and ranks."""

from scalebench.report import charts
from scalebench.report.phrases import work_s
from scalebench.report.screen import Cell, Screen
from scalebench.results import Point, Report
from scalebench.text import humanize

_MOST_EPOCHS = 20
_MOST_RANKS = 32


def show_efficiency(screen: Screen, report: Report, points: list[Point]) -> None:
    unit = report.workload.unit if report.workload else None
    columns = {
        f"{unit}/s,\nall devices": [humanize.number(point.units_per_s) for point in points],
        "TFLOP/s\nper device": [humanize.number(point.tflops_per_device) for point in points],
        "MFU": [humanize.percent(point.mfu) for point in points],
        "Joules per\nsample": [humanize.number(point.joules_per_sample) for point in points],
    }
    show_known(screen, points, columns)


def show_known(screen: Screen, points: list[Point], columns: dict[str, list[str]]) -> None:
    """A row for each size, without the columns that none has."""
    known = {name: cells for name, cells in columns.items() if set(cells) != {humanize.UNKNOWN}}
    if known:
        screen.line()
        devices = [str(point.devices) for point in points]
        screen.table(["Devices", *known], zip(devices, *known.values(), strict=True))


def show_epochs(screen: Screen, points: list[Point]) -> None:
    rows: list[list[Cell]] = []
    for point in points:
        stride = -(-len(point.epochs) // _MOST_EPOCHS) or 1
        for view in point.epochs[::stride]:
            rows.append(
                [
                    str(point.devices),
                    str(view.epoch),
                    humanize.duration(view.wall_s),
                    humanize.number(view.fps),
                    humanize.duration(view.phases_s["data"]),
                    humanize.duration(view.first_wait_s),
                    charts.phase_bar(view.phases_s, max(10, screen.width - 58)),
                ]
            )
    if rows:
        headers = ["Devices", "Epoch", "Time", "FPS", "Data wait\nper step", "Wait at\nits start"]
        screen.line()
        screen.table([*headers, "Where the step goes"], rows, left=[6])


def show_over_time(screen: Screen, points: list[Point]) -> None:
    rows = [
        [
            str(point.devices),
            humanize.number(min(point.fps_over_time)),
            humanize.number(max(point.fps_over_time)),
            charts.sparkline(point.fps_over_time, screen.width - 32, screen.unicode),
        ]
        for point in points
    ]
    screen.line()
    screen.table(["Devices", "Lowest", "Highest", "FPS step by step, first launch"], rows, left=[3])


def show_ranks(screen: Screen, points: list[Point]) -> None:
    for point in points:
        slowest = sorted(point.ranks, key=work_s)[-_MOST_RANKS:]
        ranks = sorted(slowest, key=lambda rank: rank.rank)
        cut = f" (the {len(ranks)} slowest)" if len(ranks) < point.devices else ""
        screen.heading(f"Ranks at {humanize.count(point.devices, 'device')}{cut}")
        rows = [
            [
                str(rank.rank),
                (f"{rank.node}:" if (point.nodes or 1) > 1 else "")
                + (str(rank.card.index) if rank.card else "cpu"),
                humanize.duration(rank.phases_s["data"]),
                humanize.duration(work_s(rank)),
                humanize.duration(rank.phases_s["sync"]),
                humanize.duration(rank.free_step_s),
                humanize.percent(None if rank.gpu.util_pct is None else rank.gpu.util_pct / 100),
                *(
                    humanize.UNKNOWN if reading is None else f"{reading:.0f}"
                    for reading in (rank.gpu.clock_mhz, rank.gpu.temperature_c, rank.gpu.power_w)
                ),
            ]
            for rank in ranks
        ]
        times = ["Data\nwait", "Own\nwork", "Sync", "Step when\nfree"]
        screen.table(
            [
                "Rank",
                "Node:\ndevice" if (point.nodes or 1) > 1 else "Device",
                *times,
                "GPU\nutil",
                "MHz",
                "Temp\nC",
                "Watts",
            ],
            rows,
        )
        for rank in ranks:
            if rank.card and rank.card.uuid:
                reasons = f", {humanize.series(rank.gpu.throttled)}" if rank.gpu.throttled else ""
                card = f"{rank.card.name}, {rank.card.uuid}{reasons}"
                screen.say(f"rank {rank.rank}: {card}", 2, 2, style="dim")
