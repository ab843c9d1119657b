"""Real ranks under `watch`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import scalebench
from tests.nodes.test_loopback import free_port

HERE = Path(__file__).parent
WATCH = [sys.executable, "-m", "scalebench", "watch"]


def two_nodes(folder, words):
    """Each with one rank, as srun would start them."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    environ = {**os.environ, **meeting, "GLOO_SOCKET_IFNAME": "lo"}
    nodes = []
    for rank in "01":
        with (folder / f"{rank}.out").open("w") as out, (folder / f"{rank}.err").open("w") as err:
            own = {**environ, "RANK": rank, "GROUP_RANK": rank}
            nodes.append(subprocess.Popen(words, env=own, cwd=folder, stdout=out, stderr=err))
    return nodes


@pytest.mark.quiet
def test_two_nodes_are_one_run_with_live_findings_and_the_same_weights(tmp_path):
    job = [sys.executable, str(HERE / "job.py"), "--steps", "30", "--save", "model.pt"]
    job += ["--eval-s", "0.5"]
    assert [node.wait() for node in two_nodes(tmp_path, job)] == [0, 0]
    alone = (tmp_path / "0.out").read_text()

    planted = "--step-s 0.02 --late-read-s 0.1 --save-s 0.5 --hang-rank 1 --hang-s 7"
    flags = ["--out", "run", "--stall-timeout", "2", "--tensorboard", "board"]
    nodes = two_nodes(tmp_path, [*WATCH, *flags, "--", *job, *planted.split(), "--until", "go"])
    try:
        deadline_s = time.monotonic() + 120
        while "slowdown:" not in (said := (tmp_path / "0.err").read_text()):
            assert time.monotonic() < deadline_s and nodes[0].poll() is None, said
            time.sleep(0.2)
        running = scalebench.load(tmp_path / "run")
        assert list(tmp_path.glob("board/run/n2/events*"))
        written = {
            path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()
        }
    finally:
        (tmp_path / "go").touch()
    assert [node.wait() for node in nodes] == [0, 0]
    assert "FPS, data wait" in said and "hang:" in said and "From epoch 2" in said
    assert "scalebench:" not in (tmp_path / "1.err").read_text().replace("scalebench: To watch", "")
    assert (running.status, running.watch.state) == ("partial", "open") and running.points[0].fps
    assert all(path.read_bytes().startswith(before) for path, before in written.items())
    assert (tmp_path / "0.out").read_text() == alone

    report = scalebench.load(tmp_path / "run")
    (point,), found = report.points, {finding.id: finding for finding in report.findings}
    assert (report.status, point.nodes, point.steps, point.global_batch) == ("ok", 2, 59, 8)
    assert found["slowdown"].phase == "data"
    assert found["hang"].rank == 1 and "job.py" in found["hang"].where
    assert [epoch.steps for epoch in report.watch.epochs] == [30, 30]
    for epoch in report.watch.epochs:
        assert min(epoch.spent_s["evaluation"], epoch.spent_s["checkpoints"]) >= 0.5
    assert report.watch.epochs[0].spent_s["stalls"] > 6
    assert scalebench.compare(tmp_path / "run", tmp_path / "run").like_work


def test_hooks_leave_no_trace_and_their_errors_never_reach_the_job(tmp_path):
    with (tmp_path / "out").open("w") as out:
        line = [sys.executable, HERE / "unharmed.py"]
        report = scalebench.watch(line, out=tmp_path / "run", stdout=out.fileno())
    results = json.loads((tmp_path / "out").read_text())
    weights = results.pop("plain")
    assert results == {"exported": False, "compiled": 2, "signalled": True, "broken": [weights] * 5}
    assert any("ZeroDivisionError" in note for note in report.notes)
    assert (report.watch.restarts, report.points[0].batch_per_device) == (8, 2)
