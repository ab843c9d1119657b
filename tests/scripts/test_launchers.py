"""Scripts that are given with their launcher, their variables or a command around them."""

import json
import os
import subprocess
import sys
import sysconfig
import uuid
import venv
from pathlib import Path

import pytest

from scalebench.launch.hooked import with_site_hook
from tests.support import ROOT, SHORT, marked_processes

PLAIN = ROOT / "tests" / "fixtures" / "scripts" / "plain.py"
TORCHRUN = Path(sys.executable).with_name("torchrun")
# It says how it was started, and then trains.
TELLING = f"""
import json, os, runpy, sys, psutil, torch
# Only in a shell script, as Landlock hides the agent's sockets from its ranks.
listening = os.getenv("SEED") == "7" and psutil.Process().parent().net_connections()
seen = dict(argv=sys.argv[1:], python=sys.executable, threads=torch.get_num_threads())
seen["has_key"] = os.environ.get("HUB_API_KEY") == "made-up" + "-1234"
names = ("SEED", "LOCAL_SIZE", "ACCELERATE_MIXED_PRECISION", "ACCELERATE_DYNAMO_MODE")
print("SEEN", json.dumps(seen | dict(listening=listening) | {{n: os.getenv(n) for n in names}}))
del sys.argv[1:]
runpy.run_path({str(PLAIN)!r}, run_name="__main__")
"""


@pytest.fixture
def run(agent, cli, tmp_path, monkeypatch):
    """Afterwards no process may be left."""
    monkeypatch.setenv("TEST_MARKER", mark := uuid.uuid4().hex)
    monkeypatch.setenv("PATH", f"{TORCHRUN.parent}:{os.environ['PATH']}")
    (tmp_path / "telling.py").write_text(TELLING)
    yield lambda gpus, *line: cli("run", "--gpus", gpus, *SHORT, "--json", "--out=r", "--", *line)
    assert not [p for p in marked_processes(mark) if "agent_main" not in " ".join(p.cmdline())]


def seen_by(rank, devices):
    log = Path(f"r/trials/n{devices}-r0-a0/rank-{rank}.log").read_text()
    return json.loads(log.partition("SEEN")[2].splitlines()[0])


def test_a_line_runs_at_each_size_with_its_variables_and_says_what_was_replaced(run):
    variables = ["OMP_NUM_THREADS=3", "HUB_API_KEY=made-up-1234", "SEED={gpus}"]
    done = run("1,2", *variables, "deepspeed", "--num_gpus", 8, "telling.py", "x")
    assert [point["global_batch"] for point in done.json["points"]] == [4, 8], done.said
    seen = seen_by(1, 2)
    assert seen["argv"] == ["--local_rank=1", "x"] and seen["has_key"]
    assert (seen["SEED"], seen["LOCAL_SIZE"], seen["threads"]) == ("2", "2", 3)
    assert any("in place of deepspeed and its --num_gpus" in note for note in done.json["notes"])
    stored = [path.read_bytes() for path in Path("r").rglob("*") if path.is_file()]
    assert not [text for text in (*stored, done.said.encode()) if b"made-up-1234" in text]


def test_accelerates_flags_and_config_file_keep_their_meaning(run):
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nnum_processes: 8\n"
    Path("a.yaml").write_text(f"{config}mixed_precision: bf16\n")
    flags = ["--config_file", "a.yaml", "--dynamo_mode", "max-autotune"]
    done = run(1, "accelerate", "launch", *flags, "telling.py")
    assert done.code == 0, done.said
    seen = seen_by(0, 1)
    assert seen["ACCELERATE_MIXED_PRECISION"] == "bf16"
    assert seen["ACCELERATE_DYNAMO_MODE"] == "max-autotune"


def test_a_shell_script_with_its_own_count_and_environment_goes_no_further(run, tmp_path):
    # An environment with our packages, but for scalebench and msgspec.
    venv.create("env", symlinks=True)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in ("scalebench", "msgspec")):
            (packages / entry.name).symlink_to(entry)
    Path("prepare.py").write_text("print('prepared')")
    Path("train.sh").write_text(
        "source env/bin/activate\n"
        "export OMP_NUM_THREADS=3 SEED=7\n"
        "python prepare.py\n"
        "python -m torch.distributed.run --nproc_per_node=8 -m telling $1\n"
        "touch uploaded\n"
    )
    done = run(2, "bash", "train.sh", "{gpus}")
    assert (done.code, done.json["points"][0]["global_batch"]) == (0, 8), done.said
    seen = seen_by(1, 2)
    assert (seen["argv"], seen["SEED"], seen["threads"]) == (["2"], "7", 3)
    assert seen["python"] == str(tmp_path / "env/bin/python") and seen["listening"] == []
    assert "The ranks ran with OMP_NUM_THREADS=3, as the command sets." in done.json["notes"]
    assert not list(tmp_path.rglob("uploaded"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "echo no such queue; exit 3",
            "with 3 before any training was measured. It printed: no",
        ),
        (f"PYTHONPATH=. {sys.executable} torchrun", "replaces PYTHONPATH"),
        (f"{TORCHRUN} --numa-binding=node telling.py", "cannot keep torchrun's --numa-binding"),
        ("bare/bin/python torchrun telling.py", "bare/bin/python, has no torch"),
    ],
)
def test_a_command_that_gives_no_ranks_is_a_mistake_with_its_cause(run, line, said):
    venv.create("bare", symlinks=True)
    Path("torchrun").write_text("import time; time.sleep(600)")
    done = run(1, "sh", "-c", line)
    assert done.code == 2 and said in done.said


def test_a_process_that_is_no_job_runs_as_ever_with_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'user'")
    (tmp_path / "briefing.json").write_text('{"launchers": {}, "line": ["sh", "train.sh"]}')
    (tmp_path / "show.py").write_text(
        "import sys, sitecustomize; print(sitecustomize.OWNER, 'scalebench' in sys.modules)"
    )
    worker = with_site_hook({**os.environ, "PYTHONPATH": str(tmp_path)})
    for each in (worker, {**worker, "SCALEBENCH_LAUNCH": str(tmp_path)}):
        shown = subprocess.check_output([sys.executable, tmp_path / "show.py"], env=each)
        assert shown.split() == [b"user", b"False"]


def test_reader_searches_the_loader_that_a_script_trains_on(cli):
    script = [PLAIN, "--read-ms", 5, "--step-ms", 10]
    done = cli("reader", "--gpus", 1, "--device=cpu", "--time-budget", 4, "--json", "--", *script)
    own = done.json["settings"][0]
    # A sample takes 5 ms at the least.
    assert own["workers"] == 0 and 0 < own["fps"] <= 200, done.said
    assert done.json["best_workers"] > 0 and done.json["model_fps"]
