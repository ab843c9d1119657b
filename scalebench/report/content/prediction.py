"""The document of `predict`. Every estimate is marked as one."""

from pathlib import Path

from scalebench.report.content.figures import cause_name
from scalebench.report.content.saved import notes_section
from scalebench.report.document import Document, Section, Text, Verdict, table
from scalebench.results import Estimate, Prediction
from scalebench.text import humanize

_METHODS = {"model": "by a model of its step", "curve": "by a curve"}


def prediction_document(prediction: Prediction) -> Document:
    shown = [*prediction.measured, *(each for each in prediction.points if each.predicted)]
    estimates = table(
        sorted(shown, key=lambda each: each.devices),
        {
            "Devices": lambda e: e.devices,
            "Nodes": lambda e: e.nodes or "",
            "": lambda e: "guessed" if e.guess else "predicted" if e.predicted else "measured",
            "FPS": lambda e: humanize.number(e.fps),
            "Range": _range,
            "Linearity": lambda e: humanize.percent(e.linearity),
            "Limit": lambda e: cause_name(e.limit or ""),
        },
        prose=["", "Limit"],
    )
    answers = []
    if prediction.first_limit:
        at = humanize.count(prediction.first_limit_devices or 0, "device")
        answers.append(f"The first limit to bind: {cause_name(prediction.first_limit)}, from {at}.")
    least, largest = f"{prediction.min_linearity * 100:g}%", prediction.largest_devices
    size = "none" if largest is None else humanize.count(largest, "device")
    if largest == prediction.searched_devices:
        size += ", the most that was tried"
    answers.append(f"The largest size predicted to keep a linearity of {least}: {size}.")
    title = f"Prediction for {Path(prediction.target).name}, {_METHODS[prediction.method]}"
    sections = [Section("estimates", "", [estimates]), notes_section(prediction.notes)]
    return Document(title, sections, Verdict(blocks=[Text(answer) for answer in answers]))


def _range(estimate: Estimate) -> str:
    if not estimate.predicted:
        return ""
    if estimate.fps_interval:
        return " to ".join(map(humanize.number, estimate.fps_interval))
    return " to ".join(map(humanize.percent, estimate.linearity_interval or ()))
