"""Two nodes as two threads, each with an agent of its own."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import scalebench
from scalebench import ScalebenchError, UsageError
from scalebench.launch.nodes.place import Place, find_place, first_host, is_spare_task
from scalebench.progress import Tick
from scalebench.protection import choice
from tests.support import FAULTY, PLANTED, ROOT, finding, wait_until

SHORT = {"gpus": "1,4", "steps": 3, "warmup": 2, "repeats": 1, "explain": False}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def second_agent():
    with scalebench.Agent() as agent:
        yield agent


@pytest.fixture
def on_two(agent, second_agent, tmp_path):
    """Each node's result or error. `there` changes node 1's settings."""
    port = free_port()

    def run(command, *target, there=(), **settings):
        def node(rank, agent, **own):
            place = {"nnodes": 2, "node_rank": rank, "master_port": port, "device": "cpu"}
            try:
                return command(*target, out=tmp_path / f"node{rank}", agent=agent, **place | own)
            except ScalebenchError as error:
                return error

        with ThreadPoolExecutor(1) as pool:
            second = pool.submit(node, 1, second_agent, **settings | dict(there))
            return node(0, agent, **settings), second.result()

    run.port = port
    return run


@pytest.mark.quiet
def test_node_0_ends_with_the_whole_run_and_names_a_slow_node(on_two, tmp_path):
    settings = SHORT | {"explain": True, "gpus": "1,2,4"}
    options = {"step": 40, "slow": 120, "slow_rank": 2, "slow_ranks": 2}
    first, second = on_two(scalebench.run, PLANTED, options=options, **settings)
    assert first.status == "ok" and second.to_dict() == first.to_dict()
    assert [point.nodes for point in first.points] == [1, 1, 2]
    assert [rank.node for rank in first.points[2].ranks] == [0, 0, 1, 1]
    slow = finding(first, "straggler", 4)
    assert (slow.node, slow.rank) == (1, None) and "node 1" in slow.message
    assert (tmp_path / "node0" / "trials" / "n4-r0-a0" / "node-1.jsonl").read_text()
    assert not (tmp_path / "node1").exists()


def test_a_script_runs_across_nodes(on_two, tmp_path):
    script = [
        "torchrun",
        "--nproc_per_node=8",
        str(ROOT / "tests" / "fixtures" / "scripts" / "plain.py"),
        "--clock",
        str(tmp_path),
    ]
    (tmp_path / "4-3").write_text("precious")
    first, _ = on_two(scalebench.run, script, **SHORT | {"gpus": "4", "profile": True})
    assert first.status == "ok" and first.points[0].nodes == 2
    assert json.loads(Path(first.points[0].profile.traces[3]).read_text())["traceEvents"]
    assert [path.read_text() for path in tmp_path.glob("4-*")] == ["precious"]


def test_a_node_that_cannot_protect_its_files_refuses_the_sweep(on_two, monkeypatch, tmp_path):
    def only_on_node_0(places, stores, choose=choice.choose):
        if threading.current_thread() is not threading.main_thread():
            raise UsageError("Nothing here can keep the job from changing your files.")
        return choose(places, stores)

    monkeypatch.setattr(choice, "choose", only_on_node_0)
    for error in on_two(scalebench.run, FAULTY, **SHORT):
        assert isinstance(error, UsageError) and "changing your files" in error.message
    assert not (tmp_path / "node0").exists()


@pytest.mark.parametrize(("fault", "kind"), [("raise", "exception"), ("hang", "hang")])
def test_a_fault_on_the_other_node_is_named_with_its_log(on_two, fault, kind):
    options, stall = {"fault": fault, "rank": 1}, 3 if fault == "hang" else None
    reports = on_two(
        scalebench.run, FAULTY, **SHORT | {"gpus": "2"}, options=options, stall_timeout=stall
    )
    failure = reports[0].points[0].failure
    assert [report.status for report in reports] == ["failed", "failed"]
    assert (failure.kind, failure.rank, failure.node) == (
        kind,
        1,
        1,
    ) and "faulty.py" in failure.where
    with open(failure.log) as log:
        assert "faulty.py" in log.read()


def test_nodes_that_disagree_are_both_refused(on_two, tmp_path):
    for error in on_two(scalebench.run, "tiny", batch_size=4, there={"batch_size": 8}, **SHORT):
        assert isinstance(error, UsageError) and "--batch-size is 8 there and 4 on" in error.message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rank", "said"), [(0, "Nodes 1 and 2 did not come"), (1, "Node 0 did not")]
)
def test_a_node_that_never_comes_is_named(sweep, rank, said):
    with pytest.raises(UsageError, match=said):
        sweep("tiny", nnodes=3, node_rank=rank, master_port=free_port(), join_timeout=0.5)


def test_comm_spans_nodes_and_a_stranger_at_the_port_does_no_harm(on_two):
    met = threading.Event()

    def stranger(event):
        if event == Tick("waiting for 1 node") and not met.is_set():
            with socket.create_connection(("127.0.0.1", on_two.port)) as connection:
                connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
            met.set()

    def late(event):
        wait_until(met.is_set)

    settings = {"gpus": "4", "max_bytes": "1K", "steps": 2, "progress": stranger}
    report, _ = on_two(scalebench.comm, there={"progress": late}, **settings)
    assert report.status == "ok" and report.sizes[0].nodes == 2
    assert len({row.collective for row in report.rows}) == 5
    assert {row.wrong for row in report.rows} == {0}
    assert [pair.nodes for pair in report.pairs].count((0, 1)) == 4


STEP = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_NODES": "4",
    "SLURM_NODEID": "2",
    "SLURM_LOCALID": "0",
    "MASTER_ADDR": "head",
}


def test_only_a_real_step_of_slurm_places_a_node():
    assert find_place(environ=STEP) == Place(4, 2, "head", 20112)
    assert find_place(nnodes=1, environ=STEP) == Place()
    for change in ({"SLURM_STEP_ID": "4294967290"}, {"SLURM_STEP_ID": ""}):
        assert find_place(environ=STEP | change) == Place()
    assert is_spare_task(None, STEP | {"SLURM_LOCALID": "3"}) and not is_spare_task(None, STEP)
    lists = ("a", "gpu[007-009,012],b", "r[1,3]n[01-04]", "x1,y[2-3]")
    assert [first_host(each) for each in lists] == ["a", "gpu007", "r1n01", "x1"]
