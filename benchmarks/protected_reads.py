"""Does protecting the user's files slow the reading of data?

    python benchmarks/protected_reads.py [FOLDER]

Each round reads the same files from the page cache with no protection and under each kind, in
rotating order. Nothing hides a cost there: with a disk or decoding in the way, it weighs less.
FOLDER chooses the file system.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from harness import Targets
from PIL import Image

from scalebench.errors import UsageError
from scalebench.protection import choice, inside
from scalebench.protection.guard import Guard

ROUNDS = 9
SMALL_FILES, JPEGS, LARGE_BYTES = 10_000, 500, 512 << 20
# For what a loader does. Bare opens are printed too, but no loader does nothing else.
TARGETS = {"one large file": 1.05, "JPEG files, decoded": 1.05}
READER = """
from scalebench.protection import diversion; diversion.install()
import json, os, sys, time
from PIL import Image, JpegImagePlugin

def small():
    for number in range(int(sys.argv[1])):
        with open(f"small/{number % 100}/{number}", "rb") as file:
            file.read()

def large():
    piece = bytearray(1 << 20)
    with open("large", "rb", buffering=0) as file:
        while file.readinto(piece):
            pass

def jpegs():
    for name in os.listdir("jpegs"):
        with Image.open(f"jpegs/{name}") as image:
            image.load()

def timed(read):
    began_s = time.perf_counter()
    read()
    return time.perf_counter() - began_s

found = {"4 kB files, first pass": timed(small), "4 kB files, second pass": timed(small)}
# Under Landlock, every path is looked at twice once one of the user's files is covered.
open("log", "w").close()
found["4 kB files, after an overwrite"] = timed(small)
print(json.dumps({**found, "one large file": timed(large), "JPEG files, decoded": timed(jpegs)}))
"""


def make_data(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(SMALL_FILES):
        path = folder / f"small/{number % 100}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.bytes(4096))
    (folder / "jpegs").mkdir()
    coarse = Image.fromarray(random.integers(0, 256, (94, 125, 3), dtype=np.uint8))
    photo = coarse.resize((500, 375))
    for number in range(JPEGS):
        photo.save(folder / f"jpegs/{number}.jpg", quality=90)
    (folder / "large").write_bytes(random.bytes(1 << 20) * (LARGE_BYTES >> 20))
    (folder / "log").touch()
    os.sync()


def read(data: Path, guard: Guard | None) -> dict[str, float]:
    with ExitStack() as stack:
        environ, enter = dict(os.environ), None
        if guard:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            layer = stack.enter_context(guard.launch("reader", scratch, [])).layer
            environ, enter = environ | layer.environ, lambda: inside.enter(layer.entrance)
        command = [sys.executable, "-c", READER, str(SMALL_FILES)]
        return json.loads(subprocess.check_output(command, cwd=data, env=environ, preexec_fn=enter))


def main() -> None:
    targets = Targets()
    with ExitStack() as stack:
        parent = sys.argv[1] if sys.argv[1:] else None
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))).resolve()
        make_data(data := top / "data")
        guards: dict[str, Guard | None] = {"none": None}
        for kind in ("overlay", "landlock"):
            os.environ[choice.VARIABLE] = kind
            try:
                guards[kind] = stack.enter_context(closing(Guard(top / kind, [str(data)])))
            except UsageError as error:
                print(f"Not measured under {kind}. {error.message}")
        kinds = list(guards)
        rounds = []
        for number in range(ROUNDS):
            first = number % len(kinds)
            rounds.append({k: read(data, guards[k]) for k in kinds[first:] + kinds[:first]})
    for kind in kinds[1:]:
        for name in rounds[0][kind]:
            ratios = [each[kind][name] / each["none"][name] for each in rounds]
            ratio = statistics.median(ratios)
            figure = f"{ratio:.2f} x the time (rounds: {min(ratios):.2f} to {max(ratios):.2f})"
            if name in TARGETS:
                targets.check(f"{kind}, {name}", figure, ratio <= TARGETS[name])
            else:
                more_s = statistics.median(each[kind][name] - each["none"][name] for each in rounds)
                print(
                    f"        {kind}, {name}: {figure}, {more_s / SMALL_FILES * 1e6:+.1f} µs each"
                )
    targets.exit()


if __name__ == "__main__":
    main()
