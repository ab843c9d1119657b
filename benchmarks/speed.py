"""What scalebench itself costs. Each figure compares alternating runs on one machine.

python benchmarks/speed.py [main_job added_time overhead resnet50 sweep help report]
"""

import json
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from big_run import write_big_run
from harness import HERE, SCALEBENCH, Targets, bare_loop, scratch, timed
from linear import BLOCK

import scalebench
from scalebench.store.reading import read_run

ALTERNATIONS = 5


def step_s(agent: scalebench.Agent, target: str | Path, ranks: int, **settings: object) -> float:
    with scratch() as out:
        report = scalebench.run(
            target, gpus=ranks, device="cpu", threads=1, repeats=1, out=out, agent=agent, **settings
        )
    return report.points[0].step_s


def main_job(targets: Targets) -> None:
    for data in ([], ["--data", "synthetic-jpeg"]):
        with scratch() as out:
            command = ["run", "resnet50", "--gpus", "1,4,8", *data]
            wall_s, printed = timed([*SCALEBENCH, *command, "--out", str(out)])
        print(printed)
        targets.check(" ".join(command), f"{wall_s:.0f} s", wall_s <= 150)


def added_time(targets: Targets) -> None:
    blocks = 100
    with scratch() as out:
        settings = {"steps": blocks * BLOCK, "warmup": BLOCK, "repeats": 1, "batch_size": 4}
        target = f"{HERE / 'linear.py'}:beside_bare"
        scalebench.run(target, gpus=1, device="cpu", threads=1, out=out, **settings)
        (launch,) = read_run(out).trials.values()
        lines = launch.ranks[0].log.read_text().splitlines()
    bare_s = [float(line.split()[1]) for line in lines if line.startswith("bare")][1 : blocks + 1]
    # The same step of each block holds the bare ones; the check for drift shifts which it is.
    steps_s = launch.window("real")["wall_s"].reshape(blocks, BLOCK)
    ours_s = np.delete(steps_s, np.median(steps_s, axis=0).argmax(), axis=1).mean(axis=1)
    added_us = 1e6 * statistics.median(ours_s - bare_s)
    figure = f"{added_us:.0f} us, on a bare step of {1e6 * statistics.median(bare_s):.0f} us"
    targets.check("time added to a step", figure, added_us <= 25)


def overhead(targets: Targets) -> None:
    flags = ["--model=linear", "--sleep-ms=20", "--steps=150", "--warmup=20"]
    settings = {"steps": 150, "warmup": 20, "batch_size": 4, "options": {"sleep_ms": 20}}
    with scalebench.Agent() as agent:
        ratio = statistics.median(
            bare_loop(1, *flags)[1]["step_s"] / step_s(agent, HERE / "linear.py", 1, **settings)
            for _ in range(ALTERNATIONS)
        )
    targets.check("FPS over the bare loop's, 20 ms step", f"{ratio:.4f}", ratio >= 0.995)


def resnet50(targets: Targets) -> None:
    flags = ["--steps=20", "--warmup=4"]
    with scalebench.Agent(("torchvision",)) as agent:
        rounds = [
            (
                bare_loop(2, *flags, "--tuned")[1]["step_s"],
                step_s(agent, "resnet50", 2, steps=20, warmup=4, explain=False),
                bare_loop(2, *flags)[1]["step_s"],
            )
            for _ in range(ALTERNATIONS)
        ]
    for name, column, met in (
        ("the same loop written by hand", 0, lambda ratio: abs(ratio - 1) <= 0.03),
        ("a plain torchvision DDP loop", 2, lambda ratio: ratio >= 1),
    ):
        ratios = [times[column] / times[1] for times in rounds]
        ratio = statistics.median(ratios)
        figure = f"{ratio:.3f} (pairs from {min(ratios):.3f} to {max(ratios):.3f})"
        targets.check(f"resnet50 FPS at 2 ranks over {name}", figure, met(ratio))


def sweep(targets: Targets) -> None:
    flags = ["--model=linear", "--steps=20", "--warmup=5"]
    loop_s = sum(bare_loop(ranks, *flags)[0] for ranks in (1, 2, 4, 8))
    with scratch() as out:
        ours_s, _ = timed(
            [
                *SCALEBENCH,
                "run",
                str(HERE / "linear.py"),
                "--gpus=1,2,4,8",
                "--device=cpu",
                "-b4",
                "--steps=20",
                "--warmup=5",
                "--repeats=1",
                f"--out={out}",
            ]
        )
    figure = f"{ours_s / loop_s:.2f} ({ours_s:.1f} s against {loop_s:.1f} s)"
    targets.check("a short sweep over a torchrun loop", figure, ours_s <= loop_s / 4)


def help_(targets: Targets) -> None:
    wall_s = statistics.median(timed([*SCALEBENCH, "--help"])[0] for _ in range(9))
    command = [sys.executable, "-X", "importtime", "-m", "scalebench", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    targets.check("--help", f"{wall_s:.2f} s", wall_s <= 0.3 and " torch" not in imports)


def report(targets: Targets) -> None:
    def cost(ranks: int, steps: int) -> tuple[float, float]:
        with scratch() as folder:
            write_big_run(folder, ranks, steps)
            # Through a child of its own, as a parent knows only its largest child's peak.
            _, printed = timed([sys.executable, __file__, "--time-report", str(folder)])
        return tuple(json.loads(printed))

    wall_s, peak_gb = cost(1024, 1000)
    figure = f"{wall_s:.1f} s, {peak_gb:.2f} GB"
    targets.check("report on 1,024 ranks x 1,000 steps", figure, wall_s <= 2 and peak_gb <= 1)
    more_s, more_gb = cost(1024, 10_000)
    figure = f"{more_s / wall_s:.1f} x the time, {more_gb / peak_gb:.1f} x the memory"
    targets.check("ten times the steps", figure, more_s <= 10 * wall_s and more_gb <= 10 * peak_gb)


PARTS: dict[str, Callable[[Targets], None]] = {
    "main_job": main_job,
    "added_time": added_time,
    "overhead": overhead,
    "resnet50": resnet50,
    "sweep": sweep,
    "help": help_,
    "report": report,
}


def main() -> None:
    if sys.argv[1:2] == ["--time-report"]:
        wall_s, _ = timed([*SCALEBENCH, "report", sys.argv[2]])
        peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print(json.dumps([wall_s, peak_kib * 1024 / 1e9]))
        return
    targets = Targets()
    for name in sys.argv[1:] or PARTS:
        PARTS[name](targets)
    targets.exit()


if __name__ == "__main__":
    main()
