"""Writes a run of more ranks than this machine could hold, to time the reading of it."""

import random
import shutil
from pathlib import Path

import harness  # noqa: F401 - it makes the tests' doubles importable

from scalebench.records import PHASES
from scalebench.store import layout
from tests.doubles.runs import launch, run_of
from tests.doubles.saved import save


def write_big_run(folder: Path, ranks: int, steps: int) -> None:
    draw = random.Random(0).random
    real = {"real": lambda *_: {**{phase: draw() / 50 for phase in PHASES}, "loss": draw()}}
    save(run_of(launch(1, real, steps=steps), launch(ranks, {}), explain=False), folder)
    one, many = (folder / layout.TRIALS / f"n{devices}-r0-a0" for devices in (1, ranks))
    for rank in range(ranks):
        for file_of in (layout.rank_records, layout.rank_steps):
            shutil.copy(file_of(one, 0), file_of(many, rank))
