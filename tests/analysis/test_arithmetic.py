"""Throughput, the split and its intervals, with each known way of getting them wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as reference

from scalebench.analysis import stats
from scalebench.analysis.peaks import peak_tflops
from scalebench.rank import pacing
from scalebench.rank.cache import Cache
from scalebench.rank.feed import Batch
from scalebench.sweep.largest_batch import largest
from tests.doubles.runs import ladder, launch, report_of

seconds = st.floats(0.001, 10)
rungs = st.tuples(seconds, seconds, seconds, seconds)


def test_fps_is_samples_over_time_not_a_median_or_a_mean_of_rates():
    bursts = {"real": lambda rank, step: 0.25 if step % 4 == 0 else 0.05}
    point = report_of(launch(2, bursts), explain=False).points[0]
    assert point.fps == pytest.approx(16 / 0.1)
    assert point.fps_per_device == pytest.approx(8 / 0.1)


def test_more_devices_at_longer_steps_are_still_faster():
    four, eight = report_of(launch(4, ladder(0.10)), launch(8, ladder(0.12))).points
    assert eight.speedup == pytest.approx(2 * 0.10 / 0.12) and eight.fps > four.fps


def test_the_split_under_a_growing_batch():
    one, eight = launch(1, ladder(0.11, 0.10)), launch(8, ladder(0.20, 0.15, 0.12, 0.11))
    point = report_of(one, eight).points[1]
    assert point.lost == pytest.approx(
        {
            "reader": 0.2,
            "communication": 0.15,
            "straggler": 0.05,
            "contention": 0.05,
            "small_batch": 0,
        }
    )
    reached = [64 / step_s for step_s in (0.15, 0.12, 0.11, 0.10)]
    assert list(point.fps_without.values()) == pytest.approx(reached)


def test_the_split_under_a_fixed_global_batch():
    report = report_of(
        launch(1, ladder(0.44, 0.40), batch=32),
        launch(4, ladder(0.25, 0.20, 0.17, 0.15)),
        launch(1, {"cached": 0.14}, task="reference"),
        global_batch_size=32,
    )
    lost_s = {"reader": 0.04, "communication": 0.03, "straggler": 0.02, "contention": 0.01}
    lost_s["small_batch"] = 0.04
    assert report.points[1].lost == pytest.approx({c: s / 0.25 for c, s in lost_s.items()})


def test_a_missing_reference_merges_the_causes_that_it_would_separate():
    one, four = launch(1, ladder(0.4), batch=32), launch(4, ladder(0.2))
    report = report_of(one, four, global_batch_size=32)
    assert report.status == "partial"
    assert report.points[1].lost["unseparated"] == pytest.approx(0.5)


def test_the_straggler_is_measured_against_the_lower_median():
    windows = {**ladder(0.3), "free": lambda rank, step: (0.1, 0.1, 0.2, 0.3)[rank]}
    lost = report_of(launch(1, ladder(0.1)), launch(4, windows)).points[1].lost
    assert (lost["straggler"], lost["contention"]) == pytest.approx((2 / 3, 0))


def test_the_latency_of_holding_ranks_in_step_is_communication():
    windows = {**ladder(0.2, free=0.1), "lockstep": {"forward": 0.1, "sync": 0.08}}
    lost = report_of(launch(1, ladder(0.1)), launch(2, windows)).points[1].lost
    assert (lost["communication"], lost["straggler"]) == pytest.approx((0.5, 0))


@given(rungs, rungs, seconds, seconds, st.sampled_from([1, 2]), st.booleans())
def test_the_causes_always_sum_to_what_was_lost(first, last, solo_a, solo_b, baseline, fixed):
    batches = (32 // baseline, 4) if fixed else (8, 8)
    report = report_of(
        launch(baseline, ladder(*first), batch=batches[0], steps=2),
        launch(8, ladder(*last), batch=batches[1], steps=2),
        launch(1, {"cached": solo_a}, batch=batches[0], task="reference", steps=2),
        launch(1, {"cached": solo_b}, batch=batches[1], task="reference", steps=2),
        global_batch_size=32 if fixed else None,
    )
    for point in report.points:
        assert sum(point.lost.values()) == pytest.approx(1 - point.linearity, abs=1e-6)
        assert sum(point.phases_s.values()) == pytest.approx(point.step_s)


def test_one_launch_gives_no_interval_however_many_steps_it_has():
    point = report_of(launch(1, ladder(0.1)), launch(2, ladder(0.2), steps=500)).points[1]
    assert point.linearity_interval is point.fps_interval is point.lost_intervals["reader"] is None


def test_the_interval_is_welchs():
    a, b = np.array([1.0, 1.4, 0.9]), np.array([0.2, 0.25, 0.31, 0.22])
    expected = reference.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert stats.interval(a.mean() - b.mean(), [a, -b]) == pytest.approx(tuple(expected))


def test_intervals_over_three_launches_hold_the_truth():
    draw, held, sweeps = np.random.default_rng(0).normal, np.zeros(3), 150
    for _ in range(sweeps):
        launches = [
            launch(n, ladder(*(s * luck * draw(1, 0.01) for s in times)), repeat=repeat, steps=2)
            for repeat in range(3)
            for n, times in ((1, (0.1, 0.1)), (2, (0.15, 0.15, 0.1)))
            for luck in [draw(1, 0.03)]
        ]
        point = report_of(*launches).points[1]
        bounds = point.fps_interval, point.linearity_interval, point.lost_intervals["communication"]
        held += [
            low <= t <= high
            for (low, high), t in zip(bounds, (16 / 0.15, 2 / 3, 1 / 3), strict=True)
        ]
    assert all(0.9 <= share < 1 for share in held / sweeps)


@given(seconds, st.integers(0, 40), st.floats(-5, 500))
def test_default_steps_are_whole_rounds_of_workers_and_never_grow_to_fill(step_s, workers, room_s):
    steps = pacing.window_steps(step_s, workers, room_s)
    assert steps >= 2 and steps % max(workers, 1) == 0
    assert (
        steps
        <= pacing.window_steps(step_s, workers, 1e4)
        == pacing.window_steps(step_s, workers, 1e9)
    )
    assert steps * step_s <= room_s or steps == max(2, workers)


def test_warm_up_lasts_until_steps_stop_getting_faster():
    falling = [30.0] + [0.1 + 0.9**step for step in range(100)]
    ended = next(n for n in range(1, 100) if pacing.warmup_is_over(falling[:n], 1e3))
    assert falling[ended] < 0.12
    assert not pacing.warmup_is_over([30.0], 0) and pacing.warmup_is_over([30.0, 1.0], 0)


@given(st.integers(1, 30), st.integers(1, 200))
def test_the_cache_keeps_a_bounded_sample_in_order(capacity, steps):
    cache = Cache(capacity, seed=0, from_workers=False)
    for step in range(steps):
        cache.offer([Batch(step, 1, 0)])
    replay = cache.replay()
    kept = [next(replay).content for _ in range(min(capacity, steps))]
    assert kept == sorted(set(kept)) and next(replay).content == kept[0]


@given(st.integers(0, 5000), st.integers(1, 6000))
def test_the_largest_batch_fits_and_is_near_the_limit(limit, most):
    found, best = largest(lambda batch: batch <= limit, most), min(limit, most)
    assert best - (best // 32 if best > 64 else 0) <= found <= best


@pytest.mark.parametrize(
    ("card", "precision", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", "bf16", 989),
        ("NVIDIA A100-SXM4-40GB", "tf32", 156),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bf16", None),
        ("NVIDIA H200 NVL", "bf16", 835.5),
        ("NVIDIA H100 NVL", "tf32", 417.5),
        ("NVIDIA GH200 144G HBM3e", "bf16", 989),
        ("NVIDIA GB200", "bf16", 2500),
        ("NVIDIA H800", "fp16", 989),
        ("NVIDIA H800 PCIe", "bf16", 756),
        ("NVIDIA A800-SXM4-80GB", "bf16", 312),
        ("NVIDIA H20", "bf16", None),
        ("NVIDIA RTX A1000", "fp16", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "fp16", None),
    ],
)
def test_only_a_known_card_has_a_peak(card, precision, peak):
    assert peak_tflops(card, precision) == peak
