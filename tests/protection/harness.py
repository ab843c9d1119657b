"""Plain Python jobs under a real protection, with no torch and no supervisor."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import msgspec

from scalebench.protection import inside, places
from scalebench.protection.guard import Guard

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """
from scalebench.protection import diversion; diversion.install()
import errno, os, shutil, subprocess, sys, time
from pathlib import Path

def first_step():
    from scalebench.protection import inside
    inside.first_step_ended()
"""


def state(folder):
    """All that a user could tell about a tree."""

    def describe(path):
        found = path.lstat()
        about = (found.st_mode, found.st_uid, found.st_gid, found.st_mtime_ns, found.st_nlink)
        if path.is_symlink():
            return (*about, os.readlink(path))
        return (*about, path.read_bytes() if path.is_file() else None)

    return {str(path.relative_to(folder)): describe(path) for path in (folder, *folder.rglob("*"))}


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"precious {name}")
    return folder


class Sweep:
    def __init__(self, work, run, words=()):
        self.work, self.written = work, run / "written"
        self.guard = Guard(self.written, places.named(work, words))
        self._scratch = tempfile.TemporaryDirectory(prefix="scalebench-")
        self._count = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.guard.close()
        self._scratch.cleanup()

    def launch(self, *jobs, may_fail=False, **changes):
        """Runs the jobs at once, as ranks, and returns what they print."""
        self._count += 1
        scratch = Path(tempfile.mkdtemp(dir=self._scratch.name))
        with self.guard.launch(f"launch{self._count}", scratch, []) as protected:
            entrance = msgspec.structs.replace(protected.layer.entrance, **changes)
            path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", str(ROOT))])
            processes = [
                subprocess.Popen(
                    [sys.executable, "-c", PRELUDE + textwrap.dedent(job)],
                    cwd=self.work,
                    env={**os.environ, **protected.layer.environ, "PYTHONPATH": path},
                    preexec_fn=lambda: inside.enter(entrance),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
                for job in jobs
            ]
            output = "".join(process.communicate(timeout=120)[0] for process in processes)
            if any(process.returncode for process in processes):
                protected.failure = output
        assert may_fail or not protected.failure, output
        return output.strip()

    def kept(self, name):
        """The latest launch's file, by the path that the job gave it."""
        return self.written / f"launch{self._count}" / (self.work / name).relative_to("/")
