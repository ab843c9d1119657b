import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import scalebench
from scalebench.analysis.summary import summarise
from scalebench.api import exports, live_tensorboard
from scalebench.records import Step
from scalebench.settings.plan import Plan, Trial
from scalebench.store import layout
from scalebench.store.steps import RankAppender
from scalebench.store.writing import new_attempt
from tests.doubles.runs import launch, run_of
from tests.doubles.saved import append, host_sample, on_nodes, save, write_rank
from tests.support import SHORT, wait_until


def scalars(folder):
    """By TensorBoard's own reader: each tag's (step, value) pairs."""
    if not folder.exists():
        return {}
    events = EventAccumulator(str(folder)).Reload()
    return {t: [(e.step, e.value) for e in events.Scalars(t)] for t in events.Tags()["scalars"]}


def test_each_size_is_a_curve_and_a_second_export_replaces_the_first(cli, tmp_path, busy_folder):
    for _ in range(2):
        assert "tensorboard --logdir tb" in cli("report", busy_folder, "--tensorboard", "tb").err
    assert {path.name for path in (tmp_path / "tb/busy").iterdir()} == {"n1", "n4", "scaling"}
    curve, point = scalars(tmp_path / "tb/busy/n4"), scalebench.load(busy_folder).points[1]
    assert set(curve) >= {"training/loss", "phases/data_s", "telemetry/gpu_power_w"}
    steps, rates = zip(*curve["throughput/fps"], strict=True)
    assert steps == tuple(range(1, 49))
    assert len(rates) / sum(1 / rate for rate in rates) == pytest.approx(point.fps)
    linearity = scalars(tmp_path / "tb/busy/scaling")["scaling/linearity"]
    assert linearity == [(1, 1), (4, pytest.approx(point.linearity))]


def test_a_second_export_drops_the_firsts_other_sizes_and_no_other_file(cli, tmp_path, busy_folder):
    cli("report", busy_folder, "--tensorboard", "tb")
    (tmp_path / "tb/busy/scaling/events.out.tfevents.1.mine").write_text("mine")
    cli("report", save(run_of(launch(2, {"real": 0.1})), tmp_path / "busy"), "--tensorboard", "tb")
    assert {path.name for path in (tmp_path / "tb/busy").iterdir()} == {"n2", "scaling"}
    assert (tmp_path / "tb/busy/scaling/events.out.tfevents.1.mine").read_text() == "mine"


def step(end_s):
    return Step("real", 1, 8, 0, end_s, 0, 0, 1.0, 0, 0, 0, 0, 0, 0)


def test_curves_grow_while_a_launch_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(live_tensorboard, "_PERIOD_S", 0.01)
    trial = new_attempt(tmp_path / "run" / layout.TRIALS, Trial("train", 2), Plan())
    board = scalebench.LiveBoard(tmp_path / "tb")
    board.follow(tmp_path / "run")
    append(layout.telemetry(trial, 0), [host_sample(at_s + 0.5, 2.0 * at_s) for at_s in range(14)])
    out = RankAppender(trial, 0)
    out.write(step(11.0))
    out.write(step(12.0))
    assert wait_until(lambda: len(scalars(tmp_path / "tb/run/n2").get("throughput/fps", ())) == 2)
    out.write(step(13.0))
    out.close()
    board.close()
    curve = scalars(tmp_path / "tb/run/n2")
    assert curve["throughput/fps"] == [(1, 16), (2, 16), (3, 16)] and "training/loss" not in curve
    assert curve["telemetry/cpu_busy_cores"] == [(1500, 2), (2500, 2)]


def test_a_board_that_cannot_be_written_is_a_problem_and_no_error(tmp_path):
    trial = new_attempt(tmp_path / "run" / layout.TRIALS, Trial("train", 1), Plan())
    write_rank(trial, 0, [step(1.0)])
    board = scalebench.LiveBoard(tmp_path / "tb")
    (tmp_path / "tb").touch()
    board.follow(tmp_path / "run")
    board.close()
    assert "incomplete" in board.problem


def test_mistakes_are_caught_before_anything_is_measured(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    done = cli("run", "tiny", "--tensorboard", "file/tb")
    assert done.code == 2 and "is not a folder" in done.said
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    done = cli("run", "tiny", "--tensorboard", "tb")
    assert done.code == 2 and "pip install '.[tensorboard]'" in done.said
    assert not (tmp_path / "runs").exists()


def test_a_real_run_feeds_the_board_and_leaves_its_page(cli, tmp_path):
    flags = ["--gpus", "2", "--no-explain", *SHORT, "--out", "out", "--tensorboard", "out/tb"]
    done = cli("run", "tiny", *flags)
    assert done.code == 0 and done.out.splitlines()[-1].endswith(" out/report.html")
    assert [step for step, _ in scalars(tmp_path / "out/tb/out/n2")["training/loss"]] == [1, 2, 3]
    assert "2 devices: " in (tmp_path / "out/report.html").read_text()


def test_each_node_has_its_own_telemetry_curves(tmp_path):
    run = on_nodes(2)
    curve = scalars(exports.write_tensorboard(summarise(run), run, tmp_path) / "n2")
    assert {watts for _, watts in curve["telemetry/gpu_power_w"]} == {100}
    assert {watts for _, watts in curve["telemetry_of_node_1/gpu_power_w"]} == {101}
