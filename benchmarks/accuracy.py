"""Is the split of lost linearity right? Plants faults of known size and compares.

python benchmarks/accuracy.py [WORD]     WORD picks the cases whose name holds it
"""

import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

from harness import PLANTED, Targets, scratch

import scalebench
from scalebench.results import CAUSES, Report

GLOBAL_BATCH = 32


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
            solo = ms("step") + ms("per_sample") * batch + ms("lengths") / 2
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


CASES = [
    Case("healthy", 2, {"step": 100}),
    Case("healthy, a reader that keeps up", 4, {"step": 150, "read": 100}, workers=2),
    Case("healthy", 8, {"step": 300}),
    Case("healthy, fixed global batch", 2, {"per_sample": 6}, fixed_global_batch=True),
    Case("shared disk", 2, {"step": 100, "disk": 75}, workers=1),
    Case("shared disk", 4, {"step": 120, "disk": 45}, workers=2),
    Case("shared disk", 8, {"step": 200, "disk": 36}, workers=1),
    Case("slow link", 2, {"step": 100, "link": 40}),
    Case("slow link", 8, {"step": 220, "link": 80}),
    Case("slow link, accumulation", 2, {"step": 50, "link": 40}, flags={"grad_accum": 2}),
    Case("slow rank", 2, {"step": 100, "slow": 50, "slow_rank": 1}),
    Case("slow rank", 8, {"step": 220, "slow": 80, "slow_rank": 5}),
    Case("slow backward", 4, {"step": 120, "slow": 60, "slow_rank": 2, "slow_in": "backward"}),
    Case("slow rank, FSDP", 2, {"step": 150, "slow": 70}, flags={"strategy": "fsdp"}),
    Case("unequal lengths", 4, {"step": 60, "lengths": 100}, flags={"steps": 30}),
    Case("contention", 4, {"step": 120, "crowd": 50}),
    Case("small batch", 4, {"step": 80, "per_sample": 5}, fixed_global_batch=True),
    Case("disk and link", 4, {"step": 120, "disk": 55, "link": 30}, workers=1),
    Case("disk and rank", 4, {"step": 120, "disk": 58, "slow": 35, "slow_rank": 3}, workers=1),
    Case("link and rank", 3, {"step": 120, "link": 60, "slow": 25, "slow_rank": 1}),
    Case("contention and link, starved", 2, {"step": 80, "read": 40, "crowd": 45, "link": 20}),
    Case(
        "small batch and link",
        2,
        {"step": 40, "per_sample": 4, "link": 50},
        fixed_global_batch=True,
    ),
    Case(
        "everything",
        4,
        {"step": 120, "disk": 65, "link": 25, "slow": 20, "slow_rank": 1, "crowd": 15},
        workers=1,
    ),
]


def measure(case: Case, agent: scalebench.Agent, folder: Path) -> Report:
    (folder / "disk").touch()
    batch = {"global_batch_size": GLOBAL_BATCH} if case.fixed_global_batch else {"batch_size": 1}
    return scalebench.run(
        PLANTED,
        gpus=[1, case.ranks],
        device="cpu",
        options=case.planted,
        workers=case.workers,
        data=folder / "disk",
        warmup=4,
        out=folder / "run",
        agent=agent,
        **batch,
        **{"steps": 10, **case.flags},
    )


def expected(case: Case) -> dict[str, float]:
    """Accumulation repeats the work of a batch, and not the exchange."""
    passes = int(str(case.flags.get("grad_accum", 1)))
    planted = {**case.planted, "step": passes * float(case.planted.get("step", 0))}
    return Case(case.name, case.ranks, planted, case.workers, case.fixed_global_batch).truth()


def main() -> None:
    targets = Targets()
    word = sys.argv[1] if len(sys.argv) > 1 else ""
    errors, right, faulty, accused, controls = [], 0, 0, 0, 0
    print(f"{'measured (planted) points':40}", *(f"{cause[:12]:>12}" for cause in CAUSES))
    with scalebench.Agent() as agent:
        for case in (case for case in CASES if word in case.name):
            with scratch() as folder:
                report = measure(case, agent, folder)
            lost, truth = report.points[-1].lost, expected(case)
            assert lost, report.points[-1].failure
            errors.append(100 * max(abs(lost[cause] - truth[cause]) for cause in CAUSES))
            found = sorted({finding.id for finding in report.findings})
            if max(truth.values()) > 0:
                faulty += 1
                right += max(CAUSES, key=lost.__getitem__) == max(CAUSES, key=truth.__getitem__)
            else:
                controls += 1
                accused += bool(found)
            shares = (f"{100 * lost[c]:.1f} ({100 * truth[c]:.1f})".rjust(12) for c in CAUSES)
            print(f"{case.name + f', {case.ranks} ranks':40}", *shares, *found, flush=True)
    median, worst = statistics.median(errors), max(errors)
    targets.check("largest cause right", f"{right} of {faulty}", right >= 0.95 * faulty)
    targets.check("a case's worst share, at the median", f"{median:.1f} points off", median <= 3)
    targets.check("worst share of all", f"{worst:.1f} points off", worst <= 5)
    targets.check("healthy controls accused", f"{accused} of {controls}", not accused)
    targets.exit()


if __name__ == "__main__":
    main()
