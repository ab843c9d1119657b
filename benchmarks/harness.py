"""What the benchmarks share: a scratch folder, the bare loop, and a verdict on each target."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from scalebench.probes import machine

HERE = Path(__file__).resolve().parent
# For the tests' doubles: made-up runs, and hosts in network namespaces.
sys.path.append(str(HERE.parent))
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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def bare_loop(ranks: int, *flags: object) -> tuple[float, dict[str, float]]:
    """Runs the hand-written loop under torchrun, on loopback."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    wall_s, printed = timed([*torchrun, *address, str(HERE / "bare_loop.py"), *map(str, flags)])
    return wall_s, json.loads(printed.splitlines()[-1])


def leftovers(marker: str, within_s: float = 2.0) -> list[str]:
    """Processes that inherited `marker` in their environment and are still alive."""
    deadline_s = time.monotonic() + within_s
    while True:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                alive = process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE
                if alive and marker in process.environ().values():
                    found.append(" ".join(process.cmdline())[:100])
        if not found or time.monotonic() > deadline_s:
            return found
        time.sleep(0.05)
