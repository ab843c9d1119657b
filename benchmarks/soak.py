"""200 healthy launches at 1 to 8 ranks: none may fail, and nothing may be left behind."""

import json
import os
import subprocess
import uuid
from pathlib import Path

from harness import PLANTED, SCALEBENCH, Targets, leftovers, scratch

SWEEPS, REPEATS, SIZES = 5, 5, 8


def main() -> None:
    targets = Targets()
    marker, shared_before = uuid.uuid4().hex, set(Path("/dev/shm").iterdir())
    finished, left = 0, []
    for sweep in range(SWEEPS):
        with scratch() as out:
            done = subprocess.run(
                [
                    *SCALEBENCH,
                    "run",
                    str(PLANTED),
                    "--device=cpu",
                    "--gpus=1,2,3,4,5,6,7,8",
                    f"--repeats={REPEATS}",
                    "--steps=4",
                    "--warmup=3",
                    f"--workers={sweep % 3}",
                    "--json",
                    f"--out={out}",
                ],
                env={**os.environ, "SOAK_MARKER": marker},
                capture_output=True,
                text=True,
                check=False,
            )
            for point in json.loads(done.stdout)["points"]:
                finished += point["launches"]
                if point["failure"]:
                    print(point["devices"], point["failure"])
        left += leftovers(marker)
    launches = SWEEPS * REPEATS * SIZES
    shared = set(Path("/dev/shm").iterdir()) - shared_before
    targets.check(
        "healthy launches that succeeded", f"{finished} of {launches}", finished == launches
    )
    targets.check("processes left", str(left or 0), not left)
    targets.check("files left in /dev/shm", str(shared or 0), not shared)
    targets.exit()


if __name__ == "__main__":
    main()
