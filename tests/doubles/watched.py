"""Watched runs made up from known step times, and written as the ranks would write them."""

import numpy as np

from scalebench.records import (
    PHASES,
    WINDOWS,
    Card,
    Counted,
    Finished,
    GpuSample,
    Hardware,
    HostSample,
    Machine,
    MemorySample,
    RankMemory,
)
from scalebench.records.layouts import Seen
from scalebench.records.watching import Began, Exited, Process, Shown
from scalebench.settings.job import Job
from scalebench.settings.request import Request
from scalebench.store import layout
from scalebench.store.files import write_records, write_whole
from scalebench.store.steps import STEP_DTYPE, RankAppender
from scalebench.store.stretches import Stretcher
from scalebench.store.watched import join_run
from scalebench.store.writing import new_header
from tests.doubles.runs import built

BATCH, START_UP_S = 8, 30.0


def steps_of(count, **columns):
    """A column is one value, or one for each step. `end_s` counts from 0."""
    steps = np.zeros(count, STEP_DTYPE)
    usual = {"window": WINDOWS.index("real"), "epoch": 1, "steps": 1, "samples": BATCH}
    for name, values in {**usual, **columns}.items():
        steps[name] = values
    steps["other_s"] += steps["validation_s"] + steps["checkpoint_s"]
    steps["wall_s"] = sum(steps[f"{phase}_s"] for phase in PHASES)
    steps["end_s"] = np.cumsum(steps["wall_s"])
    return steps


def stretched(blocks):
    stretcher = Stretcher()
    return np.concatenate([*map(stretcher.add, blocks), stretcher.close()])


def in_blocks(steps, size=200):
    return (steps[at : at + size].copy() for at in range(0, len(steps), size))


def write_node(run, rows_by_rank, devices, node=0, at_s=0.0, code=0, seen=None, card=None):
    """One watcher and its ranks. `card(rank, age_s)` gives what differs in a card's reading."""
    host = f"node{node}"
    machine = Machine(
        host=host,
        system="s",
        python="3",
        cpu=None,
        cores=64,
        memory_bytes=1 << 40,
        driver=None,
        environ={},
    )
    header = new_header(
        "watch", Request(job=Job("script", "train.py", ("train.py",))), None, machine
    )
    watcher, ended_s = join_run(run, header, is_requeued=True), 0.0
    for rank, rows in rows_by_rank.items():
        rows = rows.copy()
        rows["end_s"] += at_s + START_UP_S
        ended_s = max(ended_s, rows["end_s"][-1])
        folder = watcher.folder / f"process{rank}"
        folder.mkdir()
        process = Process(
            rank=rank,
            devices=devices,
            node=node,
            pid=0,
            threads=1,
            card=Card(rank % len(rows_by_rank), "card", f"GPU-{rank}"),
            machine=machine,
            hardware=Hardware("cuda", "nccl", (), True, {}),
            began_s=at_s,
            joined_s=float(rows["end_s"][0]),
            unix_offset_s=0.0,
        )
        write_whole(folder / layout.PROCESS, process)
        out = RankAppender(folder, rank)
        out.write_steps(rows)
        evidence = seen or Seen(fed=str(rank), is_wrapped=True, update=BATCH)
        for record in (built(), Counted(samples=(), batch=BATCH), Shown(16, evidence)):
            out.write(record)
        if code == 0:
            out.write(Finished(steps=int(rows["steps"].sum())))
        out.close()
    records = [Began(host=host, at_s=at_s, files=())]
    age_s = START_UP_S
    while at_s + age_s < ended_s:
        records += _readings(
            at_s + age_s, {r: card(r, age_s) if card else {} for r in rows_by_rank}
        )
        age_s += min(300, max(1, age_s / 200))
    if code is not None:
        records.append(Exited(at_s=float(ended_s + 1), code=code))
    write_records(layout.telemetry(watcher.folder, 0), records)


def _readings(at_s, cards):
    usual = {"util_pct": 90.0, "memory_bytes": 1 << 30, "power_w": 300.0, "energy_j": None}
    usual |= {"temperature_c": 60.0, "clock_mhz": 1900.0, "throttle": ()}
    cpu = {"cpu_busy_s": 8 * at_s, "cpu_own_s": 8 * at_s, "cpu_steal_s": 0.0}
    workers = {"workers": 0, "worker_threads": 0, "worker_cores": None}
    return [
        *(GpuSample(at_s=at_s, uuid=f"GPU-{rank}", **usual | own) for rank, own in cards.items()),
        HostSample(at_s=at_s, memory_bytes=1 << 30, disk_read_bytes=0, **cpu, **workers),
        MemorySample(at_s, 1 << 39, tuple(RankMemory(r, 1 << 30, 0, 0, None) for r in cards)),
    ]
