"""The document of `predict`. Every estimate is marked as one."""

from collections.abc import Sequence
from pathlib import Path

from scalebench.report.content.figures import cause_name, ranged
from scalebench.report.content.saved import notes_section
from scalebench.report.document import Document, Section, Text, Verdict, table
from scalebench.results import Estimate, Prediction
from scalebench.text import humanize

_METHODS = {"model": "by a model of its step", "curve": "by a curve"}
_TO_CHECK = (
    "To check an estimate, measure that size with `scalebench run`. If you lack the devices, "
    "--emulate runs a PyTorch job as one rank of that many."
)


def prediction_document(prediction: Prediction) -> Document:
    shown = [*prediction.measured, *(each for each in prediction.points if each.predicted)]
    estimates = table(
        sorted(shown, key=lambda each: each.devices),
        {
            "Devices": lambda e: e.devices,
            "Nodes": lambda e: e.nodes or "",
            "": _kind,
            "FPS": lambda e: humanize.number(e.fps),
            "Range": _range,
            "Linearity": lambda e: humanize.percent(e.linearity),
            f"Cost per million {prediction.unit}": lambda e: ranged(
                humanize.number, e.cost_per_million, e.cost_interval
            ),
            "Limit": lambda e: cause_name(e.limit or ""),
        },
        prose=["", "Limit"],
    )
    answers = [
        f"{humanize.devices(each.devices)} failed when tried, so every estimate from there "
        f"on is a guess that the job would run: {each.failure}"
        for each in prediction.measured
        if each.failure
    ]
    if prediction.first_limit:
        at = humanize.devices(prediction.first_limit_devices or 0)
        answers.append(f"The first limit to bind: {cause_name(prediction.first_limit)}, from {at}.")
    least, largest = f"{prediction.min_linearity * 100:g}%", prediction.largest_devices
    size = "none" if largest is None else humanize.devices(largest)
    if largest == prediction.searched_devices and any(e.failure for e in prediction.measured):
        size += ", the most that ran"
    elif largest == prediction.searched_devices:
        size += ", the most that was tried"
    answers.append(f"The largest size predicted to keep a linearity of {least}: {size}.")
    answers += _cost(shown, prediction.unit)
    title = f"Prediction for {Path(prediction.target).name}, {_METHODS[prediction.method]}"
    sections = [Section("estimates", "", [estimates]), notes_section(prediction.notes)]
    verdict = Verdict(_headline(prediction), blocks=[Text(answer) for answer in answers])
    return Document(title, sections, verdict, next_step=[Text(_TO_CHECK)])


def _headline(prediction: Prediction) -> str:
    estimated = [each for each in prediction.points if each.predicted and each.linearity]
    if not estimated:
        return ""
    last = max(estimated, key=lambda each: each.devices)
    figure = f"{humanize.percent(last.linearity)} linearity"
    if last.fps:
        figure = f"{humanize.number(last.fps)} FPS"
    span = f" ({_range(last)})" if _range(last) else ""
    devices = humanize.devices(last.devices)
    return f"{_kind(last).capitalize()} for {devices}: {figure}{span}."


def _kind(estimate: Estimate) -> str:
    if not estimate.predicted:
        return "failed" if estimate.failure else "measured"
    return "guessed" if estimate.guess else "predicted"


def _cost(shown: Sequence[Estimate], unit: str) -> list[str]:
    """What more speed would cost: the largest size against the cheapest that was measured."""
    priced = [each for each in shown if each.cost_per_million and not each.failure]
    measured = [each for each in priced if not each.predicted]
    if not measured:
        return []
    cheapest = min(measured, key=lambda each: each.cost_per_million or 0)
    largest = max(priced, key=lambda each: (each.devices, each.predicted))
    text = (
        f"A million {unit} cost {humanize.number(cheapest.cost_per_million)} at "
        f"{humanize.devices(cheapest.devices)}, the cheapest size that was measured."
    )
    if largest is cheapest:
        return [text]
    cost = ranged(humanize.number, largest.cost_per_million, largest.cost_interval)
    return [
        f"{text} At {largest.devices} the {_kind(largest)} cost is {cost.text}"
        + (f" ({cost.aside})" if cost.aside else "")
        + f", for {(largest.fps or 0) / (cheapest.fps or 1):.1f} times the speed."
    ]


def _range(estimate: Estimate) -> str:
    if not estimate.predicted:
        return ""
    if estimate.fps_interval:
        return " to ".join(map(humanize.number, estimate.fps_interval))
    return " to ".join(map(humanize.percent, estimate.linearity_interval or ()))
