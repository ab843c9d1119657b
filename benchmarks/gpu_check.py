"""Checks the accelerator path on real hardware in under nine minutes, and ends in one table.

python benchmarks/gpu_check.py                 on the first accelerator
python benchmarks/gpu_check.py --only gpt2     the parts whose names hold that word
python benchmarks/gpu_check.py --device cpu    rehearses this script; proves nothing of a GPU
"""

import argparse
import os
import signal
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from xml.etree import ElementTree

from harness import HERE, bare_loop, scratch
from scipy.stats import t
from tabulate import tabulate
from trace_phases import seconds_by_phase

import scalebench
from scalebench.probes.machine import hardware_without_torch
from scalebench.results import Point, Report
from scalebench.store.reading import read_run

LIMIT_S = 520
TESTS_S = 200
"""The tests' share of the limit, so that one that hangs leaves time for the speeds."""
MOST_PAIRS = 5
SPEEDS = {
    f"{model}, {'compiled' if compiled else 'eager'}": (model, compiled)
    for compiled in (False, True)
    for model in ("resnet50", "gpt2")
}


class OutOfTime(BaseException):
    """No `except Exception` on its way may take it for a failure to get over."""


def _time_is_up(*_: object) -> None:
    raise OutOfTime


def _speed_outcome(ratios: list[float]) -> str:
    """Far more than the loop by hand would mean that steps are miscounted."""
    low, high = 0.99, 1.03
    if low <= median(ratios) <= high:
        return "met"
    if len(ratios) > 1:
        margin = t.ppf(0.975, len(ratios) - 1) * stdev(ratios) / len(ratios) ** 0.5
        if low - margin <= fmean(ratios) <= high + margin:
            return "UNSURE"
    return "MISSED"


