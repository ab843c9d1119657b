"""A run that trained to a target: its verdict and its section."""

import math
from collections.abc import Callable, Iterator, Sequence

from scalebench.report.content.charts import spread
from scalebench.report.document import Cell, Chart, Charts, Line, Section, Text, present, table
from scalebench.results import Interval, Point, Report, ToTarget
from scalebench.settings.goal import Goal, goal_of
from scalebench.text import humanize

# A ratio whose range spans more than this factor is given as that range alone.
_WIDEST_FOR_A_FIGURE = 1.5
_WIDEST_FOR_A_RANGE = 5
_GAVE_UP = {
    "time-budget": "--time-budget ended the training",
    "diverged": "the loss became NaN or infinite",
}
_Size = tuple[Point, ToTarget]


def _sizes(report: Report) -> list[_Size]:
    return [(point, point.to_target) for point in report.points if point.to_target]


def _two_digits(ratio: float) -> str:
    return f"{ratio:.{max(0, 1 - math.floor(math.log10(ratio)))}f}"


def _is_resolved(bounds: Interval | None) -> bool:
    return bounds is not None and bounds[1] <= _WIDEST_FOR_A_RANGE * bounds[0]


def _costs_samples(result: ToTarget) -> bool:
    return result.sample_efficiency_range is not None and result.sample_efficiency_range[1] < 1


def _ratio_cell(ratio: float | None, bounds: Interval | None) -> Cell:
    if not (ratio and bounds and _is_resolved(bounds)):
        return Cell("unresolved" if ratio else humanize.UNKNOWN)
    span = " to ".join(map(_two_digits, bounds))
    if bounds[1] > _WIDEST_FOR_A_FIGURE * bounds[0]:
        return Cell(span)
    return Cell(_two_digits(ratio), span, f"({span})")


def outcome(result: ToTarget) -> str:
    """The time to the target, for a table."""
    if result.reached:
        return humanize.duration(result.seconds)
    if result.launches_reached:
        return f"in {result.launches_reached} of {len(result.curves)} launches"
    return "not reached"


def _sentence(size: _Size, goal: Goal) -> str:
    point, result = size
    devices = humanize.devices(point.devices)
    if result.reached:
        return f"{devices} reached {goal} in {humanize.duration(result.seconds)}."
    said = f"{devices} did not reach {goal}"
    if result.launches_reached:
        said = f"{devices} reached {goal} only {outcome(result)}"
    if result.gave_up:
        said += f", as {' or '.join(_GAVE_UP[reason] for reason in result.gave_up)}"
    elif not result.launches_reached:
        said += f" in {humanize.count(round(result.epochs), 'epoch')}"
    if result.best is None:
        return f"{said}."
    averaged = " on average" if len(result.curves) > 1 else ""
    return f"{said}; the best {goal.score_name} was {result.best:.4g}{averaged}."


def _how_soon(result: ToTarget, goal: Goal) -> str:
    assert result.speedup and result.speedup_range
    low, high = result.speedup_range
    if high < 1:
        longer = _ratio_cell(1 / result.speedup, (1 / high, 1 / low))
        return f"take {longer.text} times as long to reach {goal}"
    soon = _ratio_cell(result.speedup, result.speedup_range)
    return f"reach {goal} {'only' if _costs_samples(result) else 'about'} {soon.text} times as soon"


def answer(report: Report) -> list[str]:
    """The verdict's headline and its first sentences; none if the run had no target."""
    goal, sizes = goal_of(report.request), _sizes(report)
    if not (goal and sizes):
        return []
    point, result = sizes[-1]
    said = [_sentence(size, goal) for size in sizes[::-1]]
    if not result.fps_gain:
        return said
    if not _is_resolved(result.speedup_range):
        return [*said, "The validations and the seeds leave the ratio of these times unresolved."]
    fast = f"{point.devices} devices are {_two_digits(result.fps_gain)} times as fast"
    return [f"{fast} and {_how_soon(result, goal)}.", *said]


def _charts(sizes: Sequence[_Size], goal: Goal) -> Charts | None:
    shown, charts = spread(sizes), []
    for name, label in (("seconds", "seconds of training"), ("samples", "samples trained on")):
        lines = [
            Line(series, getattr(curve, name), curve.scores)
            for series, (_, result) in enumerate(shown)
            for curve in result.curves
        ]
        title = f"{goal.score_name.capitalize()} against {'time' if name == 'seconds' else name}"
        caption = "At each validation; a line for each launch"
        charts.append(Chart("scores", title, caption, label, lines, [goal.value], "target", False))
    return Charts(charts, legend=[humanize.devices(point.devices) for point, _ in shown])


def _remarks(report: Report, sizes: Sequence[_Size], goal: Goal) -> Iterator[str]:
    results = [result for _, result in sizes]
    is_script = report.request.kind == "script"
    if any(each.speedup for each in results):
        yield (
            "Times as soon = FPS gain \u00d7 sample efficiency, which is the baseline's samples "
            "over this size's. All leave validation out. Ranges allow for the resolution and for "
            "the spread between seeds."
        )
    if gaps := [(each.resolution_s or 0) / each.seconds for each in results if each.seconds]:
        finer = "Have the script validate more often" if is_script else "Set --validate-every"
        yield (
            f"Validation resolves the moment to {humanize.percent(max(gaps))} of the time, at "
            f"worst. {finer}, or set a harder target, to resolve it better."
        )
    if is_script and not all(each.validation_s for each in results):
        yield "The script's validation could not be told from its training, so times include it."
    if any(len(each.curves) == 1 for each in results):
        yield "One launch shows no spread between seeds; use --repeats 3 or more."
    elif is_script and all(len({c.scores for c in each.curves}) == 1 for each in results):
        yield "All launches gave the same scores: a script that fixes its seed shows no spread."
    if not goal.is_loss and goal.value > 1 >= max(each.best or 0 for each in results):
        yield f"No score was above 1. If {goal} is in percent, give {goal.value / 100:g}."
    if any(not (each.reached or each.gave_up) for each in results):
        own = " and the script's own limit" if is_script else ""
        yield f"No time is estimated for a missed target. To train longer, raise --max-epochs{own}."
    if any(map(_costs_samples, results)):
        remedy = "scaling the learning rate" if is_script else "another --lr-scaling"
        yield (
            f"More devices needed more samples. Try {remedy}, and rule out a fault with "
            "`scalebench verify`."
        )


def section(report: Report) -> Section:
    goal, sizes = goal_of(report.request), _sizes(report)
    if not (goal and sizes):
        return Section("target", "", [])
    columns: dict[str, Callable[[_Size], object]] = {
        "Devices": lambda s: s[0].devices,
        "Time": lambda s: outcome(s[1]),
        "Samples": lambda s: s[1].samples and round(s[1].samples),
        "Best": lambda s: None if s[1].best is None else f"{s[1].best:.4g}",
        "Validation, apart": lambda s: humanize.duration(s[1].validation_s),
        "FPS gain": lambda s: s[1].fps_gain and _two_digits(s[1].fps_gain),
        "Sample efficiency": lambda s: _ratio_cell(
            s[1].sample_efficiency, s[1].sample_efficiency_range
        ),
        "Times as soon": lambda s: _ratio_cell(s[1].speedup, s[1].speedup_range),
    }
    remarks = [Text(remark, "quiet") for remark in _remarks(report, sizes, goal)]
    blocks = present(_charts(sizes, goal), table(sizes, columns), *remarks)
    return Section("target", f"Time to {goal}", blocks)
