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
_AFTER_VERIFY = {
    "ok": "To see how it scales, give the same job to `scalebench run`.",
    "fault": "Mend what the failed checks name, and run `scalebench verify` again.",
    "inconclusive": "Remove what stopped the checks marked ?, and run `scalebench verify` again.",
}
_FIRST_RUN = saved.try_command("To measure a built-in model:", "run", "resnet50")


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
    next_step = [Text(_AFTER_VERIFY[result.status])] if result.status in _AFTER_VERIFY else []
    failures = [("A launch", result.failure)]
    return saved.saved_document(result, sections, failures, verdict, next_step)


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
    again = Text("Apply the fixes above, and run `scalebench doctor` again.")
    return Document(
        "",
        [Section("checks", "", [Pairs(lines)])],
        Verdict(_FITNESS[checkup.status]),
        next_step=[again] if checkup.status == "failed" else _FIRST_RUN,
    )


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
    verdict = Verdict(f"There are {len(models.models)} built-in models.")
    return Document("", [Section("models", "", [listing, hint])], verdict, next_step=_FIRST_RUN)