class Check:
    def __init__(self, agent: scalebench.Agent, device: str, limit_s: float) -> None:
        self.agent, self.device, self.on_cpu = agent, device, device == "cpu"
        self.deadline_s = time.monotonic() + limit_s
        self.rows: dict[str, tuple[str, str]] = {}
        self.ratios: dict[str, list[float]] = defaultdict(list)
        self.machine = "The machine could not be described."

    @property
    def left_s(self) -> float:
        return self.deadline_s - time.monotonic()

    def note(self, name: str, outcome: str, figure: str = "") -> None:
        self.rows[name] = outcome, " ".join(figure.replace("|", "/").split())[:160]
        print(f"{outcome:8}{name}: {figure}", file=sys.stderr, flush=True)

    def judge(self, name: str, figure: str, met: bool) -> None:
        self.note(name, "met" if met else "MISSED", figure)

    def attempt(self, name: str, part: Callable[[], None]) -> float | None:
        """Whatever goes wrong becomes a row. Returns the part's time if nothing did."""
        began_s = time.monotonic()
        try:
            if self.left_s < 1:
                raise OutOfTime
            signal.alarm(int(self.left_s))
            part()
            return time.monotonic() - began_s
        except OutOfTime:
            self.note(name, "NOT RUN", "The time was up; run it alone with --only.")
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the next part must still run
            traceback.print_exc()
            self.note(name, "FAILED", (str(error).strip() or repr(error)).splitlines()[-1])
        finally:
            signal.alarm(0)
        return None

    def sweep(self, out: Path, target: str, **settings: object) -> Report:
        usual = {"gpus": 1, "repeats": 1, "threads": 1, "explain": False, "device": self.device}
        report = scalebench.run(target, out=out, agent=self.agent, **usual | settings)
        if failure := report.points[0].failure:
            if failure.log:
                print(Path(failure.log).read_text(), file=sys.stderr)
            raise RuntimeError(failure.message)
        return report

    def start(self) -> None:
        with scratch() as out:
            report = self.sweep(out, "tiny", steps=3, warmup=2)
        cards, host = report.hardware.cards, report.machine
        versions = {"scalebench": report.tool_version, **report.hardware.versions}
        versions |= {"driver": host.driver, "Python": host.python}
        self.machine = (
            f"{', '.join(str(card.name) for card in cards) or 'CPU ranks only'}; {host.cpu}, "
            f"{host.cores:g} cores; {', '.join(f'{k} {v}' for k, v in versions.items() if v)}"
        )
        where = report.plan.device
        self.judge("a rank from the forkserver trains", f"on {where}", bool(cards) or self.on_cpu)
        if cards:
            # A card that cannot be told apart has no UUID; one that has must have torch's.
            ours = [card.uuid for card in hardware_without_torch(where).cards]
            is_same = len(ours) == len(cards) and all(
                own in (None, card.uuid) for own, card in zip(ours, cards, strict=True)
            )
            self.judge("cards listed without torch", f"{len(ours)} of {len(cards)}", is_same)

    def tests(self) -> None:
        workers = max(1, min(6, len(os.sched_getaffinity(0)) // 2))
        environ = {**os.environ, "REHEARSE_ON_CPU": "1" if self.on_cpu else ""}
        limit_s = self.left_s if self.on_cpu else min(TESTS_S, self.left_s - 20)
        with scratch() as folder:
            results = folder / "tests.xml"
            # At an interrupt, pytest still writes the results that it has.
            words = ["timeout", "--signal=INT", "--kill-after=15", f"{max(1, limit_s):.0f}"]
            words += [sys.executable, "-m", "pytest", "tests/gpu", "-q", f"-n{workers}"]
            words += [f"--junitxml={results}"]
            code = subprocess.call(words, cwd=HERE.parent, env=environ, stdout=sys.stderr)
            cases = [
                case for case in ElementTree.parse(results).iter("testcase") if case.get("name")
            ]
        outcomes = {"failure": "FAILED", "error": "FAILED", "skipped": "skipped"}
        for case in sorted(cases, key=lambda case: case.get("name")):
            found = next((each for each in case if each.tag in outcomes), None)
            if found is None:
                self.note(case.get("name"), "met")
            else:
                self.note(case.get("name"), outcomes[found.tag], found.get("message", ""))
        if code not in (0, 1):
            self.note("the other tests", "NOT RUN", "Run them with: pytest -m gpu")

    def speed(self, name: str) -> None:
        """One more pair of scalebench and the loop tuned by hand. The first has more checks."""
        (model, compiled), ratios = SPEEDS[name], self.ratios[name]
        settings = {"compile": compiled, "profile": not ratios, "time_budget": 900}
        if self.on_cpu and model == "gpt2":
            settings["options"] = {"layers": 2}
        with scratch() as out:
            report = self.sweep(out, model, **settings)
            self._against_hand(name, report)
            if len(ratios) == 1:
                self._profile(name, report)

    def _against_hand(self, name: str, report: Report) -> None:
        (model, compiled), ratios = SPEEDS[name], self.ratios[name]
        plan, point = report.plan, report.points[0]
        flags = [f"--model={model}", f"--device={plan.device}", f"--precision={plan.precision}"]
        flags += [f"--size={plan.options.get('image_size') or plan.options['seq_len']}"]
        flags += [f"--layers={plan.options.get('layers', 0)}", f"--batch={point.batch_per_device}"]
        flags += [f"--steps={point.steps}", f"--warmup={point.warmup_steps}"]
        tuned = bare_loop(1, *flags, "--tuned", *(["--compile"] if compiled else []))[1]
        ratios.append(point.fps / tuned["fps"])
        figure = (
            f"{median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}, pairs: {len(ratios)}); "
            f"{point.fps:.1f} FPS at batch {point.batch_per_device} in {plan.precision}"
        )
        self.note(f"{name}: 0.99 of the loop tuned by hand", _speed_outcome(ratios), figure)
        if name == "resnet50, eager" and len(ratios) == 1:
            ratio = point.fps / bare_loop(1, *flags)[1]["fps"]
            self.judge(f"{name}: no slower than a plain loop", f"{ratio:.3f}", ratio >= 1)
            if not self.on_cpu:
                self._telemetry(point, "cuda" in report.hardware.versions)

    def _profile(self, name: str, report: Report) -> None:
        point, profile = report.points[0], report.points[0].profile
        if profile is None or profile.busy_share is None:
            self.note(f"{name}: profile", "FAILED", " ".join(report.notes[::-1]))
            return
        if not self.on_cpu:
            mfu = f"; MFU {point.mfu:.1%}" if point.mfu else ""
            busy = profile.busy_share
            self.judge(f"{name}: the card is busy 95%", f"{busy:.1%}{mfu}", busy >= 0.95)
        # The clock and the profiler saw the very same steps, so the machine's noise is in both.
        (data,) = read_run(Path(report.folder)).trials.values()
        steps, traced = data.window("profiled"), seconds_by_phase(profile.traces[0], self.on_cpu)
        gaps = {
            phase: (steps[f"{phase}_s"].sum() - traced_s) / steps["wall_s"].sum()
            for phase, traced_s in traced.items()
        }
        self.judge(
            f"{name}: phases within 5% of the step of torch.profiler's",
            ", ".join(f"{phase} {gap:+.1%}" for phase, gap in gaps.items()),
            max(map(abs, gaps.values())) <= 0.05,
        )

    def _telemetry(self, point: Point, is_nvidia: bool) -> None:
        gpu = point.ranks[0].gpu
        for name, low, high in (
            ("util_pct", 80, 100),
            ("memory_bytes", point.peak_memory_bytes, point.ranks[0].card.memory_bytes * 1.1),
            ("power_w", 20, 2000),
            ("temperature_c", 15, 110),
            ("clock_mhz", 200, 4000),
        ):
            value = getattr(gpu, name)
            self.judge(f"the card's {name}", str(value), value is not None and low <= value <= high)
        if is_nvidia:
            self.judge("NVML's throttle reasons", str(gpu.throttled), gpu.throttled is not None)

    def starved(self) -> None:
        settings = {"data": "synthetic-jpeg", "workers": 1, "steps": 10, "warmup": 4}
        with scratch() as out:
            batch = 4 if self.on_cpu else 64
            point = self.sweep(out, "resnet18", batch_size=batch, explain=True, **settings).points[
                0
            ]
        waited = point.phases_s["data"] / point.step_s
        figure = f"data phase {waited:.0%}, by cached batches {point.reader_share:.0%}"
        self.judge("a starved device's wait", figure, abs(waited - point.reader_share) <= 0.1)

    def launch_bound(self) -> None:
        """Not among the tests, which share the card and so keep it busy."""
        with scratch() as out:
            found = [each.id for each in self.sweep(out, "resnet18", batch_size=2).findings]
        self.judge("a batch of 2 is launch-bound", str(found), "launch-bound" in found)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD")
    parser.add_argument("--pairs", type=int, default=MOST_PAIRS, help="at most, for each speed")
    arguments = parser.parse_args()
    began_s = time.monotonic()
    signal.signal(signal.SIGALRM, _time_is_up)
    # Named, so that a fallback to spawn cannot hide a poisoned fork.
    with scalebench.Agent(("torchvision",), "forkserver") as agent:
        # A rehearsal compiles for the CPU, which takes longer.
        check = Check(agent, arguments.device, 3600 if arguments.device == "cpu" else LIMIT_S)
        check.attempt("start", check.start)
        if not check.on_cpu and check.machine.startswith("CPU ranks only"):
            raise SystemExit("There is no accelerator here. --device cpu rehearses this script.")
        parts = {"tests": check.tests, "starved": check.starved}
        if not check.on_cpu:
            parts["launch-bound"] = check.launch_bound
        parts |= {name: partial(check.speed, name) for name in SPEEDS}
        took_s = {
            name: check.attempt(name, part)
            for name, part in parts.items()
            if any(word in name for word in arguments.only)
        }
        # Only the time that is left decides on further pairs, and never their results.
        for name in [name for name in SPEEDS if name in took_s] * (arguments.pairs - 1):
            if took_s[name] and 1.2 * took_s[name] < check.left_s:
                took_s[name] = check.attempt(f"{name}: a further pair", parts[name])
    rows = [(name, *row) for name, row in check.rows.items()]
    print(f"\n{check.machine}. It took {time.monotonic() - began_s:.0f} s.\n")
    print(tabulate(rows, ("Check", "Outcome", "Figure"), "github", disable_numparse=True))
    others = {outcome for _, outcome, _ in rows} - {"met", "skipped"}
    sys.exit(4 if others == {"UNSURE"} else 1 if others else 0)


if __name__ == "__main__":
    main()
