"""Which shares one launch can tell from noise, and that no others are ever shown."""

import csv
import io

import numpy as np
import pytest

from scalebench.analysis import stats
from scalebench.rank import pacing
from scalebench.records import CONTROLLED, WINDOWS, HostSample, Queued, Reading
from scalebench.records.windows import FIRST_ROUNDS
from scalebench.report.content import causes, document_of
from scalebench.report.content.figures import fps_cell, loss_cell, share_cell
from scalebench.report.sizes_csv import write_sizes
from scalebench.text import humanize
from tests.doubles.runs import STEPS, built, ladder, launch, report_of
from tests.support import finding

EACH_ROUND = STEPS // FIRST_ROUNDS


def in_rounds(devices, windows, **more):
    data = launch(devices, windows, **more)
    for rank in data.ranks:
        for name in windows.keys() & CONTROLLED:
            own = rank.steps["window"] == WINDOWS.index(name)
            rank.steps["round"][own] = np.arange(STEPS) // EACH_ROUND
    return data


def against_one(devices, windows, one=None, cores=64, **more):
    baseline = in_rounds(1, one or ladder(0.1))
    return report_of(baseline, in_rounds(devices, windows, **more), cores=cores)


def load(others, own):
    unknown = {"cpu_steal_s": None, "disk_read_bytes": None, "worker_cores": None}
    idle = {"memory_bytes": 1, "workers": 0, "worker_threads": 0, **unknown}
    return [
        HostSample(at_s=at_s, cpu_busy_s=(others + own) * at_s, cpu_own_s=own * at_s, **idle)
        for at_s in np.arange(0, 20, 0.2)
    ]


def queued(share, windows=("real", *CONTROLLED)):
    return [Queued(window, 1.0, share, share) for window in windows]


def test_one_launch_resolves_a_cause_that_shows_in_every_round():
    report = against_one(2, ladder(0.108, 0.108, 0.1))
    point = report.points[1]
    assert point.resolved == pytest.approx({"communication": 0.008 / 0.108})
    assert set(point.unresolved) == {"reader", "straggler", "contention"}
    assert point.linearity_interval is None
    assert not finding(report, "communication-bound").confirmed


