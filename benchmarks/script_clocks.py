"""Is a script's FPS its own count over its own clock? Real training stacks, on CPU ranks.

It needs transformers, accelerate, lightning, deepspeed and torchdata.
"""

import argparse
import os
import re
from pathlib import Path

from harness import HERE, Targets, scratch

import scalebench
from scalebench.results import Point

WARMUP, STEPS, TOLERANCE = 4, 40, 0.02
STACKS = {
    "trainer": "with_trainer.py",
    "accelerate": "with_accelerate.py",
    "lightning": "with_lightning.py",
    "zero-1": "with_deepspeed.py --stage 1",
    "zero-2": "with_deepspeed.py --stage 2",
    "zero-3": "with_deepspeed.py --stage 3",
    "fsdp2": "with_fsdp2.py",
    "tensor-parallel": "with_tensor_parallel.py",
    "pipelining": "with_pipelining.py",
    "torchdata": "with_torchdata.py",
    "teacher": "with_other_forwards.py teacher",
    "moving-average": "with_other_forwards.py average",
    "checkpointing": "with_other_forwards.py checkpointing",
    "gan": "with_other_forwards.py gan",
}
_UPDATE = re.compile(r"^update of (\d+) samples at ([\d.]+)", re.M)


def own_fps(launch: Path) -> float:
    """The script is stopped inside its last update, so its own window is one update shorter."""
    fps = 0.0
    for log in launch.glob("rank-*.log"):
        updates = [(int(n), float(at_s)) for n, at_s in _UPDATE.findall(log.read_text())]
        seconds = updates[-1][1] - updates[WARMUP - 1][1]
        fps += sum(samples for samples, _ in updates[WARMUP:]) / seconds
    return fps


def against_own_clock(point: Point, run: Path) -> tuple[str, bool]:
    if point.fps is None:
        return point.failure.message if point.failure else "no FPS", False
    launches = {log.parent for log in run.rglob("rank-0.log")}
    (launch,) = (path for path in launches if len(list(path.glob("rank-*.log"))) == point.devices)
    ratio = point.fps / own_fps(launch)
    return f"{point.fps:.1f} FPS, {ratio:.3f} of its own", abs(ratio - 1) <= TOLERANCE


def what_else_works(line: list[str], folder: Path, agent: scalebench.Agent) -> None:
    shared = {"device": "cpu", "agent": agent}
    report = scalebench.run(
        line, gpus=[1, 2], steps=6, warmup=2, repeats=1, explain=True, out=folder / "why", **shared
    )
    point = report.points[-1]
    print("        --explain:", point.failure or point.to_dict()["lost"])
    print("        findings:", [finding.id for finding in report.findings])
    verified = scalebench.verify(line, gpus=2, out=folder / "verify", **shared)
    print("        verify:", verified.status, verified.failure or "")
    for check in verified.checks:
        print(f"          {check.outcome}: {check.message}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stacks", nargs="*", help=f"Of {', '.join(STACKS)}. By default, all.")
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--all-commands", action="store_true", help="Try --explain and verify too.")
    arguments = parser.parse_args()
    os.environ.update(DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1")
    targets = Targets()
    with scalebench.Agent() as agent:
        for name in arguments.stacks or STACKS:
            file, *rest = STACKS[name].split()
            line = [str(HERE / "stacks" / file), *rest]
            with scratch() as folder:
                os.chdir(folder)
                report = scalebench.run(
                    line,
                    gpus=arguments.gpus,
                    device="cpu",
                    steps=STEPS,
                    warmup=WARMUP,
                    repeats=1,
                    out=folder / "run",
                    agent=agent,
                )
                for point in report.points:
                    figure, met = against_own_clock(point, folder / "run")
                    targets.check(f"{name} on {point.devices}", figure, met)
                if arguments.all_commands:
                    what_else_works(line, folder, agent)
                os.chdir(HERE)
    targets.exit()


if __name__ == "__main__":
    main()
