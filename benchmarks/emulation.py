"""Planted jobs, emulated from one rank and then run on 2, 4 and 8 real ones. It needs root.

    python benchmarks/emulation.py [--runs DIR] [JOB...]

With --runs the real runs are kept, and the next call repeats only the emulated ones. The job named
`cost` is the time and the memory of an emulated sweep of 1, 8 and 64.
"""

import argparse
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from harness import HERE, PLANTED, SCALEBENCH, Targets, scratch

import scalebench
from scalebench.results import Point
from tests.doubles import network

SIZES = (2, 4, 8)
MBIT = 100
LAYERED = HERE / "layered.py"
# A size has a largest cause only if that costs this share of the linearity.
NOTABLE = 0.10
# How much longer than three one-device runs, and how much larger at 64 than at 8, is "about as".
SLACK = 1.25


class Job(NamedTuple):
    target: Any
    settings: dict[str, Any]
    is_shaped: bool = False
    """Whether half of its ranks are in each of two namespaces, with a shaped link between."""


def planted(options: str, is_shaped: bool = False, **settings: Any) -> Job:
    # With fewer gradients than ranks, gloo leaves out most messages, which no real model gains by.
    gradients = [] if "gradient_mb" in options else ["gradient_mb=0.1"]
    return Job(PLANTED, {"options": options.split() + gradients, **settings}, is_shaped)


JOBS = {
    "healthy": planted("step=200"),
    "healthy-reader": planted("step=200 read=100", workers=1),
    "healthy-script": Job(["python", str(LAYERED)], {}),
    "gradients": planted("step=100 gradient_mb=1.5", True),
    "overlap": Job(LAYERED, {"bucket_mb": 0.5, "batch_size": 4}, True),
    "accumulation": planted("step=50 gradient_mb=1.5", True, grad_accum=3),
    "fsdp": Job(LAYERED, {"strategy": "fsdp", "batch_size": 4}, True),
    "script": Job(["python", str(LAYERED), "--log"], {}, True),
    "disk": planted("step=120 disk=25", data=PLANTED),
    "disk-workers": planted("step=130 disk=45", data=PLANTED, workers=1, warmup=8, steps=6),
    "unequal": planted("step=80 lengths=80", steps=30),
    "global-batch": planted("step=130 per_sample=2", global_batch_size=64),
}


def run(name: str, devices: int, out: Path, agent: scalebench.Agent, **more: Any) -> Any:
    """The largest size is also split into causes, for which it needs the baseline."""
    job, is_split = JOBS[name], devices == SIZES[-1]
    settings = {"device": "cpu", "threads": 1, "repeats": 1, "warmup": 3, "steps": 4}
    settings |= {"gpus": [1, devices] if is_split else [devices], "explain": is_split}
    if job.is_shaped:
        settings["nproc_per_node"] = devices // 2
    return scalebench.run(job.target, out=out, agent=agent, **settings | job.settings | more)


def to_run(runs: Path, names: list[str]) -> list[tuple[str, int, Path]]:
    every = [(name, devices, runs / f"{name}-{devices}") for name in names for devices in SIZES]
    return [(name, devices, out) for name, devices, out in every if not out.exists()]


def be_node(node: int, runs: Path, names: list[str]) -> None:
    """In a namespace. Node 1 lists the runs before node 0 can have begun any."""
    wanted, place = to_run(runs, names), {"nnodes": 2, "master_addr": network.ADDRESSES[0]}
    with scalebench.Agent() as agent:
        for name, devices, out in wanted:
            run(name, devices, out, agent, node_rank=node, **place)


def run_for_real(runs: Path, names: list[str], agent: scalebench.Agent) -> None:
    if not (runs / "loopback").exists():
        link = {"collectives": "all_reduce", "max_bytes": "4M", "device": "cpu"}
        scalebench.comm(gpus=SIZES, out=runs / "loopback", agent=agent, **link)
    shaped = [name for name in names if JOBS[name].is_shaped]
    if to_run(runs, shaped):
        os.environ["SCALEBENCH_SECRET"] = secrets.token_hex(16)
        # The shaper lets a burst through at once after a rest, which no wire does.
        with network.two_hosts(MBIT, burst="16kb") as hosts:
            words = [sys.executable, __file__, "--runs", str(runs), *shaped, "--node"]
            nodes = [subprocess.Popen([*host, *words, str(n)]) for n, host in enumerate(hosts)]
            if any([node.wait() for node in nodes]):  # noqa: C419 - both must end
                raise SystemExit("A run across the namespaces failed.")
    for name, devices, out in to_run(runs, names):
        run(name, devices, out, agent)


