"""Bind mounts, files as mount points and folders of other groups, as root and as a plain user."""

import os
import subprocess
import sys
import sysconfig
import tempfile

import pytest

from tests.protection.harness import ROOT

USER = 4321
PRIVATELY = ["unshare", "--mount", "--propagation", "private"]


def python_for(user):
    """Root's own Python may lie where no other user can run it."""
    environ = {**os.environ, "PYTHONPATH": f"{ROOT}:{sysconfig.get_path('platlib')}"}
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        words = ["env", python, "-c", "import tests.protection.harness"]
        if not subprocess.run(words, env=environ, user=user, capture_output=True).returncode:
            return python, environ
    return pytest.skip("no Python that another user can run")


@pytest.mark.parametrize("user", [0, USER])
def test_an_awkward_mount_table(kind, why_not, user):
    if os.geteuid() or why_not["overlay"] or subprocess.run([*PRIVATELY, "true"]).returncode:
        pytest.skip("making mounts needs root")
    python, environ = python_for(user)
    with tempfile.TemporaryDirectory() as top:
        done = subprocess.run(
            [*PRIVATELY, python, "-m", "tests.protection.mount_tables", str(user), top],
            env=environ,
            cwd="/",
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    if kind == "overlay" and not why_not["landlock"]:
        # Where the overlay could not take a write to the job's own folder, Landlock is chosen.
        assert done.stdout.split() == ["overlay", "landlock" if user else "overlay", "landlock"]
