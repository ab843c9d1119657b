"""What large input costs `import`: memory, time at ten times the usual size, and refusals."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import SCALEBENCH, Targets, scratch

STEPS = 10_000
NOISE_S = 0.1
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


def steps(count: int) -> str:
    return "".join(map(STEP.format, range(1, count + 1)))


def bars(count: int) -> str:
    return "".join(
        f"Epoch 0:  5%|#  | {i}/999999 [{i // 120:02}:{i // 2 % 60:02}<10:00, 2.00it/s]\r"
        for i in range(count)
    )


def table(rows: int) -> str:
    return "gpus,total fps\n" + "".join(f"{n},{700 * n}\n" for n in range(1, rows + 1))


def cells(shape: str, rows: int, columns: int) -> str:
    lines = (",".join(shape.format(i * j % 977) for j in range(columns)) for i in range(rows))
    return "\n".join(lines)


# What makes the input, its usual size, and how it is named to `import`.
GROWING: dict[str, tuple[Callable[[int], str], int, str]] = {
    "step lines": (steps, 20_000, "1={}.log"),
    "progress bars": (bars, 20_000, "1={}.log"),
    "table rows": (table, 40, "{}.csv"),
}
REFUSED: dict[str, tuple[Callable[[], str], str]] = {
    "a CSV with no device counts": (
        lambda: "step,loss,fps\n" + cells("{}.25", 36_000, 3),
        "{}.csv",
    ),
    "a CSV with no header": (lambda: cells("{}.125", 1000, 100), "{}.csv"),
    "a CSV with no number": (lambda: cells("c{}", 1000, 150), "{}.csv"),
    "50,000 rows": (lambda: table(50_000), "{}.csv"),
    "a CSV of 20 MB": (lambda: table(1000) * 2000, "{}.csv"),
    "2,100,000 step lines": (lambda: steps(1000) * 2100, "1={}.log"),
    "a config of 6 MB": (lambda: "gpus: 1\n" * 750_000, "--config={}.yaml"),
    "a config nested 10,000 deep": (lambda: "set: " + "[" * 10_000, "--config={}.yaml"),
}


def seconds_for(text: str, word: str, code: int) -> float:
    with scratch() as folder:
        word = word.format(folder / "input")
        Path(word.rpartition("=")[2]).write_text(text)
        command = ["run", "tiny"] if word.startswith("--config") else ["import"]
        began_s = time.monotonic()
        done = subprocess.run(
            [*SCALEBENCH, *command, word, "--json", "--out", str(folder / "run")],
            capture_output=True,
            check=False,
        )
        if done.returncode != code:
            raise SystemExit(f"{word} ended with {done.returncode}: {done.stdout[:500]!r}")
        return time.monotonic() - began_s


def main() -> None:
    targets = Targets()
    # First, since a child's peak memory starts at its parent's, which the large inputs raise.
    if "--no-memory" not in sys.argv:
        with scratch() as folder:
            (small, _), (large, wall_s) = (peak_bytes(folder, size) for size in (10**7, 10**9))
        figure = f"{large / small:.2f} ({large / 1e6:.0f} MB, in {wall_s:.0f} s)"
        targets.check("peak memory at 1 GB over that at 10 MB", figure, large < 1.2 * small)
    for name, (make, usual, word) in GROWING.items():
        # Starting takes the same time at any size, and would hide how the rest grows.
        start_s, usual_s, large_s = (seconds_for(make(n), word, 0) for n in (4, usual, 10 * usual))
        each_s = [(s - start_s) / n for s, n in ((usual_s, usual), (large_s, 10 * usual))]
        figure = f"{usual_s:.1f} s for {usual:,}, {large_s:.1f} s for ten times as many"
        is_linear = each_s[1] <= 1.5 * each_s[0] + NOISE_S / usual
        targets.check(f"time is linear in {name}", f"{figure}; {start_s:.1f} s is start", is_linear)
    for name, (text, word) in REFUSED.items():
        wall_s = seconds_for(text(), word, 2)
        targets.check(f"{name} is refused within 2 s", f"{wall_s:.1f} s", wall_s <= 2)
    targets.exit()


if __name__ == "__main__":
    main()
