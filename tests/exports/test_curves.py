import dataclasses

import numpy as np
import pytest

from scalebench.analysis import curves
from scalebench.analysis.readings import readings
from tests.doubles.runs import launch, run_of
from tests.doubles.saved import gpu_sample, host_sample


def first(*launches, most=100):
    return curves.first_launch(run_of(*launches), launches[0].trial.devices, most)


def test_a_group_is_samples_over_time_and_no_mean_of_rates():
    line = first(launch(2, {"real": lambda _, step: (0.1, 0.3)[step % 2]}), most=3).timeline
    assert line.step.tolist() == [4, 8, 12]
    assert line.fps == pytest.approx([16 / 0.2] * 3)
    assert line.elapsed_s[-1] == pytest.approx(2.4)


def test_phases_and_loss_are_all_ranks_and_warm_up_is_left_out():
    def real(rank, _):
        return {"data": 0.2 * rank, "sync": 0.2 * (1 - rank), "loss": 1.0 + rank}

    line = first(launch(2, {"warmup": 9.0, "real": real})).timeline
    assert line.phases_s["data"] == pytest.approx([0.1] * 12)
    assert line.loss == pytest.approx([1.5] * 12)


def test_grouping_does_not_move_an_epochs_start():
    data = launch(1, {"real": lambda _, step: {"forward": 0.1, "epoch": 1 + step // 5}})
    assert first(data, most=2).timeline.epoch_starts.tolist() == [6, 11]


def test_an_unknown_loss_stays_unknown():
    assert np.isnan(first(launch(2, {"real": {"forward": 0.1, "loss": None}})).timeline.loss).all()


def test_a_finished_launch_is_preferred_and_an_unfinished_one_says_so():
    broken = dataclasses.replace(launch(1, {"real": 0.5}), ending=None)
    assert not first(broken).finished
    assert first(broken, launch(1, {"real": 0.1}, repeat=1)).timeline.fps[0] == pytest.approx(80)


def test_readings_cover_the_span_and_leave_out_what_was_not_read():
    samples = [host_sample(float(at_s), 3.0 * at_s) for at_s in range(20)]
    for at_s in range(20):
        samples.append(gpu_sample(at_s, "a", util_pct=100.0, temperature_c=50.0))
        samples.append(gpu_sample(at_s + 0.01, "b", util_pct=50.0, temperature_c=70.0))
    found = readings(samples, (5.0, 15.5), most=4)
    assert {name: set(series.values) for name, series in found.items()} == {
        "gpu_util_pct": {75},
        "gpu_temperature_c": {70},
        "cpu_busy_cores": {3},
        "host_memory_bytes": {40 * 2**30},
    }
    assert all(len(s.at_s) <= 4 and 0 <= s.at_s[0] < s.at_s[-1] <= 10.5 for s in found.values())
