"""The document of `tune`, and the line with which `run` offers it."""

import textwrap
from pathlib import Path

from msgspec.structs import replace

from scalebench.report.content import saved
from scalebench.report.content.figures import times
from scalebench.report.document import Block, Card, Code, Document, Section, Text, Verdict, table
from scalebench.results import Change, Finding, Report, Tuning
from scalebench.results.tuning import Tried
from scalebench.settings.masking import MASK
from scalebench.settings.wording import shown, variant_in_words, whole_command
from scalebench.store import layout
from scalebench.text import humanize

_LONGEST_REASON = 200
_TUNABLE = (
    *("reader-bound", "epoch-restart", "gc-pauses", "oversubscribed", "launch-bound"),
    *("communication-bound", "sync-every-batch", "needless-find-unused"),
)


def tuning_document(tuning: Tuning) -> Document:
    given = Tried(cause="", settings={}, fps=tuning.baseline_fps, outcome="no gain")
    tried = table(
        [given, *tuning.tried],
        {
            "Tried": lambda each: variant_in_words(each.settings.items()) or "the job as it is",
            "For": lambda each: each.cause,
            "FPS": lambda each: humanize.number(each.fps),
            "Outcome": lambda each: "" if each is given else each.outcome,
        },
        prose=["Tried", "For", "Outcome"],
    )
    reasons = [
        f"{variant_in_words(each.settings.items())} ({each.outcome}): "
        + textwrap.shorten(each.reason, _LONGEST_REASON, placeholder="...")
        for each in tuning.tried
        if each.reason
    ]
    sections = [
        saved.job_section(tuning),
        Section("changes", "Changes", [_card(change) for change in tuning.changes]),
        Section("search", "The search", [tried] if tuning.tried else []),
        saved.notes_section([*reasons, *tuning.notes]),
    ]
    failures = [("The job", tuning.failure)]
    return saved.saved_document(tuning, sections, failures, _verdict(tuning), _next_step(tuning))


def _next_step(tuning: Tuning) -> list[Block]:
    if tuning.status != "ok":
        return []
    if not tuning.changes:
        return [Text("To see what else limits the job, give it to `scalebench run`.")]
    config = str(Path(tuning.folder, layout.TUNED))
    return saved.try_command("To run with these changes:", "run", "--config", config)


def _card(change: Change) -> Card:
    before = "the default" if change.before is None else shown(change.before)
    facts = ["It alters training."] if change.alters_training else []
    if change.startup_s is not None:
        facts.append(f"It adds {humanize.duration(change.startup_s)} to the start.")
    title = f"{change.setting}: from {before} to {shown(change.after)}"
    return Card(title, " ".join(facts), change.action)


def _verdict(tuning: Tuning) -> Verdict:
    if tuning.status == "failed":
        return Verdict("Nothing was tuned, as the job itself failed.", tone="bad")
    if tuning.status == "partial":
        return Verdict("The run is partial, and has proved nothing yet.", tone="unsure")
    devices = humanize.devices(tuning.devices or 0, tuning.emulated)
    before, after = map(humanize.number, (tuning.baseline_fps, tuning.tuned_fps))
    if tuning.pairs and not tuning.changes:
        unproved = "Some settings looked faster in the search, but fresh launches leave doubt."
        return Verdict(f"No gain was proved: {devices} at {before} FPS.", unproved, tone="unsure")
    if not (tuning.gain and tuning.gain_interval):
        when = "" if tuning.is_search_complete else " within the time budget"
        why = ""
        if refused := sum(each.reason is not None for each in tuning.tried):
            why = f"{humanize.count(refused, 'candidate')} failed or would alter training."
        return Verdict(f"Nothing found{when}: {devices} at {before} FPS.", why)
    low, high = map(times, tuning.gain_interval)
    details = [f"The gain is from {tuning.pairs} pairs of fresh launches, made after the search."]
    if tuning.emulated:
        details.append("It is emulated, and holds for the link as it is modelled.")
    if any(not change.alters_training for change in tuning.changes):
        loss = "agrees" if tuning.loss_agrees else "could not be compared"
        apart = any(change.alters_training for change in tuning.changes)
        but = ", leaving out the changes that alter training" if apart else ""
        details.append(f"The loss on fixed batches {loss} before and after{but}.")
    if MASK in repr((tuning.request.script, tuning.request.options)):
        details.append(f"{layout.TUNED} holds no secrets, so give what was masked again.")
    return Verdict(
        f"{times(tuning.gain)} as fast ({low} to {high}): {devices}, {before} to {after} FPS.",
        " ".join(details),
        tone="good",
    )


def _is_tunable(finding: Finding, report: Report) -> bool:
    if finding.id == "oversubscribed" and report.plan and report.workload:
        # No setting helps where the ranks alone outnumber the cores.
        return report.plan.threads > 1 or report.workload.loader.workers > 0
    return finding.id in _TUNABLE


def offer(report: Report) -> list[Block]:
    """For the largest size that has a finding on which `tune` can act."""
    request, job = report.request, report.request.job
    findings = [finding for finding in report.findings if _is_tunable(finding, report)]
    sizes = [finding.devices for finding in findings]
    if not sizes or job.is_logged or report.nodes:
        return []
    batch = request.batch_size
    if batch == "max" and report.plan:
        batch = report.plan.batch_sizes[max(sizes)]
    # The repeats of a sweep are not the pairs of a proof, and files are given up only when asked.
    asked = replace(
        request, gpus=(max(sizes),), batch_size=batch, repeats=None, write_in_place=False
    )
    command = Code(whole_command("tune", asked, job))
    ids = humanize.series(dict.fromkeys(finding.id for finding in findings))
    return [Text(f"To try the settings that bear on {ids}, and prove the gain:"), command]
