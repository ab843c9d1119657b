import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
PLANTED = ROOT / "benchmarks" / "planted.py"
FAULTY = ROOT / "tests" / "fixtures" / "faulty.py"
SHAPES = ROOT / "tests" / "fixtures" / "shapes.py"
SHORT = ["--device", "cpu", "--steps", "3", "--warmup", "2", "--repeats", "1"]


def wait_until(condition, limit_s=120):
    """The limit only keeps a broken test from hanging."""
    deadline_s = time.monotonic() + limit_s
    while not (value := condition()) and time.monotonic() < deadline_s:
        time.sleep(0.05)
    return value


def marked_processes(marker):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            alive = process.status() != psutil.STATUS_ZOMBIE
            if alive and process.environ().get("TEST_MARKER") == marker:
                found.append(process)
    return found


class Program:
    """scalebench as a process of its own. Whatever it starts inherits a marker."""

    def __init__(self, *arguments, cwd, env=(), prefix=()):
        self.marker = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "scalebench", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "TEST_MARKER": self.marker, **dict(env)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self):
        try:
            self.out, self.err = self.process.communicate(timeout=300)
        finally:
            self.process.kill()
        self.said = " ".join((self.out + self.err).split())
        return self.process.returncode

    def leaves_nothing(self):
        return wait_until(lambda: not marked_processes(self.marker), limit_s=20)


def finding(report, id, devices=None):
    found = [f for f in report.findings if f.id == id and devices in (None, f.devices)]
    return found[0] if found else None


def written(run, name):
    """A file that a protected job wrote, from the last launch that wrote one of that name."""
    return sorted(Path(run, "written").rglob(name))[-1]
