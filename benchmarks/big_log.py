"""The memory that importing a log of 1 GB takes, against that for 10 MB with the same steps."""

import os
import subprocess
import time
from pathlib import Path

from harness import SCALEBENCH, Targets, scratch

STEPS = 10_000
STEP = "[TRAIN] epoch: 1, iter: {}/99999, batch_cost: 0.5000, reader_cost: 0.01, ips: 64.0000\n"
OTHER = "2024-05-01 12:00:00 [DEBUG] a line that says nothing of the speed, as most of them do\n"


def peak_bytes(folder: Path, size_bytes: int) -> tuple[int, float]:
    log = folder / "train.log"
    with log.open("w") as file:
        for step in range(1, STEPS + 1):
            file.write(OTHER * (size_bytes // STEPS // len(OTHER)) + STEP.format(step))
    began_s = time.monotonic()
    words = ["import", f"1={log}", "--out", str(folder / str(size_bytes))]
    process = subprocess.Popen([*SCALEBENCH, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The import failed.")
    return usage.ru_maxrss * 1024, time.monotonic() - began_s


def main() -> None:
    targets = Targets()
    with scratch() as folder:
        (small, _), (large, wall_s) = (peak_bytes(folder, size) for size in (10**7, 10**9))
    figure = f"{large / small:.2f} ({large / 1e6:.0f} MB, in {wall_s:.0f} s)"
    targets.check("peak memory at 1 GB over that at 10 MB", figure, large < 1.2 * small)
    targets.exit()


if __name__ == "__main__":
    main()