def test_drift_that_slows_whole_rounds_leaves_the_paired_shares_alone():
    def drifting(step_s):
        return lambda rank, step: step_s + 0.02 * (step // EACH_ROUND)

    windows = {"real": 0.2, "cached": drifting(0.15), "lockstep": drifting(0.1)}
    point = against_one(2, {**windows, "free": drifting(0.1)}).points[1]
    assert point.lost_intervals["communication"] == pytest.approx((0.25, 0.25))
    # Contention is set against another launch, so the drift is all doubt there.
    assert np.ptp(point.lost_intervals["contention"]) > 0.3


def test_an_unresolved_share_stays_in_the_json_and_is_shown_nowhere():
    def cached(rank, step):
        return 0.2 + 0.4 * (step < EACH_ROUND)

    report = against_one(2, {**ladder(0.2, 0.2, 0.2, 0.15), "cached": cached})
    point = report.points[1]
    assert point.lost["communication"] > 0.3 and point.lost["reader"] < -0.3
    assert sum(point.lost.values()) == pytest.approx(1 - point.linearity)
    assert report.to_dict()["points"][1]["unresolved"] == ["reader", "communication"]
    shown = repr(document_of(report, full=True)).lower()
    assert "communication" not in shown and "reader fixed" not in shown
    file = io.StringIO()
    write_sizes(report, file)
    row = list(csv.DictReader(io.StringIO(file.getvalue())))[1]
    assert (row["lost_reader"], row["lost_communication"], row["lost_straggler"]) == (
        "",
        "",
        "0.25",
    )


def test_what_is_left_is_one_remainder_with_its_remedy():
    report = against_one(2, {**ladder(0.15, 0.15, 0.1), "real": 0.2})
    said = causes.points_lost(report, report.points[1])
    assert said == "Of 50 points lost: communication 25, not resolved 25."
    assert "--repeats 3" in causes.what_would_resolve(report, report.points[1])


def test_noise_never_promises_more_than_the_ideal():
    report = against_one(2, {**ladder(0.3, 0.3, 0.1), "real": 0.27})
    point = report.points[1]
    assert list(point.resolved) == ["communication"]
    assert causes._fps_without(point) == {"communication": pytest.approx(160)}


def test_a_slower_real_window_is_the_readers_only_with_a_witness():
    slower = {**ladder(0.1), "real": 0.15}
    point = against_one(2, slower, built=built(2)).points[1]
    assert "reader" in point.unresolved and point.lost_intervals["reader"][0] <= 0
    assert "reader" in against_one(2, ladder(0.15, 0.1)).points[1].resolved
    crowded = against_one(2, slower, cores=2, built=built(2), telemetry=load(0, 2))
    assert "reader" in crowded.points[1].resolved and finding(crowded, "reader-bound")


def test_the_readers_share_must_exceed_the_drift_across_the_real_window():
    def resolved(after_s):
        windows = {"before": 0.1, **ladder(0.12, 0.1), "after": after_s}
        return against_one(2, windows).points[1].resolved

    assert "reader" in resolved(0.105) and "reader" not in resolved(0.13)


def test_a_negative_share_is_shown_only_when_resolved_and_with_its_reason():
    report = against_one(2, ladder(0.1), one=ladder(0.12, 0.1))
    said = causes.points_lost(report, report.points[1])
    assert "reader -20" in said and "the baseline spends more" in said
    report = against_one(2, ladder(0.1), one={**ladder(0.1), "real": 0.12})
    assert causes.points_lost(report, report.points[1]) == "No points lost."


def test_contention_must_exceed_the_luck_of_a_launch():
    assert "contention" in against_one(2, ladder(0.104)).points[1].unresolved
    assert "contention" in against_one(2, ladder(0.12)).points[1].resolved


@pytest.mark.parametrize(
    ("others", "own", "waited", "is_resolved"),
    [(1.5, 0.5, 0.5, False), (1.5, 0.5, 0.02, True), (0, 2, 0.5, True)],
)
def test_load_counts_as_far_as_others_kept_the_ranks_off_the_cpu(others, own, waited, is_resolved):
    report = against_one(
        2, ladder(0.15), cores=2, telemetry=load(others, own), records=queued(waited)
    )
    assert ("contention" in report.points[1].resolved) == is_resolved
    assert bool(finding(report, "contention")) == is_resolved
    if not is_resolved:
        assert "busy" in causes.what_would_resolve(report, report.points[1])


@pytest.mark.parametrize(("others", "is_blamed"), [(1.5, False), (0, True)])
def test_timers_alone_do_not_blame_the_reader_for_what_other_load_explains(others, is_blamed):
    real = {"real": {"forward": 0.1, "data": 0.02}}
    busy = launch(1, real, telemetry=load(others, 0.5), records=queued(0.5, ["real"]))
    assert bool(finding(report_of(busy, cores=2), "reader-bound")) == is_blamed


@pytest.mark.parametrize(("slow_rounds", "named"), [(6, 1), (5, 1), (4, None)])
def test_a_rank_is_named_only_if_it_is_slowest_in_nearly_every_round(slow_rounds, named):
    def free(rank, step):
        if step // EACH_ROUND < slow_rounds:
            return 0.2 if rank == 1 else 0.1
        return 0.2 if rank == 2 else 0.19 if rank == 1 else 0.1

    found = finding(against_one(5, {**ladder(0.2), "free": free}), "straggler")
    assert found.rank == named


def test_a_rank_that_only_waited_for_a_core_is_not_named():
    slow = in_rounds(3, {**ladder(0.2), "free": lambda rank, step: 0.2 if rank == 1 else 0.1})
    for index, rank in enumerate(slow.ranks):
        rank.records.extend(queued(0.5 if index == 1 else 0))
    found = finding(report_of(in_rounds(1, ladder(0.1)), slow), "straggler")
    assert found.rank is None and "wait for a core" in found.message


@pytest.mark.parametrize(("others_fps", "named"), [(100, 0), (40, None)])
def test_the_rank_that_a_shared_disk_serves_last_is_not_named(others_fps, named):
    def reading(fps):
        unknown = dict.fromkeys(("cpu_busy", "read_bytes_per_sample", "disk_bytes_per_sample"))
        return Reading(workers=1, prefetch=2, threads=1, samples=fps, wall_s=1, **unknown)

    def real(rank, step):
        return {"forward": 0.1, "sync" if rank else "data": 0.1}

    three = in_rounds(3, {**ladder(0.1), "real": real})
    for rank, fps in zip(three.ranks, (20, others_fps, others_fps), strict=True):
        rank.records.append(reading(fps))
    one = in_rounds(1, ladder(0.1), records=[reading(100)])
    assert finding(report_of(one, three), "reader-bound").rank == named


def test_stalls_that_replayed_steps_skip_are_other_work_unless_there_was_only_one():
    def point(stalls):
        windows = {**ladder(0.1), "real": lambda rank, step: 0.1 + 0.3 * stalls(step)}
        return against_one(2, windows).points[1]

    recurring, once = point(lambda step: step % 3 == 0), point(lambda step: 4 <= step < 8)
    assert recurring.resolved == pytest.approx({"other_work": 0.5})
    assert once.lost == pytest.approx(recurring.lost) and not once.resolved
    assert "other_work" not in point(lambda step: False).lost


def test_validation_is_other_work_in_whichever_window_it_falls():
    def timing(rank, step):
        return {"forward": 0.1, "sync" if rank else "other": 0.3 * (step % 3 == 0)}

    two = in_rounds(2, {**ladder(0.1), "real": timing, "cached": timing})
    two.ranks[0].steps["validation_s"] = two.ranks[0].steps["other_s"]
    report = report_of(in_rounds(1, ladder(0.1)), two)
    assert report.points[1].resolved == pytest.approx({"other_work": 0.5})
    assert report.points[1].reader_share == pytest.approx(0)


def test_windows_with_unlike_batches_resolve_nothing():
    two = in_rounds(2, ladder(0.2, 0.2, 0.1))
    for rank in two.ranks:
        rank.steps["samples"][STEPS:] *= 2
    assert not report_of(in_rounds(1, ladder(0.1)), two).points[1].resolved


def test_a_launch_with_no_rounds_claims_only_large_shares_and_none_if_others_are_far_below_zero():
    def point(*times):
        return report_of(launch(1, ladder(0.1)), launch(4, ladder(*times))).points[1]

    quiet = point(0.2, 0.2, 0.15, 0.14)
    assert quiet.resolved.keys() == {"communication", "contention"}
    assert not any(quiet.lost_intervals.values())
    assert not point(0.2, 0.24, 0.2, 0.27).resolved.keys() - {"contention"}


def test_an_interval_too_wide_to_mean_anything_is_put_in_words():
    assert fps_cell(100, (90, 111)).short_aside == "\u00b111%"
    for cell in (fps_cell(100, (11, 918)), share_cell(0.5, (0.05, 4.6))):
        assert "uncertain" in cell.aside and "uncertain" in cell.short_aside
    assert loss_cell(0.6, (0.2, 3.0), humanize.points).short_aside == "(at least 20)"


@pytest.mark.parametrize("spread", [0.005, 0.011, 0.05])
def test_adding_rounds_where_the_first_disagree_leaves_the_interval_its_coverage(spread):
    draw, held, counts = np.random.default_rng(0).normal, 0, set()
    for _ in range(1000):
        gaps = draw(0.1, spread, pacing.MAX_ROUNDS)
        first = [np.ones(FIRST_ROUNDS), 1 - gaps[:FIRST_ROUNDS]]
        gaps = gaps[: FIRST_ROUNDS + pacing.more_rounds(first, spent_s=1, left_s=100)]
        held += abs(gaps.mean() - 0.1) <= stats.two_stage_margin(gaps, FIRST_ROUNDS)
        counts.add(len(gaps))
    assert 940 <= held <= 985
    assert max(counts) == pacing.MAX_ROUNDS or spread < 0.01


def test_intervals_from_one_launch_hold_the_truth_and_noise_is_seldom_a_cause():
    random, held, accused, sweeps = np.random.default_rng(0), 0, 0, 60

    def noisy(devices, times):
        luck, drift = random.normal(1, 0.015), random.normal(1, 0.03, FIRST_ROUNDS)
        # A window's steps in one round share their noise, so steps would not do as the unit.
        speed = {name: luck * drift * random.normal(1, 0.02, FIRST_ROUNDS) for name in times}
        return in_rounds(
            devices,
            {n: lambda _, step, n=n: times[n] * speed[n][step // EACH_ROUND] for n in times},
        )

    for _ in range(sweeps):
        one = noisy(1, {"real": 0.1, "cached": 0.1})
        two = noisy(2, {"real": 0.15, "cached": 0.15, "lockstep": 0.1, "free": 0.1})
        report = report_of(one, two)
        low, high = report.points[1].lost_intervals["communication"]
        held += low <= 1 / 3 <= high
        accused += report.points[1].resolved.keys() != {"communication"}
        assert [found.id for found in report.findings] == ["communication-bound"]
    assert held >= 0.9 * sweeps and accused <= 0.1 * sweeps
