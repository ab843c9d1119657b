"""What the benchmarks share: a scratch folder, and a verdict on each target."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scalebench.probes import machine

HERE = Path(__file__).resolve().parent
PLANTED = HERE / "planted.py"
SCALEBENCH = [sys.executable, "-m", "scalebench"]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        yield Path(folder)


def timed(command: list[str]) -> tuple[float, str]:
    """A command's wall time and what it printed. It must succeed."""
    began_s = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.monotonic() - began_s, done.stdout


class Targets:
    def __init__(self) -> None:
        self.missed = 0
        host = machine.describe()
        print(f"{host.cpu}, {host.cores:g} cores, Python {host.python}", flush=True)

    def check(self, name: str, figure: str, met: bool) -> None:
        self.missed += not met
        print(f"{'met   ' if met else 'MISSED'}  {name}: {figure}", flush=True)

    def exit(self) -> None:
        sys.exit(1 if self.missed else 0)
