"""Sweeps of planted.py whose right answer is known, for accuracy.py and bursts.py."""

import argparse
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import HERE, PLANTED, scratch

import scalebench
from scalebench.results import CAUSES, Point, Report
from scalebench.results.sweep import OTHER_WORK

GLOBAL_BATCH = 32
PLANTED_OWN = HERE / "planted_own.py"
GLOO_SHARE = 0.05
"""Gloo's own exchange is real, so communication up to this share is no wrong cause."""
_FINDINGS = {
    "reader-bound": "reader",
    "communication-bound": "communication",
    "straggler": "straggler",
    "contention": "contention",
    "small-batch": "small_batch",
    "periodic-stall": "stalls",
}


@dataclass(frozen=True)
class Case:
    name: str
    ranks: int
    planted: dict[str, float | str]
    workers: int = 0
    fixed_global_batch: bool = False
    flags: dict[str, object] = field(default_factory=dict)

    def truth(self) -> dict[str, float]:
        """Each cause's share, from the planted sleeps alone: gloo's real costs count as error."""

        def ms(name: str) -> float:
            return float(self.planted.get(name, 0))

        def rungs(ranks: int) -> list[float]:
            batch = GLOBAL_BATCH / ranks if self.fixed_global_batch else 1
            # Accumulation repeats the work of a batch, and not the exchange.
            passes = int(str(self.flags.get("grad_accum", 1)))
            solo = passes * (ms("step") + ms("spin") + ms("per_sample") * batch + ms("lengths") / 2)
            free = solo + ms("crowd") * (ranks > 1)
            # The expected longest of n uniform draws is n / (n + 1).
            lockstep = free + ms("slow") * (ranks > 1) + ms("lengths") * (ranks / (ranks + 1) - 0.5)
            cached = lockstep + ms("link") * (ranks > 1)
            overlapped = max(cached, ms("disk") * ranks, ms("read") / max(1, self.workers))
            real = overlapped if self.workers else cached + ms("read")
            return [real, cached, lockstep, free, solo, 0]

        many, one = rungs(self.ranks), rungs(1)
        k = self.ranks if self.fixed_global_batch else 1
        return {
            cause: (many[i] - many[i + 1] - (one[i] - one[i + 1]) / k) / many[0]
            for i, cause in enumerate(CAUSES)
        }

    def wrongly_named(self, report: Report) -> list[str]:
        """The causes that the report shows and that were not planted, and any wrong rank."""
        point, truth = report.points[-1], self.truth()
        wrong = [
            cause
            for cause, share in point.resolved.items()
            if share * round(truth.get(cause, 0), 6) <= 0
            and not (cause == "communication" and 0 < share < GLOO_SHARE)
        ]
        slow_rank = self.planted.get("slow_rank", 0) if "slow" in self.planted else None
        planted = {cause for cause, share in truth.items() if round(share, 6) > 0}
        if "read" in self.planted and not self.workers:
            # It starves every size alike, which costs no linearity and still deserves its finding.
            planted.add("reader")
        for finding in report.findings:
            if finding.id in _FINDINGS and _FINDINGS[finding.id] not in planted:
                wrong.append(finding.id)
            right_ranks = {("straggler", slow_rank)}
            if self.planted.get("validate_on") == "rank0":
                right_ranks.add(("evaluation", 0))
            if finding.rank is not None and (finding.id, finding.rank) not in right_ranks:
                wrong.append(f"rank {finding.rank} in {finding.id}")
        return wrong

    def job(self, folder: Path) -> dict[str, Any]:
        batch = (
            {"global_batch_size": GLOBAL_BATCH} if self.fixed_global_batch else {"batch_size": 1}
        )
        # Sleeps are steady at once. A shared disk is left to the defaults, which lengthen for it.
        lengths = {} if "disk" in self.planted else {"warmup": 4, "steps": 10}
        reader = {"workers": self.workers, "data": folder / "disk"}
        return {"target": PLANTED, "options": self.planted, **reader, **batch, **lengths}

    def measure(self, agent: scalebench.Agent, folder: Path) -> None:
        # What an interrupted benchmark left behind.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "disk").touch()
        scalebench.run(
            gpus=[1, self.ranks],
            device="cpu",
            repeats=1,
            out=folder / "run",
            agent=agent,
            **{**self.job(folder), **self.flags},
        )
        (folder / "done").touch()


