"""Reading the lines that people train with. No rank starts here."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from scalebench.errors import UsageError
from scalebench.launch import environment
from scalebench.launch.messages import Launch
from scalebench.settings import launchers
from scalebench.settings.plan import Plan, Trial
from scalebench.sweep.requests import make_request
from scalebench.sweep.session import header_for

OURS = Path(sys.executable).parent


def read(line):
    return launchers.read_start(launchers.split_variables(shlex.split(line))[1])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{OURS}:/usr/bin:/bin")
    for name in ("t.py", "t.sh"):
        (tmp_path / name).touch()
    return tmp_path


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("line", "on_local_rank_3", "replaced"),
    [
        ("t.py --nnodes 2", "t.py --nnodes 2", ""),
        ("A=1 env B=x=y python3.11 -u t.py C=2", "t.py C=2", ""),
        ("python -um pkg.t -m", "-m pkg.t -m", ""),
        ("torchrun --nproc-per-node 4 --standalone t.py", "t.py", "--nproc-per-node --standalone"),
        ("/e/bin/torchrun --nnode=1 --nproc gpu -m pkg.t a", "-m pkg.t a", "--nnode --nproc"),
        ("python -m torch.distributed.run -r 3 -- t.py", "t.py", "-r"),
        ("python /e/bin/torchrun --run_path t.py", "t.py", ""),
        ("python -m torch.distributed.launch t.py a", "t.py --local-rank=3 a", ""),
        ("python -m torch.distributed.launch -m pkg.t a", "-m pkg.t --local-rank=3 a", ""),
        ("python -m torch.distributed.launch --use_env t.py", "t.py", ""),
        ("deepspeed --num_gpus 4 t.py --ds", "t.py --local_rank=3 --ds", "--num_gpus"),
        ("deepspeed --no_local_rank --module pkg.t", "-m pkg.t", ""),
        ("accelerate launch --multi_gpu --fsdp_version 2 t.py", "t.py", "--multi_gpu"),
        ("accelerate-launch --num-processes=8 -m pkg.t", "-m pkg.t", "--num-processes"),
        ("yolo detect train device=0,1 batch=64", "yolo detect train batch=64", "device="),
    ],
)  # fmt: skip
def test_a_rank_runs_what_its_launcher_would_run(line, on_local_rank_3, replaced):
    start = read(line)
    assert start.script_for(3) == on_local_rank_3.split()
    assert start.replaced == replaced.split()


def test_accelerate_gets_the_flags_that_are_not_replaced():
    line = "accelerate launch --config_file a.yaml --use_fsdp --num_machines 2 --zero_stage=2 t.py"
    assert read(line).kept == ["--config_file=a.yaml", "--use_fsdp", "--zero_stage=2"]


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ("A=1 /usr/bin/env B= A=2 bash t.sh C=3", {"A": "2", "B": ""}),
        ("env -u A B=1 python t.py", {}),
        ("deepspeed --include localhost:4,5 t.py", {"CUDA_VISIBLE_DEVICES": "4,5"}),
        ("accelerate launch --gpu_ids all t.py", {}),
        ("accelerate launch --num_cpu_threads_per_process 6 t.py", {"OMP_NUM_THREADS": "6"}),
    ],
)
def test_the_variables_of_a_line(line, variables):
    assert launchers.variables_of(shlex.split(line)) == variables


def test_nodes_may_differ_in_what_tells_them_apart_and_in_nothing_else():
    def shared(line):
        return launchers.same_on_every_node(line.split())

    first = shared("NODE_RANK=0 A=1 torchrun --node_rank 0 t.py a")
    assert first == shared("NODE_RANK=1 A=1 torchrun --node_rank 1 t.py a")
    assert first != shared("A=2 torchrun t.py a")
    assert first != shared("A=1 torchrun t.py b")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("A=1", "No script follows"),
        ("torchrun --nproc_per_node 2", "gives torchrun no script"),
        ("torchrun --nproc_per_node", "--nproc_per_node has no value"),
        ("torchrun --numa-binding node t.py", "cannot keep torchrun's --numa-binding"),
        ("torchrun --fast t.py", "does not know what torchrun's --fast does"),
        ("torchrun --n 2 t.py", "does not know what torchrun's --n does"),
        ("torchrun absent.py", "absent.py does not exist"),
        ("deepspeed --include a:0@b:0 t.py", "several hosts"),
        ("accelerate launch --tpu t.py", "--tpu"),
        ("accelerate config", "does not train"),
        ("yolo val", "does not train"),
        ("python -I t.py", "python -I"),
        ("python -c pass", "python -c"),
        ("python -m paddle.distributed.launch t.py", "--from-log"),
        ("/absent/python t.py", "/absent/python is not a program"),
        ("absent-trainer fit", "absent-trainer is not a program"),
        ("bash absent.sh", "absent.sh does not exist"),
        ("srun torchrun t.py", "ranks that srun starts"),
    ],
)
def test_a_line_that_cannot_be_followed_is_refused_by_name(folder, line, said):
    with pytest.raises(UsageError) as caught:
        make_request(line.split())
    assert said in f"{caught.value.message} {caught.value.remedy}"


@pytest.mark.parametrize(
    ("line", "is_hooked"),
    [
        ("A=1 python t.py", False),
        ("torchrun t.py", False),
        ("deepspeed t.py", False),
        (f"{sys.executable} t.py", False),
        ("PATH=bare python t.py", False),
        ("PATH={folder}/other python t.py", True),
        ("other/python t.py", True),
        ("other/torchrun t.py", True),
        ("python -O t.py", True),
        ("nice python t.py", True),
    ],
)
def test_ranks_come_from_our_python_only_where_the_line_would_use_it(folder, line, is_hooked):
    program(folder / "other" / "python", "#!/bin/sh\nexit 0")
    program(folder / "other" / "torchrun", f"#!{folder}/other/python")
    # It answers that it has no torch.
    program(folder / "bare" / "python", "#!/bin/sh\nexit 1")
    job = make_request(line.format(folder=folder).split()).job
    assert (job.target, job.is_hooked) == (str(folder / "t.py"), is_hooked)


def test_leading_variables_count_as_the_environment_and_their_secrets_are_not_stored(folder):
    line = ["OMP_NUM_THREADS=3", "HUB_API_KEY=made-up-1234", "NCCL_ALGO={gpus}", "t.py"]
    header = header_for("run", make_request(line))
    assert header.machine.environ == {"OMP_NUM_THREADS": "3"}
    assert "made-up" not in repr(header)


@pytest.mark.parametrize(("theirs", "is_taken"), [("2,3,4,5", True), ("0,1", False), (None, True)])
def test_a_command_may_not_rule_out_the_chosen_devices(folder, monkeypatch, theirs, is_taken):
    name = "CUDA_VISIBLE_DEVICES"
    monkeypatch.setattr(os, "environ", {name: theirs} if theirs else {})
    launch = Launch(
        trial=Trial("train", 2),
        request=make_request(["t.py"]),
        plan=Plan(device="cuda", device_ids=(4, 5)),
        folder="",
        allowance_s=0,
        cwd="",
        environ={},
        scratch="",
    )
    if is_taken:
        environment.restore({name: "4,5"}, launch)
        assert os.environ[name] == "4,5"
    else:
        with pytest.raises(UsageError, match="sets CUDA_VISIBLE_DEVICES=0,1"):
            environment.restore({name: "4,5"}, launch)
