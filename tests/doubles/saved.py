"""Made-up results with something in every section, and made-up runs written to a folder."""

import dataclasses
import math
import random

import numpy as np
from msgspec.structs import replace

from scalebench.records import PHASES, WINDOWS, Attempt, Card, GpuSample, Hardware, HostSample, Step
from scalebench.results import (
    ComparedSize,
    Comparison,
    Difference,
    Entry,
    Failure,
    Finding,
    Gate,
    LogView,
    Point,
)
from scalebench.store import layout
from scalebench.store.files import Appender, write_whole
from scalebench.store.steps import RankAppender
from tests.doubles.runs import built, launch, run_of

CARD = "NVIDIA A100-SXM4-80GB"


def save(run, folder):
    (folder / layout.TRIALS).mkdir(parents=True)
    write_whole(folder / layout.HEADER, run.header)
    write_whole(folder / layout.SETUP, run.setup)
    for data in run.trials.values():
        save_trial(data, folder)
    return folder


def save_trial(data, folder):
    attempt = Attempt(data.trial, data.attempt, data.batch_size)
    own = folder / layout.TRIALS / layout.trial_name(attempt)
    own.mkdir()
    write_whole(own / layout.ATTEMPT, attempt)
    for number, rank in enumerate(data.ranks):
        write_rank(own, number, [*step_records(rank.steps), *rank.records])
    for node, telemetry in enumerate(data.telemetry):
        append(layout.telemetry(own, node), telemetry)
    if data.ending:
        write_whole(own / layout.ENDING, data.ending)


def append(path, records):
    out = Appender(path)
    for record in records:
        out.write(record)
    out.close()


def write_rank(folder, rank, records):
    out = RankAppender(folder, rank)
    for record in records:
        out.write(record)
    out.close()


def step_records(steps):
    for row in steps.tolist():
        fields = dict(zip(steps.dtype.names, row, strict=True))
        del fields["wall_s"]
        fields |= {name: int(fields[name]) for name in ("epoch", "samples", "units", "round")}
        fields |= {"window": WINDOWS[fields["window"]], "nonfinite": bool(fields["nonfinite"])}
        yield Step(**fields)


def host_sample(at_s, busy_s):
    return HostSample(
        at_s=at_s,
        cpu_busy_s=busy_s,
        cpu_own_s=busy_s,
        cpu_steal_s=0.0,
        memory_bytes=40 * 2**30,
        disk_read_bytes=None,
        workers=0,
        worker_threads=0,
        worker_cores=None,
    )


def gpu_sample(at_s, uuid, **readings):
    unknown = dict.fromkeys(set(GpuSample.__struct_fields__) - {"at_s", "uuid"})
    return GpuSample(at_s=at_s, uuid=uuid, **unknown | readings)


def _telemetry(devices, until_s, draw):
    busy_s = 0.0
    for at_s in np.arange(0, until_s, 0.2).tolist():
        busy_s += 0.2 * min(devices, 8) * draw(3.5, 4)
        yield host_sample(at_s, busy_s)
        for rank in range(min(devices, 8)):
            busy = draw(0.94, 1) - 0.03 * min(devices - 1, 8)
            yield gpu_sample(
                at_s,
                f"GPU-{rank}",
                util_pct=100 * busy,
                memory_bytes=(21 + (devices > 1)) * 2**30,
                power_w=380 * busy,
                temperature_c=round(68 + rank - 20 * math.exp(-at_s / 6)),
                clock_mhz=1410,
            )