@dataclass(frozen=True)
class OwnCase(Case):
    """A sweep of planted_own.py, whose pauses come in one step of four and validation of eight."""

    finding: str | None = None
    """The one that must come first; None for a healthy look-alike."""
    is_script: bool = False

    def _own_ms(self, ranks: int) -> float:
        """In the mean step."""
        ms = {name: float(self.planted.get(name, 0)) for name in ("garbage", "compile", "gather")}
        pauses = ms["garbage"] + (0 if "shapes" in self.planted else ms["compile"])
        gathers = ms["gather"] * ranks / float(self.planted.get("gather_every", 1))
        validators = ranks if self.planted.get("validate_on") == "shares" else 1
        validation = float(self.planted.get("validate", 0)) / validators * ranks / 8
        return pauses * min(ranks, 4) / 4 + gathers + validation

    def _step_ms(self) -> float:
        return float(self.planted["step"]) + self._own_ms(self.ranks)

    def truth(self) -> dict[str, float]:
        more_ms = self._own_ms(self.ranks) - self._own_ms(1)
        return dict.fromkeys(CAUSES, 0.0) | {OTHER_WORK: more_ms / self._step_ms()}

    def cost_error(self, report: Report) -> float | None:
        """Of the first finding. None if that is not the right one."""
        first = next(iter(report.findings), None)
        if first is None or (first.id, first.devices) != (self.finding, self.ranks):
            return None
        share = self._own_ms(self.ranks) / self._step_ms()
        if self.finding == "evaluation":
            share *= 1 - 1 / self.ranks
        return abs((first.cost or 0) - share)

    def job(self, folder: Path) -> dict[str, Any]:
        if not self.is_script:
            return super().job(folder) | {"target": PLANTED_OWN, "steps": 16}
        given = {**self.planted, "workers": self.workers}
        words = [str(PLANTED_OWN), *(f"{name}={value}" for name, value in given.items())]
        return {"target": words, "explain": True, "warmup": 4, "steps": 16}


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("word", nargs="?", default="", help="a regular expression that picks cases")
    parser.add_argument("--runs", type=Path, help="keep the runs here, and reuse those it holds")
    parser.add_argument("--score", action="store_true", help="run nothing; score what --runs holds")
    given = parser.parse_args()
    if given.score and not given.runs:
        parser.error("--score needs --runs")
    return given


def reports(cases: Sequence[Case], given: argparse.Namespace) -> Iterator[tuple[Case, Report]]:
    """Each is worked out afresh from its folder, so kept runs show what a new analysis says."""
    with ExitStack() as stack:
        root = given.runs or stack.enter_context(scratch())
        agent, found = None, False
        for number, case in enumerate(cases):
            name = re.sub(r"\W+", "-", f"{number:02} {case.name} {case.ranks}")
            folder = root.resolve() / name
            is_kept = (folder / "done").exists()
            if not re.search(given.word, name) or (given.score and not is_kept):
                continue
            if not is_kept:
                agent = agent or stack.enter_context(scalebench.Agent())
                case.measure(agent, folder)
            report = scalebench.load(folder / "run")
            if not report.points[-1].lost:
                raise SystemExit(f"{name} has no shares: {report.points[-1].failure}")
            found = True
            yield case, report
        if not found:
            raise SystemExit("No case was picked, or --runs holds none of them.")


HEADER = " ".join(
    [
        f"{'measured (planted) points; ? unresolved':40}",
        *(f"{c:>13}" for c in (*CAUSES, OTHER_WORK)),
    ]
)


def row(case: Case, point: Point) -> str:
    assert point.lost
    marks = dict.fromkeys(point.unresolved, "?")
    cells = (
        f"{100 * point.lost.get(cause, 0):.1f}{marks.get(cause, '')} ({100 * share:.1f})"
        for cause, share in case.truth().items()
    )
    return " ".join([f"{case.name}, {case.ranks} ranks".ljust(40), *(f"{c:>13}" for c in cells)])
