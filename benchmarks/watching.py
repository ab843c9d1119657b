"""What `watch` costs a step, how soon it finds a slowdown, and whether a week on 64 ranks fits.

python benchmarks/watching.py [overhead slowdown week]
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
from harness import HERE, SCALEBENCH, Targets, free_port, scratch, timed
from watched_loop import STEP_S

from scalebench.analysis import stats
from tests.doubles.watched import steps_of, stretched, write_node

ROUNDS = 150
WEEK_STEPS, EPOCH_STEPS, NODES, PER_NODE = 7 * 86400 * 50, 20_000, 8, 8


def overhead(targets: Targets) -> None:
    with scratch() as out:
        loop = [sys.executable, str(HERE / "watched_loop.py"), str(ROUNDS)]
        _, printed = timed([*SCALEBENCH, "watch", "--out", str(out), "--", *loop])
    seen = {name: each for line in printed.splitlines() for name, each in json.loads(line).items()}
    watched, bare = seen["watched"], seen["bare"]
    # The median of each fifth of the pairs: other processes disturb single blocks.
    pairs = np.array(watched["blocks_s"]) - bare["blocks_s"]
    fifths = np.array([np.median(part) for part in np.array_split(pairs, 5)])
    low, high = stats.interval(fifths.mean(), [fifths]) or (0, 0)
    thread_s = watched["threads_s"] - bare["threads_s"]
    added_s = fifths.mean() + thread_s
    targets.check(
        "time added to a 20 ms step, under 0.5%",
        f"{added_s / STEP_S:.2%}: {fifths.mean() * 1e6:.0f} µs in hooks ({low * 1e6:.0f} to "
        f"{high * 1e6:.0f}), and {thread_s * 1e6:.0f} µs of CPU in the writing thread",
        added_s < 0.005 * STEP_S,
    )


def slowdown(targets: Targets) -> None:
    """Two ranks whose reading takes as long as a whole step did, from the second epoch on."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [str(HERE.parent / "tests/watch/job.py"), "--steps=300", "--step-s=0.02"]
    with scratch() as out:
        line = ["GLOO_SOCKET_IFNAME=lo", *torchrun, *job, "--late-read-s=0.02"]
        words = [*SCALEBENCH, "watch", "--out", str(out), "--", *line]
        with subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as run:
            said = [(text, time.monotonic()) for text in run.stdout or ()]
    ended_s = next(at_s for text, at_s in said if '"weights"' in text)
    alerts = [(text, at_s) for text, at_s in said if text.startswith("scalebench: slowdown")]
    text, at_s = alerts[0] if alerts else ("no alert", ended_s)
    targets.check(
        "a second-epoch slowdown is found while the job runs",
        f"{ended_s - at_s:.1f} s before the end of that epoch. {text.strip()}",
        at_s < ended_s and "From epoch 2" in text and "data phase" in text,
    )


def _week() -> Iterator[np.ndarray]:
    """With more stalls than can be kept single, and a slower reader from the fifth day on."""
    random, done, end_s = np.random.default_rng(0), 0, 0.0
    while done < WEEK_STEPS:
        numbers = np.arange(done, min(WEEK_STEPS, done + min(50_000, 100 + done // 20)))
        steps = steps_of(
            len(numbers),
            epoch=numbers // EPOCH_STEPS + 1,
            forward_s=random.normal(STEP_S, 0.001, len(numbers)),
            data_s=np.where(numbers > WEEK_STEPS * 4 / 7, 0.008, 0),
            other_s=np.where(random.random(len(numbers)) < 0.001, 0.2, 0),
        )
        steps["end_s"] += end_s
        done, end_s = done + len(numbers), steps["end_s"][-1]
        yield steps


def week(targets: Targets) -> None:
    rows = stretched(_week())
    with scratch() as out:
        for node in range(NODES):
            ranks = range(node * PER_NODE, (node + 1) * PER_NODE)
            write_node(out, dict.fromkeys(ranks, rows), NODES * PER_NODE, node)
        size = sum(path.stat().st_size for path in out.rglob("*"))
        wall_s, printed = timed([*SCALEBENCH, "report", str(out), "--json"])
    report, peak = json.loads(printed), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    (point,) = report["points"]
    is_right = point["steps"] == WEEK_STEPS - 1 and any(
        f["id"] == "slowdown" for f in report["findings"]
    )
    targets.check("a week's folder, under 1 GB", f"{size / 1e6:.0f} MB", size < 1e9)
    figure = f"{wall_s:.1f} s and at most {peak / 1e3:.0f} MB, for {point['steps']:,} steps"
    targets.check("its report, under 10 s", figure, wall_s < 10 and is_right)


if __name__ == "__main__":
    checked = Targets()
    # The week comes first, since the peak memory is that of all children so far.
    for name in sys.argv[1:] or ["week", "overhead", "slowdown"]:
        {"overhead": overhead, "slowdown": slowdown, "week": week}[name](checked)
    checked.exit()
