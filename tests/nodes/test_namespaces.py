"""Two nodes as two processes in network namespaces, with a slow link, a cut one, and Slurm."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.doubles import network
from tests.support import FAULTY, PLANTED, ROOT, SHORT, Program, wait_until

SLURM = ("slurmctld", "slurmd", "sbatch", "squeue", "scontrol", "munged", "mungekey")


@pytest.fixture(autouse=True)
def namespaces():
    if reason := network.why_not():
        pytest.skip(reason)


def start(hosts, tmp_path, *arguments):
    place = ["--nnodes", 2, "--master-addr", network.ADDRESSES[0], "--out", "run", "--json"]
    for rank in range(2):
        (tmp_path / str(rank)).mkdir()
    return [
        Program(*arguments, *place, "--node-rank", rank, cwd=tmp_path / str(rank), prefix=host)
        for rank, host in enumerate(hosts)
    ]


@pytest.mark.alone
def test_a_slow_link_is_blamed_as_slow(tmp_path):
    planted = [PLANTED, "--set", "step=40", "--set", "gradient_mb=4"]
    with network.two_hosts(mbit=100) as hosts:
        nodes = start(hosts, tmp_path, "run", *planted, "--gpus", "1,2", *SHORT)
        assert [node.finish() for node in nodes] == [0, 0]
    first = json.loads(nodes[0].out)["findings"][0]
    assert first["id"] == "communication-bound" and "The link is slow" in first["message"]
    assert not list((tmp_path / "1").iterdir())


@pytest.mark.parametrize(("how", "said"), [("cut", "cut off"), ("killed", "hung up")])
def test_a_lost_node_is_named_and_every_node_ends(tmp_path, how, said):
    endless = [FAULTY, "--gpus", "2", *SHORT, "--steps", 10_000_000, "--stall-timeout", 5]
    with network.two_hosts() as hosts:
        nodes = start(hosts, tmp_path, "run", *endless)
        steps = tmp_path / "0" / "run" / "trials" / "n2-r0-a0" / "rank-1.steps"
        assert wait_until(lambda: steps.exists() and steps.stat().st_size > 2000)
        network.cut(hosts[1]) if how == "cut" else nodes[1].process.kill()
        assert [node.finish() for node in nodes] == [1, 1 if how == "cut" else -9]
    failure = json.loads(nodes[0].out)["points"][0]["failure"]
    assert failure["node"] == 1 and said in failure["message"]
    assert all(node.leaves_nothing() for node in nodes)


@pytest.mark.skipif(not all(map(shutil.which, SLURM)), reason="Slurm and munge are not installed")
def test_the_sbatch_example_runs_on_real_slurm(tmp_path):
    settings = f"""
        ClusterName=test
        SlurmctldHost={socket.gethostname().partition(".")[0]}({network.ADDRESSES[0]})
        SlurmUser=root
        AuthInfo=socket={tmp_path}/munge
        StateSaveLocation={tmp_path}
        SlurmctldPidFile={tmp_path}/controller.pid
        SlurmdPidFile={tmp_path}/%n.pid
        SlurmdSpoolDir={tmp_path}/%n
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        SelectType=select/cons_tres
        SlurmdParameters=config_overrides
        LaunchParameters=use_interactive_step
        CommunicationParameters=NoAddrCache
        NodeName=n[1-2] NodeHostname=h[1-2] NodeAddr={",".join(network.ADDRESSES)} CPUs=8
        PartitionName=all Nodes=ALL Default=YES State=UP
    """
    (tmp_path / "slurm.conf").write_text(re.sub(r"(?m)^ +", "", settings))
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    example = re.search(r"```sh\n(#!.*?)```", (ROOT / "docs" / "nodes.md").read_text(), re.S)[1]
    # This cluster has two small nodes and no GPUs.
    example = re.sub(r"#SBATCH --(gpus|gres|cpus).*\n", "", example)
    example = example.replace("resnet50 --gpus 1,8,16", f"tiny --gpus 1,2 {' '.join(SHORT)}")
    (tmp_path / "job.sh").write_text(example)
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environ = {**os.environ, "SLURM_CONF": str(tmp_path / "slurm.conf"), "PATH": path}
    subprocess.run(["mungekey", "-k", tmp_path / "key"], check=True)
    files = [f"--{name}-file={tmp_path / name}" for name in ("key", "pid", "seed", "log")]
    with network.two_hosts() as hosts, ExitStack() as stack:

        def serve(*words):
            log = stack.enter_context((tmp_path / "daemons.log").open("a"))
            daemon = stack.enter_context(subprocess.Popen(words, env=environ, stderr=log))
            stack.callback(daemon.kill)

        serve("munged", "-Ff", f"--socket={tmp_path}/munge", *files)
        assert wait_until((tmp_path / "munge").exists)
        serve(*hosts[0], "slurmctld", "-D")
        for host, name in zip(hosts, ("n1", "n2"), strict=True):
            (tmp_path / name).mkdir()
            serve(*host, "slurmd", "-D", "-N", name)

        def slurm(*words):
            return subprocess.check_output(
                [*hosts[0], *words], cwd=tmp_path, env=environ, text=True, timeout=120
            )

        # Not sbatch --wait, which looks after 2, 10 and 42 seconds.
        job = slurm("sbatch", "--parsable", "-o", "job.out", "job.sh").strip()
        assert wait_until(lambda: not slurm("squeue", "--noheader"), limit_s=240)
        ending = slurm("scontrol", "show", "job", job).split()
    printed = (tmp_path / "job.out").read_text()
    assert {"JobState=COMPLETED", "ExitCode=0:0"} <= set(ending) and "2 nodes" in printed, printed
    assert len(list(tmp_path.glob("runs/*/trials/n2-r0-a0/rank-*.jsonl"))) == 2
