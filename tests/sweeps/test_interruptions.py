import json
import shutil
import signal
from pathlib import Path

import pytest

import scalebench
from scalebench import UsageError
from tests.support import FAULTY, SHORT, Program, marked_processes, wait_until


@pytest.mark.parametrize(
    ("number", "code", "fault"),
    [(signal.SIGINT, 130, "hang"), (signal.SIGTERM, 143, "hang"), (signal.SIGKILL, -9, "stop")],
)
def test_nothing_survives_and_the_run_resumes(cli, tmp_path, number, code, fault):
    stuck, shared_before = tmp_path / "stuck", set(Path("/dev/shm").iterdir())
    command = ["run", FAULTY, "--gpus", "1,2,3", *SHORT, "-j", 1, "--out", "run", "--json"]
    command += ["--set", f"fault={fault}", "--set", f"unless={stuck}"]
    program = Program(*command, cwd=tmp_path)
    log = tmp_path / "run" / "trials" / "n2-r0-a0" / "rank-1.log"
    assert wait_until(lambda: log.exists() and "about to fail" in log.read_text())
    stuck.touch()
    # scalebench, the agent, its tracker and its forkserver; two ranks with a worker each.
    # An overlay has one more, which holds its namespace.
    others = [p for p in marked_processes(program.marker) if "mounts.py" not in p.cmdline()[-1]]
    assert len(others) == 8
    assert "Another scalebench" in cli(*command, "--resume").said
    program.process.send_signal(number)
    assert program.finish() == code
    assert program.leaves_nothing()
    # What another test has there goes when that test ends, and what this one left would stay.
    new = set(Path("/dev/shm").iterdir()) - shared_before
    assert wait_until(lambda: not any(map(Path.exists, new))), new
    assert "Traceback" not in program.err

    partial = cli("report", "run", "--json").json
    assert number == signal.SIGKILL or json.loads(program.out) == partial
    assert partial["status"] == "partial"
    kinds = [(point["failure"] or {}).get("kind") for point in partial["points"]]
    assert kinds == [None, "interrupted", "interrupted"]
    resumed = cli(*command, "--resume")
    assert (resumed.code, resumed.json["status"]) == (0, "ok")
    assert resumed.json["points"][0] == partial["points"][0]
    trials = sorted(path.name for path in (tmp_path / "run" / "trials").iterdir())
    assert trials == ["n1-r0-a0", "n2-r0-a0", "n2-r0-a1", "n3-r0-a0"]


def test_resume_refuses_other_settings_or_a_changed_file(sweep, tmp_path):
    file = Path(shutil.copy(FAULTY, tmp_path / "mine.py"))
    out = sweep(file, gpus=1).folder
    with pytest.raises(UsageError, match="--steps was 3 and is now 4"):
        sweep(file, gpus=1, steps=4, out=out, resume=True)
    file.write_text(file.read_text() + "\n# edited\n")
    with pytest.raises(UsageError, match="workload file has changed"):
        sweep(file, gpus=1, out=out, resume=True)
    assert scalebench.load(out).status == "ok"


def test_resume_needs_only_the_folder_or_only_the_command(cli, tmp_path):
    mended = tmp_path / "mended"
    command = ["run", FAULTY, "--gpus=2", *SHORT, "--set=fault=raise", f"--set=unless={mended}"]
    folder = cli(*command, "--json").json["folder"]
    assert cli(*command, "--resume", "--json").json["folder"] == folder
    mended.touch()
    assert cli("run", "--resume", "--out", folder, "--stall-timeout", 99).code == 0
    assert cli("run", "--resume", folder).code == 0
    assert len(list(Path(folder, "trials").iterdir())) == 3


def test_a_run_ended_while_torch_loads_opens_and_resumes(cli, tmp_path):
    program = Program("run", "tiny", "--gpus", "1", *SHORT, "--out", "run", cwd=tmp_path)
    assert wait_until((tmp_path / "run" / "run.json").exists)
    program.process.kill()
    program.finish()
    assert program.leaves_nothing()
    assert "partial" in cli("report", "run").out
    assert cli("run", "--resume", "run").code == 0
