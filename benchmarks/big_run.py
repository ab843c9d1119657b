"""Writes a run of more ranks than this machine could hold, to time the reading of it."""

import random
import shutil
from contextlib import closing
from pathlib import Path

from scalebench.probes import machine
from scalebench.records import (
    FORMAT,
    Built,
    Ending,
    Finished,
    Hardware,
    Header,
    Loader,
    RankExit,
    Setup,
    Started,
    Step,
)
from scalebench.spec import Plan, Request, Trial
from scalebench.store import layout
from scalebench.store.files import Appender, write_whole
from scalebench.store.writing import RunWriter, new_attempt


def write_big_run(folder: Path, ranks: int, steps: int) -> None:
    header = Header(
        format=FORMAT,
        tool_version="0",
        command="run",
        created="",
        request=Request(target="tiny", repeats=1, explain=False),
        workload_sha256=None,
        machine=machine.describe(),
    )
    plan = Plan(sizes=(1, ranks), batch_sizes={1: 8, ranks: 8})
    with closing(RunWriter(folder, "")) as writer:
        writer.begin(header)
        writer.write_setup(Setup(plan, Hardware("cpu", "gloo", (), True, {})))
    for devices in plan.sizes:
        trial = new_attempt(folder / layout.TRIALS, Trial("train", devices, 8))
        _write_rank(layout.rank_records(trial, 0), steps)
        for rank in range(1, devices):
            shutil.copy(layout.rank_records(trial, 0), layout.rank_records(trial, rank))
        ending = Ending(reason="exited", ranks=(RankExit(0),) * devices, wall_s=1)
        write_whole(trial / layout.ENDING, ending)


def _write_rank(path: Path, steps: int) -> None:
    draw = random.Random(0).random
    loader = Loader(
        kind="map",
        samples=None,
        batches=None,
        workers=0,
        prefetch=0,
        persistent=False,
        pinned=False,
    )
    built = Built(
        parameters=1,
        gradient_bytes=4,
        buffer_bytes=0,
        loader=loader,
        unit=None,
        optimizer="SGD",
        fused=False,
        channels_last=False,
        sync_bn=False,
    )
    with closing(Appender(path)) as out:
        out.write(Started(None))
        out.write(built)
        end_s = 0.0
        for _ in range(steps):
            phases = [draw() / 50 for _ in range(7)]
            end_s += sum(phases)
            out.write(Step("real", 1, 8, 0, end_s, *phases, phases[0], 0.0, draw()))
        out.write(Finished(steps=steps))
