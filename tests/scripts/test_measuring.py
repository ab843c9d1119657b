import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from scalebench.records import Fingerprint
from scalebench.store.reading import read_run
from tests.support import ROOT, SHORT, finding, written

SCRIPTS = ROOT / "tests" / "fixtures" / "scripts"


@pytest.fixture
def script(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arguments, file="plain.py", status="ok", **given):
        report = sweep([str(SCRIPTS / file), *arguments.split()], **given)
        assert report.status == status, report.points[-1].failure
        return report

    return run


def batches(report):
    return [(point.batch_per_device, point.global_batch) for point in report.points]


def test_a_script_gets_the_report_of_a_model_and_its_arguments_as_given(cli, tmp_path):
    note = '{"lr": {batch}} {other} $HOME; *'
    command = ["python", SCRIPTS / "plain.py", "--batch", "{batch}", "--clock", ".", "--note", note]
    done = cli("run", "--gpus", "1,2", "-b", 6, *SHORT, "--out", "run", "--json", "--", *command)
    one, two = done.json["points"]
    assert (done.code, done.json["scaling"], two["global_batch"], two["steps"]) == (
        0,
        "weak",
        12,
        3,
    )
    assert two["linearity"] == pytest.approx(two["fps"] / one["fps"] / 2) and two["lost"] is None
    assert sum(two["phases_s"].values()) == pytest.approx(two["step_s"])
    # The script was unwound, so its buffered file is whole. It ends within its fifth update.
    lines = written("run", "2-1").read_text().splitlines()
    assert len(lines) == 4 and json.loads(lines[0])[1][-1] == '{"lr": 6} {other} $HOME; *'
    # A command is there to be copied, so it is never wrapped.
    shown = cli("report", "run").out.splitlines()[3:]
    assert max(len(line) for line in shown if not line.startswith("  scalebench ")) <= 80
    trials = read_run(tmp_path / "run").trials.values()
    (seen,) = {rank.first(Fingerprint) for data in trials for rank in data.ranks}
    assert seen.parameters == done.json["workload"]["parameters"] and seen.precision == "fp32"
    assert seen.inputs[0].startswith("float32[6")
    assert cli("run", "--resume", "run").code == 0


def test_a_module_is_run_as_python_would(cli, tmp_path):
    (tmp_path / "package").mkdir()
    shutil.copy(SCRIPTS / "plain.py", tmp_path / "package" / "train.py")
    assert cli("run", "--gpus", 1, *SHORT, "--", "python", "-u", "-m", "package.train").code == 0


def test_a_script_may_choose_how_its_workers_start(script, tmp_path):
    choice = "import multiprocessing\nmultiprocessing.set_start_method('spawn')\n"
    (tmp_path / "chooses.py").write_text(choice + (SCRIPTS / "plain.py").read_text())
    assert script("", tmp_path / "chooses.py", gpus=1).points[0].fps


def test_the_batch_and_the_scaling_are_observed_not_assumed(script):
    report = script("--global-batch 12", batch_size=99)
    assert (report.scaling, batches(report)) == ("strong", [(12, 12), (6, 12)])
    assert "was 6, not the 99" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("arguments", "global_batch"),
    [
        ("--accumulate 3 --with no-sync", 24),
        ("--with two-optimizers", 8),
        ("--with scaler", 8),
        ("--with stream", 8),
        ("--with fsdp", 8),
        ("--with compile", 8),
        ("--workers 2", 8),
        ("--spawn {gpus}", 8),
        ("--with no-loader no-sync two-optimizers --accumulate 2", 16),
        ("--validate-every 2", 8),
    ],
)
def test_steps_and_samples_are_counted_right(script, arguments, global_batch):
    report = script(f"--clock . {arguments}", gpus=2, batch_size=4, steps=4, warmup=8)
    point = report.points[0]
    assert (point.batch_per_device, point.global_batch) == (4, global_batch)
    assert point.fps * point.step_s == pytest.approx(global_batch)
    assert len(written(report.folder, "2-0").read_text().splitlines()) == 8 + 4 - 1
    assert (point.validation_s is not None) == ("validate" in arguments)
    assert not finding(report, "sync-every-batch")


@pytest.mark.parametrize("name", ["accelerate", "trainer", "lightning"])
def test_frameworks(script, name):
    report = script(f"{name} {{batch}} 0 .", "frameworks.py", gpus=2, batch_size=4, steps=14)
    point = report.points[0]
    assert batches(report) == [(4, 16)]
    assert point.fps * point.step_s == pytest.approx(16)
    assert len(written(report.folder, "2-0").read_text().splitlines()) == 2 + 14 - 1
    assert point.validation_s > 0 and not finding(report, "sync-every-batch")


