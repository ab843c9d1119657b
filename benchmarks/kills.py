"""Ends scalebench at 100 random moments. Each time nothing may survive, and the run must resume."""

import os
import random
import signal
import subprocess
import time
import uuid
from pathlib import Path

from harness import PLANTED, SCALEBENCH, Targets, leftovers, scratch

import scalebench

KILLS = 100
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
FLAGS = ["--device=cpu", "--gpus=1,3", "--repeats=2", "--steps=4", "--warmup=2", "--workers=1"]
# Most of a short sweep is torch's import, where little can go wrong, so few kills go there.
EARLY_SHARE = 0.15


def start(out: Path, marker: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*SCALEBENCH, "run", str(PLANTED), *FLAGS, "--no-explain", "--set=step=20", f"--out={out}"],
        # A killed scalebench cannot remove its temporary folder, so that goes with the run's.
        env={**os.environ, "KILL_MARKER": marker, "TMPDIR": str(out.parent)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def wait_for(path: Path, process: subprocess.Popen[bytes]) -> float:
    while not path.exists() and process.poll() is None:
        time.sleep(0.005)
    return time.monotonic()


def finished_launches(out: Path) -> dict[Path, bytes]:
    endings = out.glob("trials/*/exit-node-0.json")
    return {path: data for path in endings if b'"exited"' in (data := path.read_bytes())}


def main() -> None:
    targets, draw = Targets(), random.Random(0)
    marker, shared_before = uuid.uuid4().hex, set(Path("/dev/shm").iterdir())
    with scratch() as folder:
        process = start(folder / "run", marker)
        opened_s, settled_s = (
            wait_for(folder / "run" / f, process) for f in ("run.json", "setup.json")
        )
        process.wait()
        spans_s = {"run.json": settled_s - opened_s, "setup.json": time.monotonic() - settled_s}

    kills = clean = resumed = 0
    with scalebench.Agent() as agent:
        while kills < KILLS:
            with scratch() as folder:
                out, number = folder / "run", draw.choice(SIGNALS)
                process = start(out, marker)
                after = "run.json" if draw.random() < EARLY_SHARE else "setup.json"
                wait_for(out / after, process)
                time.sleep(draw.uniform(0, spans_s[after]))
                process.send_signal(number)
                left = leftovers(marker)
                if process.wait() == 0:
                    continue
                kills += 1
                clean += not left
                before, kept = scalebench.load(out), finished_launches(out)
                report = scalebench.run(out=out, resume=True, agent=agent)
                now = finished_launches(out)
                good = before.status != "failed" and report.status == "ok"
                good = good and kept.items() <= now.items() and len(now) == 4
                resumed += good
                if left or not good:
                    print(number.name, before.status, report.status, left, flush=True)
    shared = set(Path("/dev/shm").iterdir()) - shared_before
    targets.check("kills with nothing alive 2 s later", f"{clean} of {KILLS}", clean == KILLS)
    targets.check("runs that opened and resumed", f"{resumed} of {KILLS}", resumed == KILLS)
    targets.check("files left in /dev/shm", str(shared or 0), not shared)
    targets.exit()


if __name__ == "__main__":
    main()
