import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

import scalebench
from tests.support import PLANTED, ROOT, SHAPES, SHORT, Program, written


def test_a_sweep_gives_the_report_of_the_interface(cli):
    done = cli("run", "tiny", "--gpus", "1,2,3", *SHORT, "-b", 4, "--out", "run", "--json")
    report = done.json
    assert (done.code, report["format"], report["status"]) == (0, 1, "ok")
    one, _, three = report["points"]
    assert [p["global_batch"] for p in report["points"]] == [4, 8, 12]
    assert (three["devices"], three["steps"], three["batch_per_device"]) == (3, 3, 4)
    assert three["fps"] == pytest.approx(12 / three["step_s"]) == 3 * three["fps_per_device"]
    assert three["linearity"] == pytest.approx(three["fps"] / (3 * one["fps"]))
    assert three["speedup"] == pytest.approx(three["fps"] / one["fps"])
    assert sum(three["phases_s"].values()) == pytest.approx(three["step_s"])
    assert sum(three["lost"].values()) == pytest.approx(1 - three["linearity"])
    assert one["phases_s"]["sync"] == 0 < three["phases_s"]["sync"]
    assert three["gpu_util_pct"] is three["linearity_interval"] is three["failure"] is None
    assert "CPU figures" in done.err
    assert cli("report", "run", "--json").json == report == scalebench.load("run").to_dict()

    rows = list(csv.DictReader(io.StringIO(cli("report", "run", "--csv").out)))
    own = [row for row in rows if row["devices"] == "3"]
    assert len(rows) == 3 * (1 + 2 + 3)
    wall_s = sum(float(row["wall_s"]) for row in own) / 3
    assert sum(int(row["samples"]) for row in own) / wall_s == pytest.approx(three["fps"], 1e-4)
    every = csv.DictReader(io.StringIO(cli("report", "run", "--csv", "--all-windows").out))
    assert {row["window"] for row in every} >= {"warmup", "real", "cached", "lockstep", "free"}


@pytest.mark.quiet
def test_the_figures_and_the_cause_are_the_planted_ones(sweep):
    """Steps take 200 ms on one device and 600 ms on two, so a third of the scaling is left."""
    report = sweep(PLANTED, batch_size=4, workers=0, options={"step": 200, "crowd": 400})
    one, two = report.points
    assert 0.75 * 4 / 0.2 < one.fps <= 4 / 0.2 and 0.75 * 8 / 0.6 < two.fps <= 8 / 0.6
    assert two.linearity == pytest.approx(1 / 3, abs=0.1)
    assert two.lost["contention"] == pytest.approx(2 / 3, abs=0.15)


@pytest.mark.quiet
def test_a_fixed_global_batch_is_divided_and_split_too(sweep):
    report = sweep(PLANTED, gpus="1,4", global_batch_size=16, workers=0, options={"step": 200})
    assert [(p.batch_per_device, p.global_batch) for p in report.points] == [(16, 16), (4, 16)]
    four = report.points[1]
    assert report.scaling == "strong"
    # A step takes as long at any batch, so three of the four devices add nothing.
    assert four.lost["small_batch"] == pytest.approx(3 / 4, abs=0.2)
    assert sum(four.lost.values()) == pytest.approx(1 - four.linearity)


def test_without_one_device_the_smallest_size_is_the_baseline(sweep):
    report = sweep("tiny", gpus="2,4")
    two, four = report.points
    assert (report.baseline, two.linearity) == (2, 1)
    assert four.linearity == pytest.approx(four.fps / (2 * two.fps))
    assert any("baseline is 2" in note for note in report.notes)


def test_resnet50_reads_a_folder_of_jpeg_files_and_says_what_it_shrank(sweep, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(80, 90, 3), dtype=np.uint8)
    for index in range(24):
        (tmp_path / "images" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "images" / str(index % 2) / f"{index}.jpg")
    report = sweep("ResNet-50", data=tmp_path / "images", workers=1, steps=2, explain=False)
    assert report.status == "ok"
    assert report.workload.parameters == 25_557_032
    assert report.workload.loader.samples == 24
    assert "batch 4 (not 128)" in report.notes[0] and "image_size=64 (not 224)" in report.notes[0]


def test_sizes_are_interleaved_smallest_first_and_the_first_round_is_shown(sweep):
    events = []
    report = sweep("tiny", gpus="2,1", repeats=3, explain=False, progress=events.append)
    order = [e.activity.partition(":")[0] for e in events if "launch" in getattr(e, "activity", "")]
    assert list(dict.fromkeys(order)) == [
        f"{size}, launch {launch}" for launch in (1, 2, 3) for size in ("1 device", "2 devices")
    ]
    (early,) = [event.report for event in events if hasattr(event, "report")]
    assert [point.launches for point in early.points] == [1, 1]
    low, high = report.points[1].linearity_interval
    assert low < report.points[1].linearity < high


@pytest.mark.alone
def test_a_small_budget_costs_repeats_and_then_steps_and_says_so(sweep):
    free = {"steps": None, "warmup": None, "repeats": None}
    report = sweep(PLANTED, options={"step": 100}, time_budget=1, **free)
    assert report.status == "ok"
    assert [(point.launches, point.steps) for point in report.points] == [(1, 2), (1, 2)]
    assert "time budget left 1 launch" in " ".join(report.notes)


def test_given_counts_are_obeyed_whatever_the_budget(sweep):
    report = sweep("tiny", gpus=1, steps=7, warmup=5, repeats=2, time_budget=0.1)
    assert [(p.steps, p.warmup_steps, p.launches) for p in report.points] == [(7, 5, 2)]


def test_ranks_listen_on_loopback_only_and_inherit_no_launcher_settings(
    sweep, tmp_path, monkeypatch
):
    monkeypatch.setenv("PET_NPROC_PER_NODE", "7")
    monkeypatch.setenv("MASTER_ADDR", "192.0.2.1")
    report = sweep(f"{SHAPES}:sockets", gpus=2, options={"log": tmp_path})
    assert report.status == "ok"
    seen = json.loads(written(report.folder, "n2-rank0.jsonl").read_text().splitlines()[0])
    assert set(seen["addresses"]) == {"127.0.0.1"}
    assert seen["launcher"] == []


@pytest.mark.parametrize("name", ["own_model", "hugging_face", "timm_model"])
def test_the_example_files_run(sweep, name):
    report = sweep(ROOT / "models" / f"{name}.py", gpus=2, batch_size=2, steps=1, explain=False)
    assert report.status == "ok", report.points[0].failure


def test_spawn_works_and_two_sweeps_at_once_do_not_collide(tmp_path, tmp_path_factory):
    too_long_for_a_socket = tmp_path_factory.mktemp("long" * 25)
    command = ["run", "tiny", "--gpus", "1", *SHORT, "--json"]
    programs = [
        Program(*command, cwd=tmp_path, env={"TMPDIR": str(too_long_for_a_socket)}),
        Program(*command, "--start-method", "spawn", cwd=tmp_path),
    ]
    assert [program.finish() for program in programs] == [0, 0]
    assert len({json.loads(program.out)["folder"] for program in programs}) == 2
    assert all(program.leaves_nothing() for program in programs)
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