def test_the_weights_are_those_of_the_script_alone(script, tmp_path):
    arguments = "--samples 160 --epochs 2 --workers 2 --validate-every 7 --weights"
    report = script(f"{arguments} measured.pt", gpus=2, steps=999, warmup=12, threads=1)
    assert "ended after 28 measured steps" in " ".join(report.notes)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    alone = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    alone |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, SCRIPTS / "plain.py", *arguments.split(), "alone.pt"]
    ranks = [subprocess.Popen(command, env=os.environ | alone | {"RANK": rank}) for rank in "01"]
    assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    measured, expected = torch.load(written(report.folder, "measured.pt")), torch.load("alone.pt")
    assert all(torch.equal(measured[name], expected[name]) for name in expected)


def test_a_script_that_ends_within_the_warm_up_is_still_measured(script):
    report = script("--samples 32 --epochs 1", gpus=1, steps=None, warmup=None)
    assert report.points[0].steps == 4 and "within its warm-up" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--with no-group", "no process group"),
        ("--world-size 8", "hard-coded world size of 8"),
        ("--spawn 3", "{gpus}"),
        ("--with no-step --samples 16 --epochs 1", "without making an optimizer step"),
        ("--nonsense", "unrecognized arguments"),
    ],
)
def test_a_script_that_cannot_be_measured_is_an_error_that_says_so(script, arguments, said):
    failure = script(arguments, gpus=2, status="failed").points[0].failure
    assert said in f"{failure.message} {failure.action}"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("-- missing.py", "does not exist"),
        ("--", "No script follows"),
        ("tiny -- train.py", "Both tiny and a script"),
        ("--precision bf16 -- train.py", "does not apply to a script"),
    ],
)
def test_mistakes_in_the_command(cli, tmp_path, words, said):
    (tmp_path / "train.py").touch()
    done = cli("run", *words.split())
    assert done.code == 2 and said in done.said


@pytest.mark.parametrize(
    ("arguments", "id", "rank"),
    [
        ("--step-ms 60 --slow-ms 120", "straggler", 1),
        ("--step-ms 60 --link-ms 120", "communication-bound", None),
        ("--step-ms 40 --read-ms 30", "reader-bound", None),
    ],
)
@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.alone
def test_causes_are_found_by_watching_and_by_experiment(script, arguments, id, rank, explain):
    report = script(arguments, gpus="1,2" if explain else 2, explain=explain, warmup=3)
    assert (report.findings[0].id, report.findings[0].rank) == (id, rank)
    point = report.points[-1]
    assert not explain or sum(point.lost.values()) == pytest.approx(1 - point.linearity)
    assert not explain or "unseparated" not in point.lost


@pytest.mark.quiet
def test_logging_counts_and_a_long_validation_is_no_hang(script):
    arguments = "--log-ms 200 --validate-every 4 --validate-ms 700"
    point = script(arguments, gpus=2, stall_timeout=2.5).points[0]
    assert max(point.phases_s, key=point.phases_s.get) == "other"
    assert point.validation_s > point.step_s / 2


@pytest.mark.quiet
def test_a_reader_that_slows_from_the_second_epoch(script):
    report = script("--samples 64 --step-ms 20 --read-ms 5 --later-read-ms 30", gpus=2, epochs=2)
    assert [view.steps for view in report.points[0].epochs] == [8, 8]
    assert "From epoch 2" in finding(report, "slowdown").message


@pytest.mark.parametrize(
    "style", ["validates_first", "prefetches", "breaks", "critic", "pseudo_labels", "switches"]
)
def test_other_styles_of_loop_count_eight_samples_to_a_step(script, style):
    point = script(style, "styles.py", gpus=1, batch_size=8, warmup=6, steps=12).points[0]
    assert point.steps == 12 and point.fps * point.step_s == pytest.approx(8)
    assert point.validation_s is None


def test_replay_ends_validation_and_survives_a_rare_collective(script):
    report = script("shares_data", "styles.py", explain=True, steps=6, stall_timeout=20)
    lost = report.points[1].lost
    # The collective voids the free window only if it falls into one of its short rounds.
    assert lost.get("unseparated", lost["straggler"]) > 0.3


def test_costly_habits_are_flagged(script):
    report = script("--accumulate 2 --workers 1 --with anomaly find-unused", gpus=2)
    assert "anomaly" in finding(report, "debug-setting").message
    assert "no_sync" in finding(report, "sync-every-batch").action
    assert finding(report, "needless-find-unused")
    assert "persistent_workers" in " ".join(report.notes)
