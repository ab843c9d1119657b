"""Each format's figure is read for what it means, and checked where the log allows."""

import json
import re
import shlex
from pathlib import Path

import pytest

import scalebench
from scalebench import UsageError
from scalebench.analysis.logs.stretches import fps_of, from_lines, latest
from scalebench.logs.log_reader import LogReader
from scalebench.settings.job import Job
from scalebench.settings.request import Request
from scalebench.store import layout
from tests.doubles.logs import BATCH, MORE_FORMATS, START, log, trainer_state

pytestmark = pytest.mark.quick


def notes(report):
    return " ".join(report.notes)


@pytest.mark.parametrize("format", MORE_FORMATS)
def test_each_format_gives_samples_over_time(imported, format):
    text = log(format, 4, lambda i: 0.4 if (i - 1) // 20 % 2 else 0.8, steps=400)
    says_batch = format not in ("modded", "lightning", "trainer", "keras")
    report = imported({4: text}, warmup=0, batch_size=None if says_batch else BATCH)
    assert report.points[0].fps == pytest.approx(4 * BATCH / 0.6, rel=0.015)
    assert "disagree" not in notes(report)


def dllogger(as_json):
    """Nine steps of 0.1 s and one of 1.1 s to a line, which is 200 samples a second."""
    rate, lines = (9 * 40 / 0.1 + 40 / 1.1) / 10, []
    for step in range(10, 200, 10):
        if as_json:
            datas = {"train.total_ips": rate}, {"train.data_time": 0.1, "train.compute_time": 0.1}
            lines += ["DLLL " + json.dumps({"step": [0, step], "data": data}) for data in datas]
        else:
            at = f"2024-05-01 12:00:{step // 5:02}.000001"
            lines.append(f"DLL {at} - Epoch: 0 Iteration: {step} train.total_ips : {rate:.2f} x")
    return "\n".join([*lines, ""])


def test_a_mean_of_rates_gives_way_to_times(imported):
    text, as_json = (imported({2: dllogger(each)}, batch_size=20) for each in (False, True))
    assert [text.points[0].fps, as_json.points[0].fps] == pytest.approx([200, 200])
    assert as_json.points[0].reader_share == pytest.approx(0.5)
    assert "mean of rates" in notes(imported({2: dllogger(False)}))


def test_a_run_of_format_1_gets_the_right_figure_too(imported):
    folder = imported({2: dllogger(False)}, batch_size=20).folder
    (path,) = Path(folder).rglob(layout.LOGGED)
    old, count = re.subn(r'"meaning":\{.*?\}', '"meaning":{"scope":"total"}', path.read_text())
    path.write_text(old)
    assert count == 1 and scalebench.load(folder).points[0].fps == pytest.approx(200)


def test_a_time_of_the_last_steps_gives_way_to_timestamps(imported):
    lines = log("mmengine", step_s=lambda i: 5.5 if i % 50 == 23 else 0.5, steps=500).splitlines()
    report = imported({1: "\n".join([*lines[:2], *lines[6::5], ""])})
    assert report.points[0].fps == pytest.approx(BATCH / 0.6, rel=0.005)
    assert report.points[0].reader_share is None and "were taken" in notes(report)


def test_a_timer_that_is_far_off_gives_way_to_timestamps(imported):
    text = log("deepspeed").replace("SamplesPerSec=6", "SamplesPerSec=96")
    assert imported({1: text}).points[0].fps == pytest.approx(64, rel=0.01)


def test_timestamps_that_belie_a_full_mean_are_pointed_out(imported):
    assert "They disagree" in notes(imported({1: log("det0").replace("0.500", "0.250")}))


def test_a_line_after_a_gap_counts_for_its_own_steps(imported):
    lines = log("det2", step_s=lambda i: 1.0 if 40 < i <= 360 else 0.5, steps=400).splitlines()
    report = imported({1: "\n".join([*lines[2:5], *lines[12:37:6], *lines[37:39], ""])})
    assert report.points[0].fps == pytest.approx(BATCH / 0.75) and "missing" in notes(report)


def test_runs_on_other_devices_are_kept_apart(imported):
    first, second = log("megatron", 2, steps=100), log("megatron", 4, 0.25).splitlines()[21:]
    text = "\n".join(["using world size: 2", first, "using world size: 4", *second, ""])
    report = imported({2: text, 4: text})
    assert [point.fps for point in report.points] == pytest.approx([128, 512])
    assert "on 4 devices (512 FPS)" in notes(report)


def test_a_resume_on_the_same_devices_is_another_run(imported):
    def spliced(format, head, lines):
        later = log(format, 2, 0.25, steps=160).replace("05-01", "05-03").splitlines(True)
        return head + log(format, 2, steps=100) + head + "".join(later[lines:])

    for text in (spliced("seg", "", 11), spliced("megatron", "using world size: 2\n", 21)):
        assert imported({2: text}).points[0].fps == pytest.approx(128)


def test_a_resume_from_an_earlier_step_is_not_taken_for_a_rank(imported):
    again = log("nlp", step_s=0.25, steps=220).splitlines(True)[15:]
    assert imported({1: log("nlp") + "".join(again)}).points[0].fps == pytest.approx(64)


def test_a_running_mean_with_few_digits_is_not_biased_by_its_rounding(imported):
    lines = [
        f"iter: {i}  total_loss: 1.0  time: {0.3 + i / 3e7:.4f}" for i in range(19, 60_000, 20)
    ]
    report = imported({1: "\n".join([*lines, ""])}, batch_size=3, warmup=0)
    assert report.points[0].fps == pytest.approx(3 / 0.302, rel=0.001) and not report.findings


@pytest.mark.parametrize(("printed", "scope"), [(256, "total"), (64, "per-device")])
def test_oneflows_scope_follows_from_its_timestamps(imported, printed, scope):
    lines = [
        f"[train], epoch: 0/9, iter: {i}/99, throughput: {printed}, timestamp: {1e9 + i / 2:.3f}\n"
        for i in range(10, 90, 10)
    ]
    (point,) = imported({4: "".join(lines)}, batch_size=BATCH).points
    assert point.fps == pytest.approx(256) and scope in point.log.took


def test_oneflows_scope_can_be_given(imported):
    assert imported({4: log("oneflow")}, fps_is="per-device").points[0].fps == pytest.approx(256)


@pytest.mark.parametrize("resumed_at", [0, 10, 70])
def test_a_resumed_trainer_counts_only_the_steps_that_it_timed(imported, resumed_at):
    report = imported({1: trainer_state(resumed_at)})
    assert report.points[0].fps == pytest.approx(8, rel=1e-3)
    assert ("resumed" in notes(report)) == bool(resumed_at)


def test_a_resume_at_an_unknown_step_gives_no_figure(imported):
    text = trainer_state(70, losses_have_steps=False)
    with pytest.raises(UsageError, match="--resumed-at"):
        imported({1: text})
    said = "Continuing training from global step 70\n" + text
    newer = (
        "Total optimization steps = 100\nResuming training from checkpoint with epoch 0 and global "
        "step 70\n{'train_runtime': '30', 'train_samples_per_second': '8', "
        "'train_steps_per_second': '1'}\n"
    )
    reports = imported({1: text}, resumed_at=70), imported({1: said}), imported({1: newer})
    assert [each.points[0].fps for each in reports] == pytest.approx([8, 8, 8], rel=1e-3)


def bar(step, seconds, of=500, title=""):
    return f"{title}  9%|#  | {step}/{of} [{seconds // 60:02}:{seconds % 60:02}<01:00, 9it/s]\r"


def test_a_bar_leaves_out_evaluation_and_the_jump_of_a_resume(imported):
    before = [bar(0, 0), *(bar(200 + i, 2 * i) for i in range(1, 51))]
    evaluation = [bar(i, i, of=40) for i in range(41)]
    after = [bar(200 + i, 2 * i + 40) for i in range(50, 101)]
    (point,) = imported({1: "".join(before + evaluation + after)}, batch_size=8).points
    assert point.fps == pytest.approx(4)


@pytest.mark.parametrize(
    "shape",
    ["100%|####| 10/10 [00:20<00:00,  9.00it/s]", "100% \u2501\u2501\u2501 10/10 9.0it/s 20.0s"],
)
def test_ultralytics_counts_each_epochs_images(imported, shape):
    head = f"engine/trainer: amp=True, batch=16, x=1\ntrain: Scanning a... 150 images: {shape}\n"
    epochs = [f"  {n}/9   2.1G   0.5   33   640: {shape}\n  Class: {shape}\n" for n in (1, 2, 3)]
    text = head.replace("10/10", "150/150") + "".join(epochs)
    assert imported({2: text}).points[0].fps == pytest.approx(7.5)


def test_a_total_replaces_the_lines_before_it(imported):
    lines = "".join(f"Iter #{i}: 50.0 img/sec per GPU\n" for i in range(5))
    assert imported({2: lines}).points[0].fps == pytest.approx(100)
    total = imported({2: lines + "Total img/sec on 2 GPU(s): 99.0 +-1\n"})
    assert total.points[0].fps == pytest.approx(99)
    steps = "".join(f"{i}\timages/sec: 50.0 +/- 0.1 (jitter = 1.0)\t8.0\n" for i in (10, 20, 30))
    assert imported({2: steps + "total images/sec: 98.00\n"}).points[0].fps == pytest.approx(98)


def test_a_running_commands_better_format_replaces_its_fallback():
    reader, records = LogReader("output", None, None), []
    for text in (log("deepspeed", step_s=0.1), log("megatron")):
        reader.feed(text)
        printed, source = reader.result()
        records += [source, *printed]
    found = from_lines(*latest(records), 1, Request(job=Job("command", "x")))
    assert fps_of(found.measured) == pytest.approx(64)


def test_tensorboard_events_are_timed_by_their_clock(tmp_path):
    from tensorboard.compat.proto import event_pb2
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (tmp_path / "events").open("wb") as file:
        write = RecordWriter(file).write
        write(event_pb2.Event(file_version="brain.Event:2").SerializeToString())
        for step in range(0, 200, 10):
            at_s = START.timestamp() + step / 4 + (60 if step > 100 else 0)
            for tag in ("train/loss", "eval/loss") if step == 100 else ("train/loss",):
                event = event_pb2.Event(step=step, wall_time=at_s + (tag == "eval/loss"))
                event.summary.value.add(tag=tag, simple_value=1)
                write(event.SerializeToString())
        file.write(b"\x20\x00\x00")
    report = scalebench.import_files({2: tmp_path / "events"}, out=tmp_path / "run", batch_size=8)
    assert report.points[0].fps == pytest.approx(64)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("epoch 0 | step {}/99 | loss 3.1 | dt: 500.00ms | it's fine", {"batch_size": 32}),
        ('{{"iter": {}, "samples_per_sec": 64.0}}', {"fps_is": "total"}),
        ("[train] batch={} 0.5 s/it", {"batch_size": 32}),
    ],
)
def test_an_unknown_format_gets_a_pattern_that_reads_it(imported, line, settings):
    text = "started at 12:00:00, timeout 30\n" + "".join(f"{line.format(i)}\n" for i in range(9))
    with pytest.raises(UsageError) as error:
        imported({1: text})
    assert line.format(8) in error.value.remedy
    pattern = shlex.split(error.value.remedy.partition("--pattern ")[2].partition(" Add ")[0])[0]
    assert imported({1: text}, pattern=pattern, **settings).points[0].fps == pytest.approx(64)


def test_a_pattern_can_time_one_step_or_read_a_clock(imported):
    text = "".join(f"05-01 12:{i:02}:00 n={100 * i} t=0.5 up={60 * i}\n" for i in range(1, 9))
    step = r"n=(?P<step>\d+) t=(?P<step_s>\S+)"
    one = imported({1: text}, pattern=step, line_times="one-step", batch_size=6)
    clock = imported({1: text}, pattern=r"n=(?P<step>\d+).* up=(?P<elapsed_s>\d+)", batch_size=6)
    assert [one.points[0].fps, clock.points[0].fps] == pytest.approx([10, 10])
