"""Is noise ever shown as a cause? One-launch sweeps, under bursts of other load on their cores."""

import argparse
import multiprocessing
import os
import random
import sys
import time

from harness import Targets
from planted_cases import HEADER, Case, arguments, reports, row

_GIVEN = {"steps": 12}
# A sleeping rank hardly feels other load, so those that have a core each also compute.
KINDS = [
    Case("healthy", 2, {"step": 40, "spin": 30}, flags=_GIVEN),
    Case("healthy, with a worker", 3, {"step": 80, "read": 30}, workers=1, flags=_GIVEN),
    Case("slow link", 2, {"step": 40, "spin": 20, "link": 40}, flags=_GIVEN),
    Case("slow rank", 2, {"step": 40, "spin": 20, "slow": 40, "slow_rank": 1}, flags=_GIVEN),
    Case("slow rank", 4, {"step": 70, "slow": 35, "slow_rank": 2}, flags=_GIVEN),
    Case("shared disk", 3, {"step": 70, "disk": 40}, workers=1, flags=_GIVEN),
    Case("contention", 2, {"step": 40, "spin": 20, "crowd": 35}, flags=_GIVEN),
    Case("link and rank", 3, {"step": 60, "link": 30, "slow": 25, "slow_rank": 0}, flags=_GIVEN),
]
CASES = KINDS * 5


def burn(seed: int, parent: int) -> None:
    """Computes for 0.3 to 3 s and rests for 0.5 to 5 s, in turn."""
    draw = random.Random(seed).uniform
    while os.getppid() == parent:
        time.sleep(draw(0.5, 5))
        until_s = time.monotonic() + draw(0.3, 3)
        while time.monotonic() < until_s:
            pass


def score(given: argparse.Namespace) -> None:
    targets = Targets()
    sweeps, wrong, held, held_zero, resolved = 0, 0, [], [], []
    print(HEADER)
    for case, report in reports(CASES, given):
        point, named, missed = report.points[-1], case.wrongly_named(report), []
        for cause, share in case.truth().items():
            # With a growing batch, small_batch cannot apply and has no interval.
            if cause != "small_batch":
                low, high = point.lost_intervals[cause]
                (held if share else held_zero).append(low <= share <= high)
                if not low <= share <= high:
                    missed.append(f"{cause} {100 * low:.1f} to {100 * high:.1f}")
            if share:
                resolved.append(cause in point.resolved)
        sweeps, wrong = sweeps + 1, wrong + bool(named)
        print(row(case, point), *missed, *(f"WRONG: {each}" for each in named), flush=True)
    targets.check("a wrong cause or rank named", f"{wrong} of {sweeps}", not wrong)
    for name, holds in (
        ("the planted share", held),
        ("zero, where nothing was planted", held_zero),
    ):
        figure = f"{sum(holds)} of {len(holds)}"
        targets.check(f"intervals that hold {name}", figure, sum(holds) >= 0.9 * len(holds))
    # Silence would meet every target above.
    print(f"        planted causes that were resolved: {sum(resolved)} of {len(resolved)}")
    targets.exit()


def main() -> None:
    given = arguments(__doc__)
    # The sweeps get a process of their own, since its children would count as the job's.
    sweeps = multiprocessing.Process(target=score, args=(given,))
    burners = 0 if given.score else len(os.sched_getaffinity(0)) * 3 // 2
    for seed in range(burners):
        multiprocessing.Process(target=burn, args=(seed, os.getpid()), daemon=True).start()
    sweeps.start()
    sweeps.join()
    sys.exit(sweeps.exitcode)


if __name__ == "__main__":
    main()
