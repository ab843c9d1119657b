"""Trains models/digits.py to a target on 1 and 8 ranks: with a fixed rate, scaled, and faulty.

python benchmarks/to_target.py [fixed] [linear] [fault]
"""

import sys
from typing import Any

from harness import HERE, Targets, scratch

import scalebench

CASES: dict[str, dict[str, Any]] = {
    "fixed": {"batch_size": 16},
    "linear": {"batch_size": 16, "lr_scaling": "linear"},
    # With one global batch at both sizes, nothing but the fault can make them differ.
    "fault": {"global_batch_size": 64, "max_epochs": 45, "options": {"fault": "same-data"}},
}


def judge(name: str, report: Any, targets: Targets) -> None:
    one, eight = (point.to_target for point in report.points)
    found = {finding.id for finding in report.findings} & {"accuracy-drop", "duplicate-samples"}
    if name == "fault":
        figure = f"best {eight.best:.3f} against {one.best:.3f}; findings {sorted(found)}"
        targets.check("the same data on every rank is caught", figure, len(found) == 2)
        return
    if not (one.reached and eight.reached):
        targets.check(name, "the target was not reached", met=False)
        return
    more = eight.samples / one.samples
    figure = f"{eight.samples:,.0f} samples against {one.samples:,.0f}, {more:.1f} times as many"
    if name == "fixed":
        targets.check("a fixed rate needs over 3 times the samples", figure, more > 3 and not found)
    else:
        targets.check("linear scaling needs under twice", figure, more < 2 and not found)


def main() -> None:
    targets = Targets()
    with scratch() as folder, scalebench.Agent() as agent:
        for name in sys.argv[1:] or CASES:
            report = scalebench.run(
                HERE.parent / "models" / "digits.py",
                gpus="1,8",
                device="cpu",
                target_accuracy=0.95,
                explain=False,
                out=folder / name,
                agent=agent,
                **CASES[name],
            )
            judge(name, report, targets)
    targets.exit()


if __name__ == "__main__":
    main()
