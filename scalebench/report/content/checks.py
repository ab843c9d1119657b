"""The documents of `verify`, `doctor` and `models`."""

from scalebench.report.content import saved
from scalebench.report.document import Document, Pairs, Section, Text, Tone, Verdict, table
from scalebench.results import Checkup, Models, Verification
from scalebench.text import humanize

_TONES: dict[str, Tone] = {
    "fail": "bad",
    "failed": "bad",
    "note": "unsure",
    "warning": "unsure",
    "unchecked": "unsure",
    "skipped": "quiet",
}
_FITNESS = {
    "ok": "This machine is fit to measure on.",
    "warning": "This machine can measure, but mind the warnings.",
    "failed": "This machine is not fit to measure on.",
}


def verification_document(result: Verification) -> Document:
    lines = []
    for check in result.checks:
        outcome, message = str(check.outcome), check.message
        if outcome == "unchecked":
            lead = "Could not be checked." if check.applies else "Does not apply."
            outcome, message = "?" if check.applies else "-", f"{lead} {message}"
        tone = _TONES.get(check.outcome, "plain") if check.applies else "quiet"
        lines.append((f"{outcome:<5} {check.name}", Text(message, tone)))
        if check.where:
            lines.append(("", Text(f"At: {check.where}")))
        if check.action:
            lines.append(("", Text(check.action, "good")))
    headlines = {
        "fault": f"{result.devices} devices do not train the same model as one.",
        "ok": f"No check found a fault on {result.devices} devices.",
        "inconclusive": f"It is not known whether {result.devices} devices train as one does.",
    }
    if any(finding.id == "not-finite" for finding in result.findings):
        headlines["fault"] = f"Training on {result.devices} devices does not stay finite."
    checks = Section("checks", "", [Pairs(lines)] if lines else [])
    sections = [saved.job_section(result), checks, saved.notes_section(result.notes)]
    verdict = Verdict(headlines.get(result.status, ""), _coverage(result))
    return saved.saved_document(result, sections, [("A launch", result.failure)], verdict)


def _coverage(result: Verification) -> str:
    made = [check for check in result.checks if check.outcome != "unchecked"]
    missed = [check for check in result.checks if check not in made]
    groups = {
        "Checked": made,
        "Could not be checked": [check for check in missed if check.applies],
        "Not for this kind of job": [check for check in missed if not check.applies],
    }
    return " ".join(
        f"{lead}: {humanize.series(check.name for check in checks)}."
        for lead, checks in groups.items()
        if checks
    )


def checkup_document(checkup: Checkup) -> Document:
    lines = []
    for check in checkup.checks:
        tone = _TONES.get(check.status, "plain")
        lines.append((f"{check.status:<8} {check.name}", Text(check.message, tone)))
        if check.fix:
            lines.append(("", Text(f"Fix: {check.fix}")))
    return Document("", [Section("checks", "", [Pairs(lines)])], Verdict(_FITNESS[checkup.status]))


def models_document(models: Models) -> Document:
    listing = table(
        models.models,
        {
            "Model": lambda model: model.name,
            "Parameters": lambda model: model.parameters,
            "Input": lambda model: model.input,
            "Batch": lambda model: model.batch_size,
            "": lambda model: model.summary,
        },
        prose=["Model", "Input", ""],
    )
    hint = Text(
        "The batch is per device, for a card of 16 to 24 GB. It doubles from 32 GB and again from "
        "64 GB, and halves under 16 GB. CPU ranks get a smaller one, and a smaller input."
    )
    return Document("", [Section("models", "", [listing, hint])])
