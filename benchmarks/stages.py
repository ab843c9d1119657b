"""Is a planted slow stage named first, with its time within 15%? `stages.py [CASE...]`"""

import sys
from typing import Any

from harness import HERE, Targets, scratch

import scalebench
from scalebench.analysis import stages
from scalebench.store.reading import read_run

READERS = HERE / "staged_readers.py"
PLANTED_MS = 4
TOLERANCE = 0.15
# By case: how it is measured, the reader's shape, its workers, and the stage's name.
CASES = {
    "sleeping": ("reader", "sleeping", 1, "Slow"),
    "computing": ("reader", "computing", 1, "Slow"),
    "native": ("run", "native", 1, "Slow"),
    "native-gil": ("run", "native-gil", 1, "Slow"),
    "function": ("run", "function", 0, "blur"),
    "lambda": ("run", "lambda", 2, "lambda"),
    "inline": ("run", "inline", 2, "Inline.__getitem__"),
    "open": ("run", "open", 2, "opening and reading"),
    "stream": ("run", "stream", 1, "blur"),
    "collate": ("run", "collate", 2, "collating (pad)"),
    "script": ("script", "computing", 1, "Slow"),
    "script-no-workers": ("script", "sleeping", 0, "Slow"),
    "script-spawn": ("script", "native-gil", "1 spawn", "Slow"),
}


def measure(how: str, shape: str, workers: object, **common: Any) -> Any:
    short = {"repeats": 1, "explain": False, "steps": 40}
    if how == "script":
        words = [str(READERS), shape, str(PLANTED_MS), *str(workers).split()]
        return scalebench.run(words, **short, **common)
    common |= {"options": {"shape": shape, "ms": PLANTED_MS}, "workers": workers, "batch_size": 8}
    if how == "reader":
        return scalebench.reader(READERS, time_budget=10, **common)
    return scalebench.run(READERS, **short, **common)


def main() -> None:
    targets = Targets()
    with scratch() as folder, scalebench.Agent(("torchvision",)) as agent:
        for case in sys.argv[1:] or CASES:
            how, shape, workers, name = CASES[case]
            measure(how, shape, workers, gpus=1, device="cpu", out=folder / case, agent=agent)
            found = stages.stages_of(stages.sampled(read_run(folder / case).trials.values()))
            error = found[0].seconds_per_sample * 1000 / PLANTED_MS - 1
            figure = ", ".join(f"{s.name} {1000 * s.seconds_per_sample:.2f} ms" for s in found[:3])
            is_met = found[0].name.startswith(name) and abs(error) <= TOLERANCE
            targets.check(case, f"{error:+.1%}; {figure}", is_met)
    targets.exit()


if __name__ == "__main__":
    main()
