"""scalebench, TraceML and train-doctor on one script with planted faults, on two gloo ranks.

    pip install traceml-ai==0.5.0 train-doctor==0.2.0
    python benchmarks/peers.py

scalebench's answers are checked. The others' are printed as they gave them, to be read.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable

from harness import HERE, Targets, free_port, scratch

import scalebench
from scalebench.results import Report

JOB = str(HERE / "peer_job.py")
_SAID = re.compile(r"Verdict:|Why:|Next:|Step Time  |step time:|throughput:|^ *[12]\. \[")


def first(id: str, rank: int | None = None) -> Callable[[Report], bool]:
    return lambda report: [(f.id, f.rank) for f in report.findings[:1]] == [(id, rank)]


def later_data(report: Report) -> bool:
    return any(f.phase == "data" and "From epoch 2" in f.message for f in report.findings)


def logging(report: Report) -> bool:
    point = report.points[0]
    return abs(point.step_s - 0.1) < 0.01 and abs(point.phases_s["other"] - 0.06) < 0.005


RIGHT: dict[str, Callable[[Report], bool]] = {
    "nothing": lambda report: not report.findings,
    "slow-data": first("reader-bound"),
    "slow-rank": first("straggler", 1),
    "later-data": later_data,
    "slow-link": first("communication-bound"),
    "logging": logging,
}


def peer_commands(case: str) -> dict[str, list[str]]:
    two = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *two, JOB, case]
    return {
        "TraceML": ["traceml", "run", JOB, *two, "--run-name", case, "--args", case, "traceml"],
        "train-doctor": [
            *("train-doctor", "profile", "--timeout", "55", "--profiler-steps", "0"),
            *("--", *torchrun),
        ],
    }


def main() -> None:
    targets = Targets()
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    with scalebench.Agent() as agent:
        for case, is_right in RIGHT.items():
            with scratch() as folder:
                report = scalebench.run(
                    [JOB, case], gpus=2, device="cpu", epochs=3, repeats=1, out=folder, agent=agent
                )
            said = [f"{1000 * report.points[0].step_s:.1f} ms a step."]
            said += [f"{found.id}: {found.message}" for found in report.findings]
            targets.check(f"scalebench on {case}", " ".join(said), is_right(report))
            for name, command in peer_commands(case).items():
                with scratch() as folder:
                    done = subprocess.run(
                        command, cwd=folder, env=env, capture_output=True, text=True, check=False
                    )
                lines = (line.strip("| ").partition("||")[0] for line in done.stdout.splitlines())
                said = [" ".join(line.split()) for line in lines if _SAID.search(line)]
                print(f"        {name}: {' / '.join(said) or done.stderr[-300:]}", flush=True)
    targets.exit()


if __name__ == "__main__":
    main()
