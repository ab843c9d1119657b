"""How often `compare --max-regression 5%` is right. Every launch has its own luck.

python benchmarks/gate.py [--repeats 5]
"""

import argparse
import itertools

from harness import PLANTED, Targets, scratch

import scalebench

PAIRS = 20
STEP_MS = 100
LUCK_PERCENT = 0.5


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, help="launches in a run, if not the default")
    repeats = parser.parse_args().repeats
    targets, numbers = Targets(), itertools.count()
    with scratch() as folder, scalebench.Agent() as agent:

        def run(step_ms: float) -> str:
            return scalebench.run(
                PLANTED,
                gpus=2,
                steps=10,
                warmup=2,
                repeats=repeats,
                explain=False,
                device="cpu",
                options={"step": step_ms, "luck": LUCK_PERCENT},
                out=folder / str(next(numbers)),
                agent=agent,
            ).folder

        same, slower = [], []
        for _ in range(PAIRS):
            baseline = run(STEP_MS)
            for verdicts, step_ms in ((same, STEP_MS), (slower, STEP_MS * 1.1)):
                verdicts.append(
                    scalebench.compare(baseline, run(step_ms), max_regression="5%").verdict
                )
    for name, verdicts, met in (
        ("unchanged pairs", same, "regression" not in same),
        ("pairs with steps 10% longer", slower, slower.count("regression") >= PAIRS - 1),
    ):
        counts = (
            f"{verdicts.count(each)} {each}" for each in ("pass", "inconclusive", "regression")
        )
        targets.check(name, ", ".join(counts), met)
    targets.exit()


if __name__ == "__main__":
    main()
