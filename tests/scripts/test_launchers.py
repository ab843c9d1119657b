"""Scripts whose ranks torchrun starts."""

import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from scalebench.launch.hooked import with_site_hook
from tests.support import ROOT, SHORT, marked_processes

PLAIN = ROOT / "tests" / "fixtures" / "scripts" / "plain.py"
TORCHRUN = Path(sys.executable).with_name("torchrun")


@pytest.fixture
def on_loopback(monkeypatch):
    """torchrun's flags. Afterwards no process may be left."""
    monkeypatch.setenv("TEST_MARKER", mark := uuid.uuid4().hex)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    yield ["--master_addr=127.0.0.1", f"--master_port={port}"]
    assert not [p for p in marked_processes(mark) if "agent_main" not in " ".join(p.cmdline())]


def kinds_of_records(path):
    return [json.loads(line)["type"] for line in path.read_text().splitlines()]


def test_torchruns_ranks_give_the_records_of_our_own(agent, cli, tmp_path, on_loopback):
    script = [PLAIN, "--batch", "{batch}", "--clock", "."]
    (tmp_path / "2-1").write_text("precious")
    run = ["run", "--gpus", 2, "-b", 6, *SHORT, "--json", "--out"]
    done = cli(*run, "theirs", "--", TORCHRUN, *on_loopback, "--nproc_per_node={gpus}", *script)
    assert (done.code, done.json["points"][0]["global_batch"]) == (0, 12), done.said
    assert (tmp_path / "2-1").read_text() == "precious"
    assert cli(*run, "ours", "--", *script).code == 0
    for rank in (0, 1):
        name = f"trials/n2-r0-a0/rank-{rank}.jsonl"
        assert kinds_of_records(tmp_path / "theirs" / name) == kinds_of_records(
            tmp_path / "ours" / name
        )


def test_a_shell_script_is_measured_and_goes_no_further(agent, cli, tmp_path, on_loopback):
    (tmp_path / "status").write_text("precious")
    (tmp_path / "train.sh").write_text(
        "echo started > status\n"
        f"cd {PLAIN.parent}\n"
        f"{TORCHRUN} {' '.join(on_loopback)} --nproc_per_node=$1 -m plain --workers 1\n"
        f"touch {tmp_path}/uploaded\n"
    )
    done = cli("run", "--gpus", 1, *SHORT, "--json", "--", "bash", "train.sh", "{gpus}")
    assert (done.code, done.json["points"][0]["steps"]) == (0, 3), done.said
    assert not list(tmp_path.rglob("uploaded"))
    assert (tmp_path / "status").read_text() == "precious"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo no such queue; exit 3", "exited with 3 before its ranks were measured. It printed"),
        ("WORLD_SIZE=8 $RANK_0 train.py", "a world size of 8, not 1"),
        ("PYTHONPATH=. $RANK_0 train.py", "replaces PYTHONPATH"),
    ],
)
def test_a_command_that_gives_no_ranks_says_why(agent, cli, tmp_path, on_loopback, line, said):
    (tmp_path / "train.py").write_text("import time; time.sleep(600)")
    line = line.replace("$RANK_0", f"RANK=0 LOCAL_RANK=0 {sys.executable}")
    done = cli("run", "--gpus", 1, *SHORT, "--json", "--", "sh", "-c", line, "{gpus}")
    assert done.code == 1 and said in done.json["points"][0]["failure"]["message"]


def test_a_missing_shell_script_is_a_mistake(cli):
    done = cli("run", "--", "bash", "missing.sh", "{gpus}")
    assert done.code == 2 and "missing.sh does not exist" in done.said


def test_a_process_that_is_no_rank_runs_as_ever_with_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'user'")
    (tmp_path / "show.py").write_text(
        "import sys, sitecustomize; print(sitecustomize.OWNER, 'scalebench' in sys.modules)"
    )
    environ = with_site_hook({**os.environ, "PYTHONPATH": str(tmp_path)})
    worker = {**environ, "RANK": "0", "LOCAL_RANK": "0"}
    environ["SCALEBENCH_LAUNCH"] = "absent"
    for each in (environ, worker):
        shown = subprocess.check_output([sys.executable, tmp_path / "show.py"], env=each)
        assert shown.split() == [b"user", b"False"]
