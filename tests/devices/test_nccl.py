"""Where NCCL behaves otherwise than gloo, on doubles that behave as its source says."""

import dataclasses
import os
import socket
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from scalebench.analysis.failures import verdict
from scalebench.rank.faults import describe_fault
from scalebench.rank.nccl_log import NcclLog
from scalebench.records import Asked, Ending, RankExit
from scalebench.store.reading import read_run
from scalebench.sweep.requests import make_request
from tests.doubles.runs import launch
from tests.support import ROOT

RUNS_AHEAD = str(ROOT / "tests" / "fixtures" / "scripts" / "runs_ahead.py")
SPLIT_GRAPH = str(ROOT / "tests" / "fixtures" / "scripts" / "split_graph.py")
ITEM = 'File "/home/me/train.py", line 40 in main'
BACKWARD = 'File "/site-packages/torch/autograd/graph.py", line 800 in _engine_run_backward'
RECEIVE = 'File "/site-packages/torch/distributed/distributed_c10d.py", line 2600 in recv'


def issued(is_waiting=None, **by_group):
    return Asked(sum(by_group.values()), by_group, is_waiting)


HANGS = {
    "stuck in backward while the others read a loss": (
        [(ITEM, issued(world=12)), (BACKWARD, issued(world=9)), (ITEM, issued(world=12))],
        1,
    ),
    "hosts that ran ahead by different amounts": (
        [(ITEM, issued(world=12)), (BACKWARD, issued(world=40)), (BACKWARD, issued(world=9))],
        2,
    ),
    "a rank that holds the GIL gives no answer": (
        [(ITEM, issued(world=12)), (BACKWARD, issued(world=40)), (ITEM, None)],
        2,
    ),
    "a rank is late for one group because it waits in another": (
        [(ITEM, issued(a=5)), (ITEM, issued(a=4, b=91)), (BACKWARD, issued(b=90))],
        2,
    ),
    "gloo counts sends, so a pipeline's ends have fewer": (
        [(RECEIVE, issued(world=10)), (ITEM, issued(world=20)), (RECEIVE, issued(world=10))],
        1,
    ),
    "only the recorder tells": (
        [(ITEM, issued(True, world=7)), (BACKWARD, issued(False, world=7))],
        1,
    ),
    "a stuck card or link is no host's fault": (
        [(ITEM, issued(True, world=12)), (BACKWARD, issued(True, world=40))],
        None,
    ),
}


@pytest.mark.parametrize(("ranks", "blamed"), HANGS.values(), ids=HANGS)
def test_the_rank_that_did_not_arrive_is_blamed(ranks, blamed):
    data = launch(len(ranks), {"real": 0.1})
    for own, (_, answer) in zip(data.ranks, ranks, strict=True):
        own.records[:] = [answer] if answer else []
    exits = tuple(RankExit(None, idle_s=61, stack=(frame,)) for frame, _ in ranks)
    ending = Ending(reason="stalled", ranks=exits, wall_s=70, limit_s=60)
    failure = verdict(dataclasses.replace(data, ending=ending), make_request("tiny"))
    assert (failure.kind, failure.rank) == ("hang", blamed)


@pytest.mark.quiet
def test_a_real_hang_behind_hosts_that_run_ahead(sweep, tmp_path):
    failure = sweep([RUNS_AHEAD, "hang"], gpus=3, stall_timeout=2).points[0].failure
    assert (failure.kind, failure.rank) == ("hang", 2)
    if hasattr(torch._C._distributed_c10d, "_dump_fr_trace_json"):
        records = sorted(tmp_path.glob("run0/trials/*/rank-*.jsonl"))
        assert ['"is_waiting":true' in path.read_text() for path in records] == [True, True, False]


def test_a_scripts_own_timeout_does_not_end_a_slow_first_step(sweep):
    assert sweep([RUNS_AHEAD, "slow-start"], gpus=2).status == "ok"


def test_a_rank_that_nccl_aborts_gives_nccls_cause(sweep):
    failure = sweep([RUNS_AHEAD, "abort"], gpus=2).points[0].failure
    assert (failure.kind, failure.rank) == ("signal", 1) and "reset by peer" in failure.message


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000", "exception"),
        ("Cuda failure 2 'out of memory'", "out-of-memory"),
        ("", "exception"),
    ],
)
def test_an_error_keeps_its_last_error(cause, kind):
    text = (
        "NCCL error in: NCCLUtils.cpp:94, unhandled cuda error (run with NCCL_DEBUG=INFO for "
        "details), NCCL version 2.27.3\nncclUnhandledCudaError: Call to CUDA function failed.\n"
        f"Last error:\n{cause}\nException raised from create at NCCLUtils.cpp:94"
    )
    raised = describe_fault(dist.DistBackendError(text), 0.0)
    assert raised.kind == kind
    assert raised.message.endswith(f"Last error: {cause}" if cause else "2.27.3")


def log_as_nccl(printed):
    """As its debug.cc does. Channels are logged under INIT and their transport's subsystem."""
    chosen = os.environ.get("NCCL_DEBUG_SUBSYS", "INIT").upper()
    listed = {"INIT", "P2P", "ALL"} & set(chosen.removeprefix("^").split(","))
    is_shown = not ("ALL" in listed or len(listed) == 2) if chosen[:1] == "^" else bool(listed)
    path = os.environ.get("NCCL_DEBUG_FILE", str(printed)).replace("%p", str(os.getpid()))
    if is_shown and os.environ["NCCL_DEBUG"].upper() == "INFO":
        with open(path.replace("%h", socket.gethostname().partition(".")[0]), "a") as file:
            file.write("h:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n")


@pytest.mark.parametrize("subsystems", [None, "", "COLL", "^INIT,P2P", "^ALL"])
@pytest.mark.parametrize(
    "inherited",
    [{}, {"NCCL_DEBUG": "info"}, {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "theirs.%h.%p"}],
)
def test_transports_are_read_whatever_is_inherited(monkeypatch, tmp_path, inherited, subsystems):
    monkeypatch.chdir(tmp_path)
    chosen = {} if subsystems is None else {"NCCL_DEBUG_SUBSYS": subsystems}
    monkeypatch.setattr(os, "environ", inherited | chosen)
    log = NcclLog(tmp_path / "ours", tmp_path / "printed")
    log_as_nccl(tmp_path / "printed")
    assert log.transports() == ("P2P",)
    assert (tmp_path / "ours").exists() == (not inherited)
    # Logging every collective slows them, so it stays only for one who asked for the log.
    if subsystems == "COLL":
        assert ("COLL" in os.environ["NCCL_DEBUG_SUBSYS"]) == bool(inherited)


@pytest.mark.quiet
def test_a_graph_that_ddp_splits_is_charged_to_communication(sweep):
    lost = sweep(SPLIT_GRAPH, bucket_mb=1, batch_size=4).points[1].lost
    assert lost["communication"] > 0.4 and lost["contention"] < lost["communication"] / 2


@pytest.mark.quiet
def test_a_scripts_graph_is_whole_while_gradients_are_local(sweep):
    run = read_run(Path(sweep([SPLIT_GRAPH], gpus=2, explain=True).folder))
    (data,) = run.trials.values()
    split, whole = (data.window(name)["forward_s"].mean() for name in ("cached", "lockstep"))
    assert whole < split / 2