def _busy_launch(devices, repeat, steps):
    draw = random.Random(f"{devices} {repeat}").uniform
    luck, doublings = draw(0.99, 1.01), math.log2(devices)
    epoch_steps = max(steps // 4, 2 * steps // devices)
    slow_s = 0.009 * (devices > 3)

    def free(rank, step):
        work = luck * (1 + 0.006 * doublings) * draw(0.99, 1.01)
        forward_s = 0.035 * work + slow_s * (rank == 3)
        return {"forward": forward_s, "backward": 0.068 * work, "optimizer": 0.006, "other": 0.002}

    def lockstep(rank, step):
        return free(rank, step) | {"sync": slow_s * (rank != 3)}

    def cached(rank, step):
        return free(rank, step) | {"sync": slow_s * (rank != 3) + 0.003 * doublings}

    def real(rank, step):
        data_s = 0.001 + 0.0025 * min(devices - 1, 8) * draw(0.3, 1.7)
        data_s += 0.06 * (step > 0 and step % epoch_steps == 0)
        loss = 2 + 5 * math.exp(-step * (1 + doublings / 4) / steps) + draw(-0.2, 0.2)
        own = {"data": data_s, "transfer": 0.002, "epoch": 1 + step // epoch_steps, "loss": loss}
        return cached(rank, step) | own

    return launch(
        devices,
        {"real": real, "cached": cached, "lockstep": lockstep, "free": free},
        batch=256,
        repeat=repeat,
        steps=steps,
        card=CARD,
        uuids=[f"GPU-{rank}" for rank in range(devices)],
        telemetry=_telemetry(devices, steps * 0.2, draw),
        built=built(8, parameters=25_557_032),
        finished={"peak_memory_bytes": 20 * 2**30, "flops_per_sample": 24.6e9},
    )


def busy_run(sizes=(1, 2, 4, 8), repeats=3, steps=120, **request):
    """On cards, with a slow reader, a slow rank, epochs and telemetry."""
    launches = [_busy_launch(n, repeat, steps) for n in sizes for repeat in range(repeats)]
    request = {"target": "resnet50", "gpus": sizes, "batch_size": 256, **request}
    run = run_of(*launches, device="cuda", precision="bf16", **request)
    cards = tuple(Card(index, CARD, f"GPU-{index}") for index in range(sizes[-1]))
    plan = replace(run.setup.plan, backend="nccl", device_ids=tuple(range(sizes[-1])))
    hardware = Hardware("cuda", "nccl", cards, True, {"torch": "2.7.0"})
    header = replace(run.header, created="2026-01-01T12:00:00+00:00")
    setup = replace(run.setup, plan=plan, hardware=hardware)
    return dataclasses.replace(run, header=header, setup=setup)


def on_nodes(count):
    """A rank on each node, with a clock of its own. Node n's card draws 100 + n watts."""
    data = launch(count, {"real": 2.5}, clock=lambda rank: 1000.0 * rank)
    telemetry = [
        [gpu_sample(1000.0 * node + tick / 10, "GPU", power_w=100 + node) for tick in range(300)]
        for node in range(count)
    ]
    return run_of(dataclasses.replace(data, per_node=1, telemetry=telemetry))


def comparison(**changes):
    def entry(devices, linearity, each, **more):
        fps = each * devices * linearity
        return Entry(
            state="ok",
            fps=fps,
            fps_interval=(0.98 * fps, 1.02 * fps),
            linearity=linearity,
            peak_memory_bytes=20 * 2**30,
            **more,
        )

    def size(devices, before, after):
        ratio = after / before
        verdict = "pass" if ratio > 0.95 else "regression"
        judged = {"ratio": ratio, "ratio_interval": (ratio - 0.02, ratio + 0.02)}
        judged |= {"verdict": verdict}
        if devices > 1:
            judged |= {"cause_changed": "communication", "cause_change": before - after}
        runs = entry(devices, before, 2200), entry(devices, after, 2200, **judged)
        return ComparedSize(devices=devices, runs=runs)

    unmatched = ComparedSize(devices=16, runs=(entry(16, 0.85, 2200), Entry(state="failed")))
    fields = {
        "verdict": "regression",
        "max_regression": 0.05,
        "summary": ("tonight is 13% slower than last-week at 8 devices.", "That fails the gate."),
        "labels": ("last-week", "tonight"),
        "folders": ("runs/last-week", "runs/tonight"),
        "prices": (2.0, 2.5),
        "differences": (
            Difference(name="torch", values=("2.7.0", "2.8.0"), changes_work=False),
            Difference(name="precision", values=("bf16", None), changes_work=True),
        ),
        "like_work": False,
        "sizes": (size(1, 1.0, 1.0), size(4, 0.95, 0.92), size(8, 0.92, 0.8), unmatched),
        "notes": ("Only last-week has a result at 16 devices.",),
    }
    return Comparison(**fields | changes)


def logged(report, fps=True, table=False, command="import"):
    """The report as it would be had its figures come from logs, or from a table."""

    def point(whole):
        files = ("all.csv",) if table else (f"my logs/n{whole.devices}.log",)
        unknown = dict.fromkeys(LogView.__struct_fields__)
        said = {"files": files, "format": "table" if table else "mmcv", "took": "time"}
        said |= {"lines": 0, "accuracy": {}}
        data_s = whole.phases_s["data"]
        phases_s = dict.fromkeys(PHASES) | {"data": data_s, "other": whole.step_s - data_s}
        return Point(
            devices=whole.devices,
            status="ok",
            fps=whole.fps if fps else None,
            step_s=None if table else whole.step_s,
            linearity=whole.linearity,
            phases_s=None if table else phases_s,
            log=LogView(**unknown | said),
        )

    absent = dict.fromkeys(("machine", "hardware", "workload"))
    points = tuple(map(point, report.points))
    return replace(report, command=command, points=points, findings=(), **absent)


MARKUP = "<b id=mine>x</b> [y](z) [bold]*w* $a^$ `|``` &amp; @me #1 \x1b[2J"
"""Something that each of the formats would act on."""


def with_markup(report):
    """A user's text in every place that can hold one."""
    failure = Failure(
        rank=0, kind="exception", message=f"={MARKUP}\n```\n# line", action=MARKUP, log=MARKUP
    )
    finding = Finding(id="straggler", devices=1, message=MARKUP, action=MARKUP)
    return replace(
        report,
        status="partial",
        request=replace(report.request, target=f"={MARKUP}", options={"key": MARKUP}),
        folder=MARKUP + "\udcff" + "long" * 50,
        points=(*report.points, Point(devices=64, status="failed", failure=failure)),
        findings=(finding,),
        notes=(MARKUP, "1. www.example.com", "- https://example.com"),
        gate=Gate(min_linearity=0.9, verdict="fail", message=MARKUP),
    )


def comparison_with_markup():
    different = Difference(name=MARKUP, values=(MARKUP, "-"), changes_work=True)
    pair = (MARKUP, "long" * 50)
    return comparison(labels=pair, folders=pair, summary=pair, notes=pair, differences=(different,))