def largest_cause(point: Point) -> str | None:
    lost = point.lost or {}
    return max(lost, key=lambda cause: lost[cause]) if max([0, *lost.values()]) >= NOTABLE else None


def compare(runs: Path, names: list[str], agent: scalebench.Agent, targets: Targets) -> None:
    errors, held, agreed = [], [], []
    for name in names:
        between = f"{MBIT}Mbit" if JOBS[name].is_shaped else None
        link = {"emulate": str(runs / "loopback"), "emulate_between": between}
        for devices in SIZES:
            out = runs / f"{name}-{devices}-emulated"
            shutil.rmtree(out, ignore_errors=True)
            guess = run(name, devices, out, agent, **link).points[-1]
            real = scalebench.load(runs / f"{name}-{devices}").points[-1]
            if not (real.fps and guess.fps):
                raise SystemExit(f"{name} failed at {devices}: {real.failure or guess.failure}")
            low, high = guess.fps_interval
            errors.append(guess.fps / real.fps - 1)
            held.append(low <= real.fps <= high)
            line = f"{name:15}{devices}  real {real.fps:7.1f}  emulated {guess.fps:7.1f}"
            line += f" ({low:.1f} to {high:.1f})  {errors[-1]:+.1%}"
            if real.lost:
                agreed.append(largest_cause(real) == largest_cause(guess))
                line += f"  {largest_cause(real)}, {largest_cause(guess)}"
            print(line, flush=True)
    median, worst = np.median(np.abs(errors)), np.abs(errors).max()
    targets.check("median error of FPS", f"{median:.1%}", median <= 0.03)
    targets.check("worst error of FPS", f"{worst:.1%}", worst <= 0.08)
    targets.check("the same largest cause", f"{sum(agreed)} of {len(agreed)}", all(agreed))
    targets.check("ranges that hold the truth", f"{sum(held)} of {len(held)}", np.mean(held) >= 0.9)


def time_and_memory(gpus: str, out: Path, *flags: str) -> tuple[float, dict[int, int]]:
    """A sweep's wall time, and by size the most bytes that all its processes held."""
    job = [str(PLANTED), "--device=cpu", "--workers=2", "--repeats=1"]
    job += [
        f"--set={option}" for option in ("step=200", "read=50", "gradient_mb=25", "batches=200")
    ]
    line = [*SCALEBENCH, "run", *job, f"--gpus={gpus}", f"--out={out}", *flags]
    began_s, most = time.monotonic(), {}
    sweep = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            if sweep.wait(1):
                raise SystemExit(f"{line} failed.")
            return time.monotonic() - began_s, most
        with suppress(psutil.Error, ValueError):
            devices = max(int(trial.name[1:].split("-")[0]) for trial in out.glob("trials/n*"))
            # Pages that forks share are divided among them.
            held = sum(each.memory_full_info().pss for each in [sweep, *sweep.children(True)])
            most[devices] = max(most.get(devices, 0), held)


def check_cost(folder: Path, targets: Targets) -> None:
    one_s, _ = time_and_memory("1", folder / "one")
    sweep_s, most = time_and_memory("1,8,64", folder / "sweep", "--emulate=nvswitch-h100")
    figure = f"{sweep_s:.0f} s against 3 x {one_s:.0f} s"
    targets.check("an emulated sweep of 1, 8 and 64", figure, sweep_s <= SLACK * 3 * one_s)
    figure = ", ".join(f"{size / 1e6:.0f} MB at {devices}" for devices, size in most.items())
    targets.check("its memory", figure, most[64] <= SLACK * most[8])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"Of {', '.join(JOBS)}, cost.")
    parser.add_argument("--runs", type=Path, help="Where the real runs are kept.")
    parser.add_argument("--node", type=int, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    names = [name for name in asked.jobs or JOBS if name != "cost"]
    if unknown := set(names) - JOBS.keys():
        parser.error(f"There is no job named {unknown.pop()}.")
    if asked.node is not None:
        be_node(asked.node, asked.runs, names)
        return
    if reason := network.why_not():
        raise SystemExit(reason)
    targets = Targets()
    with scratch() as folder, scalebench.Agent() as agent:
        runs = (asked.runs or folder).absolute()
        if names:
            run_for_real(runs, names, agent)
            compare(runs, names, agent, targets)
        if "cost" in asked.jobs or not asked.jobs:
            check_cost(folder, targets)
    targets.exit()


if __name__ == "__main__":
    main()
