"""Does `tune` reach each job's known best settings, and claim no more than a rerun finds?

    python benchmarks/tuning.py [CASE...] [--only bad|well] [--steps N]

Each case is tuned as it is badly set, and again as it is best set. --steps 0 leaves the length of
the windows to scalebench, which takes about twice as long.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any, NamedTuple

from harness import HERE, Targets, scratch

import scalebench
from scalebench.cli.config import read_config
from scalebench.results import Tuning
from scalebench.settings.wording import variant_in_words

JOB = HERE / "tuning_job.py"


class Case(NamedTuple):
    kind: str
    gpus: int
    costs: dict[str, float]
    bad: dict[str, Any]
    best: dict[str, Any]
    """Both are scalebench's settings for a workload file, and its own for a script."""


_READ, _RESTART = {"read": 60}, {"read": 20, "restart": 150, "batches": 10}
_TINY_BUCKETS = {"bucket_mb": 0.01}
CASES = {
    "no-workers": Case("file", 1, _READ, {"workers": 0}, {"workers": 4}),
    "few-workers": Case("file", 1, {"read": 90}, {"workers": 2}, {"workers": 6}),
    "restarts": Case(
        "file", 1, _RESTART, {"workers": 2}, {"workers": 2, "persistent_workers": True}
    ),
    "buckets": Case("file", 2, {"link": 3}, _TINY_BUCKETS, {}),
    "collector": Case("file", 1, {"collect": 10}, {}, {"gc_freeze": True}),
    "workers+buckets": Case("file", 2, {"read": 40, "link": 3}, _TINY_BUCKETS, {"workers": 2}),
    "script-workers": Case("script", 1, _READ, {}, {"workers": 4}),
    "script-workers+restarts": Case("script", 1, _RESTART, {}, {"workers": 2, "persistent": 1}),
    "script-no-sync": Case(
        "script", 2, {"step": 8, "link": 10, "accumulate": 3}, {}, {"no_sync": 1}
    ),
    "script-buffers": Case("script", 2, {"buffer_mb": 32}, {}, {"no_broadcast": 1}),
    "script-buckets+collector": Case(
        "script", 2, {"link": 3, "collect": 10}, _TINY_BUCKETS, {"freeze": 1}
    ),
}


class Bench:
    def __init__(self, agent: scalebench.Agent, folder: Path, steps: int) -> None:
        self._folders = (folder / str(number) for number in itertools.count())
        self._shared: dict[str, Any] = {"agent": agent, "device": "cpu", "steps": steps or None}

    def _job(self, case: Case, own: dict[str, Any]) -> dict[str, Any]:
        costs = {"step": 30, **case.costs}
        shared = {**self._shared, "gpus": case.gpus, "out": next(self._folders)}
        if own is case.best:
            # The model is too small to gain from a second thread, and waking one costs a tenth.
            shared["threads"] = 1
        if case.kind == "file":
            return {**shared, "target": JOB, "batch_size": 8, "options": costs, **own}
        words = [f"{key}={value}" for key, value in {**costs, **own}.items()]
        return {**shared, "target": [str(JOB), *words]}

    def tune(self, case: Case, own: dict[str, Any]) -> Tuning:
        tuning = scalebench.tune(**self._job(case, own))
        assert tuning.status == "ok", tuning.failure
        return tuning

    def _fps(self, job: dict[str, Any]) -> float:
        fps = scalebench.run(**job, explain=False).points[0].fps
        assert fps
        return fps

    def rerun(self, case: Case, own: dict[str, Any]) -> float:
        return self._fps(self._job(case, own))

    def rerun_tuned(self, case: Case, folder: str) -> float:
        """With the settings that tuned.yaml holds, whose target and options are the case's."""
        config = read_config(Path(folder, "tuned.yaml"))
        own = {k.replace("-", "_"): v for k, v in config.items() if k not in ("script", "set")}
        return self._fps(self._job(case, case.bad) | own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--only", choices=("bad", "well"))
    parser.add_argument("--steps", type=int, default=20)
    asked = parser.parse_args()
    cases = {name: CASES[name] for name in asked.cases or CASES}
    targets, held = Targets(), []
    with scratch() as folder, scalebench.Agent() as agent:
        bench = Bench(agent, folder, asked.steps)
        for name, case in cases.items() if asked.only != "well" else ():
            began_s = time.monotonic()
            tuning = bench.tune(case, case.bad)
            took_s = time.monotonic() - began_s
            bad_fps, tuned_fps = bench.rerun(case, case.bad), bench.rerun_tuned(case, tuning.folder)
            share = tuned_fps / bench.rerun(case, case.best)
            low, high = tuning.gain_interval or (1.0, 1.0)
            held.append(low <= tuned_fps / bad_fps <= high)
            changes = variant_in_words((each.setting, each.after) for each in tuning.changes)
            figure = (
                f"{share:.1%} of the best in {took_s:.0f} s, with {changes or 'no change'}; "
                f"gain {low:.2f} to {high:.2f}, rerun {tuned_fps / bad_fps:.2f}"
            )
            targets.check(name, figure, share >= 0.95 and took_s <= tuning.request.time_budget)
        if held:
            figure = f"{sum(held)} of {len(held)}"
            targets.check("intervals that hold the rerun", figure, sum(held) >= 0.9 * len(held))
        for name, case in cases.items() if asked.only != "bad" else ():
            tuning = bench.tune(case, case.best)
            changes = variant_in_words((each.setting, each.after) for each in tuning.changes)
            figure = f"{changes or 'nothing found'}, of {len(tuning.tried)} tried"
            targets.check(f"{name}, well set", figure, not changes)
    targets.exit()


if __name__ == "__main__":
    main()
