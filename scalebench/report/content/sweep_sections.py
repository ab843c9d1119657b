"""The sections of a sweep's document, a function each. One with no blocks is left out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from scalebench.analysis.curves import Curves
from scalebench.records import PHASES
from scalebench.report.content import charts, saved
from scalebench.report.content.figures import (
    devices_cell,
    devices_of,
    fps_cell,
    ranged,
    share_cell,
    tenths,
    whole,
)
from scalebench.report.document import (
    Block,
    Cell,
    Fold,
    PhaseBars,
    Section,
    Sketch,
    Table,
    Text,
    present,
    table,
)
from scalebench.results import LogView, Point, RankView, Report
from scalebench.text import humanize

_MOST_EPOCHS = 20
_MOST_FILES = 3
_MOST_RANK_TABLES = 12
"""In a full report, to bound the size of its page."""
_BATCH_MODES = {
    "weak": "grows with the devices (weak scaling)",
    "strong": "is fixed (strong scaling)",
    "mixed": "and the batch per device both change",
}


@dataclass
class Sweep:
    """A report, and how much of it to show."""

    report: Report
    full: bool = False
    """With the details that a reader who was not there needs: every phase, and the machine."""
    sparklines: bool = False
    most_ranks: int = 0
    """How many ranks of each size get a row."""
    launches: Sequence[Curves] = ()
    """One for each size, to draw over time."""

    @property
    def points(self) -> list[Point]:
        return [point for point in self.report.points if point.is_measured]


def scaling(sweep: Sweep) -> Section:
    report, points = sweep.report, sweep.points
    blocks = present(charts.scaling(report, points))
    if points or (report.points and not sweep.full):
        blocks.append(sizes_table(report, with_step=sweep.full))
    if points:
        blocks += [Text(line, "quiet") for line in _method(report, points) + _sources(points)]
    return Section("scaling", "Scaling", blocks)


def sizes_table(report: Report, with_step: bool = False) -> Table:
    is_uncounted = any(point.is_measured and not point.fps for point in report.points)
    with_step = with_step or report.request.job.is_logged
    columns: dict[str, Callable[[Point], object]] = {
        "Devices": devices_cell,
        "Nodes": lambda p: p.nodes if with_step or report.nodes else None,
        "Batch per device": lambda p: p.batch_per_device,
        "Global batch": _global_batch,
    }
    layout_columns = len(table(report.points, columns).headers)
    columns |= {
        "FPS, all devices": lambda p: fps_cell(p.fps, p.fps_interval, p.emulated),
        "FPS per device": lambda p: humanize.number(p.fps_per_device),
        "Step": lambda p: humanize.duration(p.step_s) if with_step or is_uncounted else None,
        "Step spread": lambda p: humanize.percent(p.fps_spread),
        "Speed-up": lambda p: p.speedup and f"{p.speedup:.2f}\u00d7",
        "Linearity": lambda p: share_cell(p.linearity, p.linearity_interval, tenths, p.emulated),
    }
    always = [] if any(p.is_measured for p in report.points) else ["FPS, all devices", "Linearity"]
    sizes, rows = table(report.points, columns, always=always), []
    for point, row in zip(report.points, sizes.rows, strict=True):
        if point.is_measured:
            rows.append(row)
        if failure := point.failure:
            state = "a launch failed" if point.is_measured else "failed"
            remark = Cell(f"{state}: {failure.kind}{saved.failed_on(failure)}")
            rows.append([*row[:layout_columns], remark])
    return Table(sizes.headers, rows)


def _global_batch(point: Point) -> object:
    span = point.global_batch_range
    return f"{span[0]:,} to {span[1]:,}" if span else point.global_batch


def _layouts(points: list[Point]) -> list[str]:
    lines = []
    for point in points:
        if point.layout and point.layout.data < point.devices:
            ways = [f"{n}-way {kind}" for kind, n in asdict(point.layout).items() if n > 1]
            lines.append(
                f"{point.devices} devices ran {humanize.series(ways)} parallelism. Ranks that "
                "train on the same samples count them once."
            )
    return lines


def _method(report: Report, points: list[Point]) -> list[str]:
    """What the figures rest on, and the formula with its numbers."""
    first, last = points[0], points[-1]
    text = f"FPS is {report.unit} per second" if last.fps else "With no batch size, there is no FPS"
    if not (last.fps or last.log):
        text = "A size whose samples cannot be added up has no FPS"
    fewest, most = min(p.steps or 0 for p in points), max(p.steps or 0 for p in points)
    launches = humanize.count(min(point.launches for point in points), "launch", "launches")
    if fewest:
        steps = humanize.count(most, "step") if fewest == most else f"{fewest:,} to {most:,} steps"
        text += f". Each size had {launches} of {steps}"
    if last.emulated:
        text += (
            ". At an emulated size one real rank stood for all, and a range holds the doubt about "
            "the link, the other devices and the noise"
        )
    if any(p.fps_interval or p.linearity_interval for p in points if not p.emulated):
        text += f". {'Other ranges' if last.emulated else 'Ranges'} are 95% intervals over launches"
    elif any(any((p.lost_intervals or {}).values()) for p in points if not p.emulated):
        text += ". Ranges are 95% intervals over rounds within a launch"
    if all(map(_global_batch, points)) and (len(points) > 1 or not last.log):
        text += f". The global batch {_BATCH_MODES[report.scaling]}"
    lines = [f"{text}.", *_layouts(points)]
    if shares := [
        f"{humanize.percent(point.validation_s / point.step_s)} at {point.devices}"
        for point in points
        if point.validation_s and point.step_s
    ]:
        lines.append(f"Validation takes {humanize.series(shares)}; its samples are not counted.")
    if last is not first and last.linearity is not None:
        ratio = f"{last.devices}" if first.devices == 1 else f"{last.devices}/{first.devices}"
        formula = f"{humanize.number(last.fps)} / ({humanize.number(first.fps)} \u00d7 {ratio})"
        if not (first.fps and last.fps):
            formula = f"{humanize.duration(first.step_s)} / {humanize.duration(last.step_s)} a step"
            if report.scaling == "strong":
                formula += f" / {ratio}" if first.devices == 1 else f" / ({ratio})"
        size = f"{last.devices} (emulated)" if last.emulated else last.devices
        lines.append(f"Linearity at {size} = {formula} = {tenths(last.linearity)}")
        if first.devices == 1 and first.wrapper == "none":
            lines.append("One device ran the plain model, with no parallel wrapper.")
        elif first.devices == 1 and first.wrapper:
            lines.append(
                f"One device ran the model inside {first.wrapper}, as the script does, so "
                "linearity leaves out what that wrapper costs."
            )
    return lines


def _sources(points: list[Point]) -> list[str]:
    logs = [(point, point.log) for point in points if point.log]
    lines = list(dict.fromkeys(f"Read as {log.format}: took {log.took}." for _, log in logs))
    return lines + [_source(p, log) for p, log in logs if log.format != "table" or log.accuracy]


def _source(point: Point, log: LogView) -> str:
    names = [Path(file).name for file in log.files]
    if len(names) > _MOST_FILES:
        names[_MOST_FILES - 1 :] = [f"{len(names) - _MOST_FILES + 1} more"]
    text = f"{humanize.devices(point.devices)}, {humanize.series(names)}"
    if point.steps:
        text += f": {humanize.count(point.steps, 'step')} in {humanize.count(log.lines, 'line')}"
        warmup = humanize.count(point.warmup_steps or 0, "step")
        text += (
            f", after {warmup} of warm-up" if point.warmup_steps else ", none left out as warm-up"
        )
    text += "."
    if log.outside_s:
        text += (
            f" Its timestamps show {humanize.duration(log.outside_s)} more "
            f"({humanize.percent(log.outside_share)} of the time) outside those steps, for "
            "evaluation, saving or restarts; FPS leaves that out."
        )
    if log.accuracy:
        text += f" Accuracy: {', '.join(f'{k} {value:.4g}' for k, value in log.accuracy.items())}."
    return text


def data_wait(point: Point) -> str:
    data_s = (point.phases_s or {}).get("data")
    return humanize.percent(None if data_s is None or not point.step_s else data_s / point.step_s)


def _phase_sketch(phases_s: Mapping[str, float | None] | None) -> Sketch | None:
    return Sketch("phases", [phases_s.get(phase) or 0 for phase in PHASES]) if phases_s else None


def phases(sweep: Sweep) -> Section:
    points, is_logged = sweep.points, any(point.log for point in sweep.points)
    columns: dict[str, Callable[[Point], object]] = {
        "Devices": devices_cell,
        "Step": lambda p: None if is_logged else humanize.duration(p.step_s),
        "Phases": lambda p: None if is_logged else _phase_sketch(p.phases_s),
        "Data wait": data_wait,
        "GPU util": lambda p: whole(p.gpu_util_pct, "%"),
        "Memory per device": lambda p: humanize.size(p.peak_memory_bytes),
    }
    hint = "A log tells only the wait for data from the rest of the step."
    if points and not is_logged:
        hint = "The mean step of all ranks. In the hatched phases the device is waiting."
        # A round number that takes the smallest size about ten minutes.
        power = max(1, round(math.log10(600 * (points[0].fps or 1))))
        thousands = min(power // 3, 3)
        header = f"{10 ** (power - 3 * thousands)}{('', 'k', 'M', 'G')[thousands]} samples take"
        columns[header] = lambda p: humanize.duration(p.fps and 10**power / p.fps)
    blocks: list[Block] = []
    if timed := [(p, p.phases_s) for p in points if p.phases_s]:
        blocks.append(PhaseBars([(devices_of(point), each) for point, each in timed], hint))
    if timed and sweep.full:
        names = [name for name in PHASES if any(each.get(name) is not None for _, each in timed)]
        rows = [
            [devices_cell(point), *(Cell(humanize.duration(each.get(name))) for name in names)]
            for point, each in timed
        ]
        blocks.append(Table(["Devices", *map(str.capitalize, names)], rows))
    summary = table(points, columns, always=[] if is_logged or sweep.full else ["GPU util"])
    if len(summary.headers) > 1:
        blocks.append(summary)
    return Section("phases", "Where the step goes", blocks)


def cost(sweep: Sweep) -> Section:
    price, unit = sweep.report.request.price, sweep.report.unit
    points = [point for point in sweep.points if point.cost_per_million]
    if not points:
        return Section("cost", "", [])
    columns: dict[str, Callable[[Point], object]] = {
        "Devices": devices_cell,
        f"A million {unit} take": lambda p: humanize.duration(p.fps and 1e6 / p.fps),
        f"and cost, at {price:g} per device-hour": lambda p: ranged(
            humanize.number, p.cost_per_million, p.cost_interval, p.emulated
        ),
    }
    return Section("cost", "Cost", [table(points, columns)])


def steps(sweep: Sweep) -> Section:
    blocks = present(charts.steps(sweep.launches))
    epochs = [
        (devices_cell(point), view)
        for point in sweep.points
        for view in point.epochs[:: math.ceil(len(point.epochs) / _MOST_EPOCHS) or 1]
    ]
    if epochs:
        by_epoch = table(
            epochs,
            {
                "Devices": lambda row: row[0],
                "Epoch": lambda row: row[1].epoch,
                "Time": lambda row: humanize.duration(row[1].wall_s),
                "FPS": lambda row: humanize.number(row[1].fps),
                "Data wait per step": lambda row: humanize.duration(row[1].phases_s.get("data")),
                "Wait at its start": lambda row: humanize.duration(row[1].first_wait_s),
                "Phases": lambda row: _phase_sketch(row[1].phases_s),
            },
        )
        blocks.append(Fold("Epoch by epoch", [by_epoch], is_open=len(epochs) <= 12))
    if sweep.sparklines and (timed := [p for p in sweep.points if len(p.fps_over_time) > 1]):
        columns: dict[str, Callable[[Point], object]] = {
            "Devices": devices_cell,
            "Lowest": lambda p: humanize.number(min(p.fps_over_time)),
            "Highest": lambda p: humanize.number(max(p.fps_over_time)),
            "FPS step by step, first launch": lambda p: Sketch("sparkline", p.fps_over_time),
        }
        blocks.append(table(timed, columns))
    return Section("steps", "Step by step", blocks)


def ranks(sweep: Sweep) -> Section:
    points = [point for point in sweep.points[::-1] if point.ranks]
    if sweep.full:
        points = [point for point in points if len(point.ranks) > 1][:_MOST_RANK_TABLES]
    if not (sweep.most_ranks and points):
        return Section("ranks", "", [])
    hint = "Ranks move in step, so a slow one shows as the one that waits least in sync."
    folds = [_ranks_of(sweep, point, point is points[0]) for point in points]
    return Section("ranks", "Ranks side by side", [Text(hint, "quiet"), *folds])


def _ranks_of(sweep: Sweep, point: Point, is_largest: bool) -> Fold:
    title, shown = devices_of(point), list(point.ranks)
    blocks: list[Block] = []
    if len(shown) > sweep.most_ranks:
        # A late rank is the one that the others wait for, whether work or data made it late.
        shown.sort(key=lambda rank: -charts.work_s(rank) - rank.phases_s["data"])
        del shown[sweep.most_ranks :]
        title += f": the {len(shown)} slowest"
        if is_largest:
            blocks.append(charts.every_rank(point.ranks))
    columns: dict[str, Callable[[RankView], object]] = {
        "Rank": lambda r: str(r.rank),
        "Node": lambda r: r.node if (point.nodes or 1) > 1 else None,
        "Device": lambda r: r.card and r.card.index,
        "Data wait": lambda r: humanize.duration(r.phases_s["data"]),
        "Own work": lambda r: humanize.duration(charts.work_s(r)),
        "Sync": lambda r: humanize.duration(r.phases_s["sync"]),
        "Step when free": lambda r: humanize.duration(r.free_step_s),
        "GPU util": lambda r: whole(r.gpu.util_pct, "%"),
        "Clock, MHz": lambda r: whole(r.gpu.clock_mhz, ""),
        "Temp, \u00b0C": lambda r: whole(r.gpu.temperature_c, ""),
        "Watts": lambda r: whole(r.gpu.power_w, ""),
        "Throttled by": lambda r: ", ".join(r.gpu.throttled or ()),
    }
    blocks.append(PhaseBars([(f"rank {rank.rank}", rank.phases_s) for rank in shown]))
    blocks.append(table(shown, columns, prose=["Throttled by"]))
    for rank in shown:
        if rank.card and rank.card.uuid and not sweep.full:
            blocks.append(Text(f"rank {rank.rank}: {rank.card.name}, {rank.card.uuid}", "quiet"))
    return Fold(title, blocks, is_open=is_largest)


def hardware(sweep: Sweep) -> Section:
    report = sweep.report
    counted = (report.workload and report.workload.unit) or "units"
    if any(point.tokens_per_s for point in report.points):
        counted = "tokens"
    columns: dict[str, Callable[[Point], object]] = {
        "Devices": devices_cell,
        f"{counted}/s, all devices": lambda p: humanize.number(p.units_per_s),
        "TFLOP/s per device": lambda p: humanize.number(p.tflops_per_device),
        "MFU": lambda p: humanize.percent(p.mfu),
        f"Joules per {report.unit[:-1]}": lambda p: humanize.number(p.joules_per_sample),
    }
    if sweep.full:
        columns |= {
            "FPS of the reader alone": lambda p: humanize.number(p.reader_ceiling_fps),
            "All-reduce alone": lambda p: p.link and humanize.duration(p.link.all_reduce_s),
            "Busy CPU cores": lambda p: humanize.number(p.host.cpu_busy_cores),
        }
    figures = table(sweep.points, columns)
    blocks = present(charts.readings(sweep.launches), figures if len(figures.headers) > 1 else None)
    return Section("hardware", "Use of the hardware", blocks)
