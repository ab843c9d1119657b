"""Runs at 1 and 2 devices are made up from a known law, which gives the truth at any size."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scalebench import UsageError
from scalebench.analysis.prediction import predict
from scalebench.analysis.summary import summarise
from scalebench.link_model import at_speed
from scalebench.records import Exchanged, Reading
from scalebench.records.counting import Layout
from scalebench.report.content import document_of
from scalebench.results import Failure, Point
from tests.doubles.runs import built, ladder, launch, run_of

GRADIENT_BYTES = 10**8


def measured(exchange_s=0.0, disk_fps=None, shared=False, work=0.1, steps=12, **request):
    """The batch is 8. `exchange_s` is the all-reduce between two."""
    launches = []
    for devices in (1, 2):
        records, alone_s = [], exchange_s * (devices > 1)
        if disk_fps:
            nothing = dict.fromkeys(("cpu_busy", "read_bytes_per_sample", "disk_bytes_per_sample"))
            rate = {"samples": disk_fps, "wall_s": devices}
            records.append(Reading(workers=1, prefetch=2, threads=1, **rate, **nothing))
        if devices > 1:
            timed = [("all_reduce", 4, 1e-6), ("all_reduce", GRADIENT_BYTES, alone_s + 1e-6)]
            timed.append(("broadcast", GRADIENT_BYTES, alone_s / (1 + shared) + 1e-6))
            records += [Exchanged(collective=c, size_bytes=s, time_s=t) for c, s, t in timed]
        if callable(work):
            held = lambda rank, step, n=devices: max(work(r, step) for r in range(n))  # noqa: E731
            windows = {"real": held, "cached": held, "lockstep": held, "free": work}
        else:
            real_s = max(work + alone_s, 8 * devices / (disk_fps or 1e9))
            windows = ladder(real_s, work + alone_s, work)
        workload = built(workers=1, gradient_bytes=GRADIENT_BYTES)
        launches.append(launch(devices, windows, steps=steps, records=records, built=workload))
    return run_of(*launches, **request)


def at(run, *sizes, least=0.8, **what_ifs):
    return predict(run, summarise(run), sizes, least, what_ifs)


def test_a_reader_that_saturates_only_at_four():
    prediction = at(measured(disk_fps=200), 2, 4, 8)
    assert [point.fps for point in prediction.points] == pytest.approx([160, 200, 200], rel=0.01)
    assert [point.predicted for point in prediction.points] == [False, True, True]
    assert (prediction.first_limit, prediction.largest_devices) == ("reader", 3)
    assert at(measured(disk_fps=200), 8, reader_fps=1e6).points[0].fps == pytest.approx(
        640, rel=0.01
    )


@pytest.mark.parametrize(("shared", "exchange_s"), [(False, 0.175), (True, 0.7)])
def test_a_link_of_each_ranks_own_and_one_that_all_share(shared, exchange_s):
    (point,) = at(measured(0.1, shared=shared), 8).points
    assert point.fps == pytest.approx(64 / (0.1 + exchange_s), rel=0.01)
    assert (point.limit, point.guess) == ("communication", False)


def test_a_rank_that_is_always_slow_costs_the_same_and_chance_costs_more():
    (fixed,) = at(measured(work=lambda rank, step: 0.1 + 0.05 * rank), 8).points
    assert fixed.fps == pytest.approx(64 / 0.15, rel=0.01) and fixed.limit == "straggler"
    chance = measured(work=lambda r, s: 0.1 + 0.1 * random.Random(1000 * r + s).random(), steps=300)
    assert at(chance, 8).points[0].fps == pytest.approx(64 / (0.1 + 0.1 * 8 / 9), rel=0.02)


def test_crossing_nodes_is_a_guess_until_the_link_is_given():
    run = measured(0.001)
    guessed = at(run, 64)
    assert guessed.points[0].guess and "this is a guess" in " ".join(guessed.notes)
    (given,) = at(run, 64, link_speed=at_speed("1GB/s", 1e9), per_node=4).points
    assert (given.guess, given.nodes) == (False, 16)
    assert given.fps == pytest.approx(512 / (0.1 + 0.2 * 63 / 64 / 0.95), rel=0.01)


def test_more_work_per_exchange_restores_linearity():
    run = measured(0.1)
    for what_if in ({"grad_accum": 4}, {"batch_size": 32}):
        assert at(run, 8, **what_if).points[0].linearity == pytest.approx(0.4 / 0.575, rel=0.01)
    with pytest.raises(UsageError, match="too few samples"):
        at(run, 64, global_batch_size=32)


@given(st.integers(1, 4096), st.floats(0, 1), st.integers(50, 5000))
def test_an_estimate_lies_within_its_range(devices, exchange_s, disk_fps):
    (point,) = at(measured(exchange_s, disk_fps), devices, least=0.99, per_node=2).points
    assert 0 < point.fps_interval[0] < point.fps < point.fps_interval[1]


def test_a_table_gets_a_curve_that_says_what_it_is(cli, tmp_path):
    (tmp_path / "t.csv").write_text(f"gpus,fps\n1,100\n2,{200 / 1.1}\n4,{400 / 1.2}\n")
    cli("import", "t.csv", "--out", "run")
    answer = cli("predict", "run", "--gpus", "8,64", "--json").json
    assert answer["method"] == "curve" and answer["points"][0]["fps"] == pytest.approx(800 / 1.3)
    assert [point["guess"] for point in answer["points"]] == [False, True]
    shown = cli("predict", "run", "--gpus", "8,64")
    assert "8 predicted 615" in shown.said and "by a curve" in shown.said
    assert cli("predict", "run", "--grad-accum", 2).code == 2


def test_a_size_that_crashed_gets_no_figure_and_is_named():
    run = measured()
    failure = Failure(rank=1, kind="signal", message="Killed by SIGSEGV.", action="")
    report = summarise(run)
    report = replace(
        report, points=(*report.points, Point(devices=4, status="failed", failure=failure))
    )
    prediction = predict(run, report, (4, 8), 0.8, {})
    crashed, beyond = prediction.points
    assert (crashed.fps, crashed.linearity, crashed.failure) == (None, None, failure.message)
    assert beyond.guess and prediction.largest_devices == 2
    assert "4 devices failed when tried" in document_of(prediction).verdict.blocks[0].text


def test_one_device_contends_with_nothing():
    run = measured(cores=1)
    report = summarise(run)
    busy = [replace(p, host=replace(p.host, cpu_busy_cores=2.0)) for p in report.points]
    prediction = predict(run, replace(report, points=tuple(busy)), (1, 4), 0.8, {})
    assert [point.limit for point in prediction.points] == [None, "contention"]
    assert prediction.first_limit_devices > 1


def test_an_unresolved_share_is_not_scaled_up():
    run = run_of(launch(1, ladder(0.1)), launch(2, ladder(0.115)))
    report = summarise(run)
    limits = []
    for unresolved in ((), ("contention",)):
        points = (report.points[0], replace(report.points[1], unresolved=unresolved))
        limits.append(predict(run, replace(report, points=points), (8,), 0.8, {}).first_limit)
    assert limits == ["contention", None]


@pytest.mark.parametrize("unusual", [{"layout": Layout(data=1, tensor=2)}, {"global_batch": None}])
def test_a_split_model_or_a_ramp_gets_a_curve(unusual):
    run = measured()
    report = summarise(run)
    points = (report.points[0], replace(report.points[1], **unusual))
    assert predict(run, replace(report, points=points), (4,), 0.8, {}).method == "curve"


def test_the_default_sizes_end_where_a_fixed_global_batch_does():
    launches = (launch(n, ladder(0.1 / n), 8 // n) for n in (1, 2))
    run = run_of(*launches, global_batch_size=8)
    assert [point.devices for point in at(run).points] == [4, 8]
    assert [point.devices for point in at(run, grad_accum=2).points] == [4]
    assert [point.devices for point in at(run, batch_size=8).points] == [4, 8, 16]


def test_a_limit_is_judged_against_the_whole_step_and_not_its_resolved_part():
    nothing = dict.fromkeys(("cpu_busy", "read_bytes_per_sample", "disk_bytes_per_sample"))
    reader = [Reading(workers=0, prefetch=2, threads=1, samples=2000, wall_s=1, **nothing)]
    windows = {1: ladder(0.104, 0.1), 2: ladder(0.4, 0.396, 0.1)}
    reader_of_two = [replace(reader[0], samples=1000)]
    run = run_of(
        launch(1, windows[1], records=reader), launch(2, windows[2], records=reader_of_two)
    )
    report = summarise(run)
    points = report.points[0], replace(report.points[1], unresolved=("communication",))
    assert predict(run, replace(report, points=points), [2], 0.8, {}).points[0].limit is None
