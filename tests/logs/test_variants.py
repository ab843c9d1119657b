"""Lines that other versions and settings of a program print, in much the same words."""

from datetime import datetime, timedelta

import pytest

from scalebench import UsageError
from scalebench.cli.saved import import_

pytestmark = pytest.mark.quick


def at(seconds):
    return f"{datetime(2024, 3, 1) + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S.%f}"


def text(lines):
    return "\n".join([*lines, ""])


@pytest.mark.parametrize("unit", ["step", "sample"])
def test_old_keras_counts_samples(imported, unit):
    epoch = "Epoch {}/4\n50000/50000 [======] - 10s 200us/{} - loss: 0.3"
    log = text(["Train on 50000 samples", *(epoch.format(n, unit) for n in range(1, 5))])
    assert imported({1: log}, batch_size=100).points[0].fps == pytest.approx(5000)
    assert imported({2: log}, fps_is="total").points[0].fps == pytest.approx(5000)
    with pytest.raises(UsageError, match="per device or for all"):
        imported({2: log}, batch_size=100)


def test_batches_that_vary_are_not_short_intervals(imported):
    log = text(
        f"global step {10 * n} / 900, loss: 1.0, avg_reader_cost: 0.001 sec, avg_batch_cost: "
        f"0.50000 sec, avg_samples: {words}.00000, ips: {2 * words}.00000 words/sec"
        for n, words in enumerate([3000, 1000] * 10, 1)
    )
    (point,) = imported({1: log}, warmup=0).points
    assert (point.fps, point.step_s) == pytest.approx((4000, 0.5))
    assert point.log.unit == "words/s"


def test_paddleocr_1_times_one_step(imported):
    log = text(
        f"{at(n * 0.5)}-INFO: epoch: 0, iter: {n}, lr: 0.001000, 'loss': 2.5, time: 0.300"
        for n in range(10, 200, 10)
    )
    assert imported({2: log}, batch_size=8).points[0].fps == pytest.approx(32)


def test_nemo_does_not_time_the_wait_between_batches(imported):
    log = text(
        f"{at(n * 2)} Training epoch 0, iteration {n}/99 | lr: 0.1 | global_batch_size: 64 | "
        f"global_step: {n} | reduced_train_loss: 3.0 | train_step_timing in s: 1.5"
        for n in range(40)
    )
    assert imported({8: log}).points[0].fps == pytest.approx(32)


def test_a_clock_in_seconds(imported):
    log = text(f"step:{n}/99 train_time:{n * 0.25:.3f}s step_avg:250.00ms" for n in range(1, 60))
    assert imported({2: log}, batch_size=4).points[0].fps == pytest.approx(32)


def test_a_short_last_batch_is_not_that_of_the_steps_before(imported):
    log = text(
        f"Train: {epoch} [{n:>4}/200 ( 50%)]  Loss: 5.0 (5.0)  Time: 0.500s, {rate:.2f}/s  "
        f"(0.500s, {rate:.2f}/s)  LR: 1e-3  Data: 0.010 (0.010)"
        for epoch in range(3)
        for n, rate in ((0, 512), (50, 512), (100, 512), (150, 512), (199, 128))
    )
    (point,) = imported({2: log}).points
    assert (point.fps, point.global_batch) == pytest.approx((512, 256), rel=0.005)


def test_many_series_cost_no_sentence_and_no_wait_for_the_disk_each(tmp_path, monkeypatch, capsys):
    synced = []
    monkeypatch.setattr("os.fsync", synced.append)
    header = "gpus" + "".join(f",m{n} total fps" for n in range(9))
    (tmp_path / "t.csv").write_text(text([header, "1" + ",100" * 9, "8" + ",600" * 9]))
    monkeypatch.chdir(tmp_path)
    import_.main(["t.csv", "--out", "out"], standalone_mode=False)
    shown = capsys.readouterr().out
    assert len(synced) < 9
    assert shown.count("75.0%") == 9 and shown.count("Took") == 5
