import json
import os
import shutil
import subprocess
import sys

from tests.support import ROOT, SHORT


def test_a_wheel_runs_in_a_folder_with_modules_of_its_own(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site-packages", tmp_path / "work"
    for name in ("scalebench", "models"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "-t", site, source], check=True
    )
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "scalebench"}

    (work / "models").mkdir(parents=True)
    for name in ("models/__init__.py", "torch.py", "random.py"):
        (work / name).write_text("raise SystemExit('a file in the working folder was imported')")
    done = subprocess.run(
        [site / "bin" / "scalebench", "run", "tiny", "--gpus", "2", *SHORT, "--json"],
        cwd=work,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        check=False,
    )
    assert json.loads(done.stdout)["status"] == "ok", done.stderr
    assert list(work.glob("runs/*/report.html")), done.stderr
