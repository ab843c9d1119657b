"""What the document of every saved run holds: what ran, findings, failures and notes."""

import shlex
from collections.abc import Iterable, Sequence

from scalebench.report.document import (
    Block,
    Bullets,
    Card,
    Code,
    Document,
    Section,
    Text,
    Tone,
    Verdict,
)
from scalebench.results import Failure, Finding, Report, Saved
from scalebench.settings import wording
from scalebench.text import humanize

_LONGEST_MESSAGE = 4000
GATE_TONES: dict[str, Tone] = {
    "pass": "good",
    "fail": "bad",
    "regression": "bad",
    "inconclusive": "unsure",
}


def saved_document(
    saved: Saved,
    sections: Iterable[Section],
    failures: Iterable[tuple[str, Failure | None]],
    verdict: Verdict | None = None,
    next_step: Sequence[Block] = (),
) -> Document:
    """Each failure comes with the name of what failed."""
    missing: list[Block] = [failure_card(name, failure) for name, failure in failures if failure]
    if saved.status == "partial" and saved.command in ("run", "tune"):
        where = ", on every node and with its flags" if saved.nodes else ""
        resume = try_command(
            f"To finish the run{where}:", saved.command, "--resume", "--out", saved.folder
        )
        next_step = [*resume, *next_step]
    return Document(
        _title(saved),
        list(sections),
        verdict or Verdict(),
        Section("failures", "What is missing", missing),
        footer=f"Saved in {saved.folder}",
        next_step=next_step,
    )


def try_command(purpose: str, *words: str) -> list[Block]:
    return [Text(purpose), Code(shlex.join(["scalebench", *words]))]


def first_remedy(findings: Sequence[Finding]) -> list[Block]:
    """The findings stand just above the next step, each with its own remedy."""
    if not findings:
        return []
    return [Text(f"Start with the remedy under finding 1, {findings[0].id}.")]


def card_names(saved: Saved) -> list[str]:
    plan, hardware = saved.plan, saved.hardware
    if plan and hardware and saved.command != "import":
        used = set(plan.device_ids[: plan.sizes[-1]])
        names = (card.name or plan.device for card in hardware.cards if card.index in used)
        return list(dict.fromkeys(names)) or ["CPU ranks" if plan.device == "cpu" else plan.device]
    return stated_in_logs(saved, "card") if isinstance(saved, Report) else []


def stated_in_logs(report: Report, name: str) -> list[str]:
    values = (getattr(point.log, name) for point in report.points if point.log)
    return list(dict.fromkeys(filter(None, values)))


def _title(saved: Saved) -> str:
    title = saved.request.job.name
    if cards := card_names(saved):
        title += f" on {humanize.series(cards)}"
    if saved.nodes:
        title += f", {len(saved.nodes)} nodes"
    if saved.command == "import":
        title += ", imported"
    elif saved.plan and not saved.request.script:
        title += f" ({saved.plan.backend})"
    return title


def job_section(saved: Saved) -> Section:
    lines = [shlex.join(saved.request.script)] if saved.request.script else []
    if saved.plan and not saved.request.collectives:
        lines.append(training_settings(saved))
    return Section("job", "", [Text(line) for line in lines])


def training_settings(saved: Saved) -> str:
    request, plan, built = saved.request, saved.plan, saved.workload
    assert plan
    pooled = built and built.loader.kind == "pool"
    parts = []
    # A script makes these choices itself.
    ours = request.job.is_workload
    ddp = ours and request.strategy == "ddp"
    if ours:
        synthetic = pooled or (request.job.kind == "built-in" and not request.data)
        parts = ["synthetic data" if synthetic else f"data from {request.data or 'the workload'}"]
        parts += [f"{key}={value}" for key, value in plan.options.items() if value]
        parts += [plan.precision, "ddp"] if ddp else [plan.precision]
    parts.append(f"{humanize.count(plan.threads, 'thread')} per rank")
    if built and not pooled:
        worker = "persistent loader worker" if built.loader.persistent else "loader worker"
        parts.append(humanize.count(built.loader.workers, worker))
    if built and built.optimizer:
        parts.append(f"fused {built.optimizer}" if built.fused else built.optimizer)
    accelerator = ours and plan.device != "cpu"
    passes = built.passes if built else request.grad_accum
    switches = {
        "channels-last": built and built.channels_last,
        "cuDNN autotuning": accelerator and plan.device == "cuda" and not request.deterministic,
        "pinned, overlapped copies": accelerator and built and (pooled or built.loader.pinned),
        "bucket views": ddp and plan.sizes[-1] > 1 and saved.command in ("run", "tune"),
        f"{passes} batches per update": passes > 1,
        "SyncBatchNorm": built and built.sync_bn,
    }
    parts += [name for name, is_on in switches.items() if is_on]
    return ", ".join(parts + wording.in_force(request, request.kind))


def finding_groups(findings: Sequence[Finding]) -> list[tuple[str, Finding]]:
    """Each kind of finding once, where it costs most, under a heading that names its sizes."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        # Each setting is a finding of its own; the rest repeat from size to size.
        key = finding.id, finding.message if finding.id == "debug-setting" else ""
        groups.setdefault(key, []).append(finding)
    headed = []
    for first, *others in groups.values():
        title = f"{first.id} at {humanize.devices(first.devices, first.emulated)}"
        sizes = sorted({(f.devices, f.emulated) for f in others if f.devices != first.devices})
        if also := [f"{n} emulated" if emulated else n for n, emulated in sizes]:
            title += f" (also at {humanize.series(also)})"
        if not first.confirmed:
            title += "; unconfirmed, from one launch"
        headed.append((title, first))
    return headed


def _placed(finding: Finding) -> str:
    return f"{finding.message} At {finding.where}" if finding.where else finding.message


def findings_section(findings: Sequence[Finding]) -> Section:
    numbered = enumerate(finding_groups(findings), 1)
    cards = [Card(f"{n}. {title}", _placed(each), each.action) for n, (title, each) in numbered]
    return Section("findings", "Findings, most costly first", cards)


def notes_section(notes: Sequence[str]) -> Section:
    return Section("notes", "Notes", [Bullets(notes)] if notes else [])


def failed_on(failure: Failure) -> str:
    places = {"rank": failure.rank, "node": failure.node}
    return "".join(f" on {name} {number}" for name, number in places.items() if number is not None)


def failure_title(subject: str, failure: Failure) -> str:
    return f"{subject} failed{failed_on(failure)}: {failure.kind}"


def failure_card(subject: str, failure: Failure) -> Card:
    output, saved = failure.message, ""
    if len(output) > _LONGEST_MESSAGE:
        output = f"{output[:_LONGEST_MESSAGE]}..."
    if failure.where:
        output += f"\nAt: {failure.where}"
    if failure.fps_so_far:
        steps = humanize.count(failure.steps_saved, "measured step")
        saved = f"Saved: {steps}, at {humanize.number(failure.fps_so_far)} FPS."
    log = f"Log: {failure.log}" if failure.log else ""
    title = failure_title(subject, failure)
    return Card(title, saved, f"Try: {failure.action}", "bad", output, failure.stack, log)
