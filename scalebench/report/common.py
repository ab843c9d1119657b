"""The parts that every kind of saved run shows: what ran, what failed, and where it is."""

import shlex
from collections import Counter
from collections.abc import Sequence

from scalebench.report.phrases import failed_on, headed_findings
from scalebench.report.screen import Screen
from scalebench.results import Failure, Finding, Saved
from scalebench.settings import wording
from scalebench.text import humanize

_STACK_FRAMES = 8
GATE_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "regression": "bold red",
    "inconclusive": "bold yellow",
}


def show_title(screen: Screen, saved: Saved) -> None:
    title, plan, hardware = saved.request.job.name, saved.plan, saved.hardware
    if plan and hardware:
        used = set(plan.device_ids[: plan.sizes[-1]])
        names = Counter(card.name or plan.device for card in hardware.cards if card.index in used)
        title += f" on {humanize.series(names) if names else 'CPU ranks'}"
        title += f", {len(saved.nodes)} nodes" if saved.nodes else ""
        title += "" if saved.request.script else f" ({plan.backend})"
    title += ", imported" * (saved.command == "import")
    screen.say(title, style="bold")
    if saved.request.script:
        screen.say(shlex.join(saved.request.script))
    if plan and not saved.request.collectives:
        screen.say(", ".join(settings_of(saved)))


def settings_of(saved: Saved) -> list[str]:
    request, plan, built = saved.request, saved.plan, saved.workload
    assert plan
    pooled = built and built.loader.kind == "pool"
    synthetic = pooled or (request.job.kind == "built-in" and not request.data)
    parts = ["synthetic data" if synthetic else f"data from {request.data or 'the workload'}"]
    parts += [f"{key}={value}" for key, value in plan.options.items() if value]
    parts += [plan.precision, *(["ddp"] if request.strategy == "ddp" else [])]
    # A script makes all those choices itself.
    ours = request.job.is_workload
    parts = [*parts * ours, f"{humanize.count(plan.threads, 'thread')} per rank"]
    accelerator = ours and plan.device != "cpu"
    passes = built.passes if built else request.grad_accum
    if built:
        loader = built.loader
        kept = "persistent " if loader.persistent else ""
        parts += [] if pooled else [humanize.count(loader.workers, f"{kept}loader worker")]
        parts += [f"{'fused ' * built.fused}{built.optimizer}"] if built.optimizer else []
    switches = {
        "channels-last": built and built.channels_last,
        "cuDNN autotuning": accelerator and plan.device == "cuda" and not request.deterministic,
        "pinned, overlapped copies": accelerator and built and (pooled or built.loader.pinned),
        "bucket views": ours
        and request.strategy == "ddp"
        and plan.sizes[-1] > 1
        and saved.command == "run",
        f"{passes} batches per update": passes > 1,
        "SyncBatchNorm": built and built.sync_bn,
    }
    return (
        parts
        + [name for name, on in switches.items() if on]
        + wording.in_force(request, request.kind)
    )


def show_findings(screen: Screen, findings: Sequence[Finding]) -> None:
    headed = headed_findings(findings)
    screen.heading("Findings, most costly first" if headed else "No findings.")
    for number, (title, first) in enumerate(headed, 1):
        screen.say(f"{number}. {title}", hang=3)
        screen.say(first.message, 3)
        screen.say(first.action, 3, style="green")


def show_failure(screen: Screen, subject: str, failure: Failure) -> None:
    screen.line()
    screen.say(f"{subject} failed{failed_on(failure)}: {failure.kind}", style="bold red")
    screen.say(failure.message, 2)
    if failure.where:
        screen.say(f"At: {failure.where}", 2, 4)
    for frame in failure.stack[:_STACK_FRAMES]:
        screen.line(f"    {frame}", "dim")
    if failure.fps_so_far:
        steps = humanize.count(failure.steps_saved, "measured step")
        screen.say(f"Saved: {steps}, at {humanize.number(failure.fps_so_far)} samples/s.", 2)
    screen.say(f"Try: {failure.action}", 2, 5)
    if failure.log:
        screen.line(f"  Log: {failure.log}")


def show_ending(screen: Screen, saved: Saved) -> None:
    screen.line()
    for note in saved.notes:
        screen.say(f"Note: {note}", hang=6)
    screen.line(f"Saved in {saved.folder}")
    if saved.status == "partial" and saved.command == "run":
        everywhere = ", on every node and with its flags" * bool(saved.nodes)
        screen.line(f"The run is partial. To finish it{everywhere}:")
        screen.line(f"  scalebench run --resume --out {shlex.quote(saved.folder)}")
