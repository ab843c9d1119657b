"""Is the split of lost linearity right? Plants faults of known size and compares."""

import statistics

from harness import Targets
from planted_cases import HEADER, Case, OwnCase, arguments, reports, row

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
    OwnCase("gathered metrics", 2, {"step": 150, "gather": 60}, finding="own-collectives"),
    OwnCase(
        "gathered metrics, script",
        2,
        {"step": 150, "gather": 60},
        finding="own-collectives",
        is_script=True,
    ),
    OwnCase("garbage", 2, {"step": 100, "garbage": 300}, finding="gc-pauses"),
    OwnCase(
        "garbage, script", 3, {"step": 100, "garbage": 200}, finding="gc-pauses", is_script=True
    ),
    OwnCase("new shapes", 2, {"step": 100, "compile": 500}, finding="recompiling"),
    *(
        OwnCase(
            f"validation, {who}",
            2,
            {"step": 100, "validate": 600, "validate_on": who},
            finding=finding,
            is_script=True,
        )
        for who, finding in (("rank0", "evaluation"), ("all", "evaluation"), ("shares", None))
    ),
    OwnCase("hoarding workers", 2, {"step": 150, "leak_mb": 4}, workers=1, finding="memory-growth"),
    OwnCase(
        "hoarding ranks, script",
        2,
        {"step": 150, "leak_mb": 4},
        finding="memory-growth",
        is_script=True,
    ),
    OwnCase(
        "healthy habits",
        2,
        {"step": 150, "gather": 4, "gather_every": 8, "garbage": 3, "compile": 200, "shapes": 2}
        | {"leak_mb": 4, "leak_batches": 16},
        workers=1,
    ),
]


def main() -> None:
    given, targets = arguments(__doc__), Targets()
    errors, right, faulty, wrong, accused, controls = [], 0, 0, 0, 0, 0
    cost_errors = []
    print(HEADER)
    for case, report in reports(CASES, given):
        point, truth = report.points[-1], case.truth()
        errors.append(100 * max(abs(s - truth.get(cause, 0)) for cause, s in point.lost.items()))
        found = sorted({finding.id for finding in report.findings})
        if isinstance(case, OwnCase) and case.finding:
            cost_errors.append(case.cost_error(report))
        elif max(truth.values()) > 0.01:
            faulty += 1
            largest = max(point.resolved, key=point.resolved.get, default=None)
            right += largest == max(truth, key=truth.get)
        else:
            controls += 1
            accused += bool(found)
        named = case.wrongly_named(report)
        wrong += bool(named)
        print(row(case, point), *found, *(f"WRONG: {each}" for each in named), flush=True)
    median, worst = statistics.median(errors), max(errors)
    targets.check("largest cause right", f"{right} of {faulty}", right == faulty)
    targets.check("a case's worst share, at the median", f"{median:.1f} points off", median <= 1)
    targets.check("worst share of all", f"{worst:.1f} points off", worst <= 3)
    targets.check("a wrong cause or rank named", f"{wrong} of {len(errors)}", not wrong)
    targets.check("healthy controls accused", f"{accused} of {controls}", not accused)
    named = [100 * error for error in cost_errors if error is not None]
    figure = f"{len(named)} of {len(cost_errors)}"
    targets.check("a job's own cost named first", figure, len(named) == len(cost_errors))
    worst = max(named, default=0)
    targets.check("worst cost of such a finding", f"{worst:.1f} points off", worst <= 3)
    targets.exit()


if __name__ == "__main__":
    main()
