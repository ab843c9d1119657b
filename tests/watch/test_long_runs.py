"""Made-up watched runs, from the stretches that ranks write to the report."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebench
from scalebench.analysis.watched import summarise_watched
from scalebench.rank.counting.ongoing import OngoingCount
from scalebench.rank.counting.tallies import Drawn, Tally
from scalebench.records.layouts import Seen
from scalebench.records.watching import Exited, Hung
from scalebench.store import layout
from scalebench.store.files import Appender
from scalebench.store.reading import read_run
from scalebench.store.stretches import Stretcher
from scalebench.store.watched import watchers_of
from scalebench.store.watched_reading import read_watched
from tests.doubles.watched import BATCH, START_UP_S, in_blocks, steps_of, stretched, write_node

STEPS, EPOCH = 60_000, 20_000
NUMBERS = np.arange(STEPS)
EPOCHS = NUMBERS // EPOCH + 1


def rows(count=STEPS, **columns):
    return stretched(in_blocks(steps_of(count, **{"forward_s": 0.02, **columns}), 500))


def found(report):
    return {finding.id: finding for finding in report.findings}


@given(st.integers(1, 6000), st.integers(20, 900), st.integers(1, 3000), st.integers(0, 99))
def test_stretches_keep_every_sum_however_the_steps_arrive(count, block, epoch, seed):
    random = np.random.default_rng(seed)
    data_s = random.exponential(0.01, count) + (random.random(count) < 0.01)
    steps = steps_of(count, data_s=data_s, forward_s=0.02, epoch=np.arange(count) // epoch + 1)
    kept = stretched(in_blocks(steps, block))
    assert kept["steps"].sum() == count and kept["steps"].min() >= 1
    for name in ("wall_s", "data_s", "samples"):
        assert kept[name] @ kept["steps"] == pytest.approx(steps[name].sum())
    assert kept["end_s"] == pytest.approx(steps["end_s"][np.cumsum(kept["steps"]).astype(int) - 1])


def test_outliers_and_epoch_starts_stay_single_but_cannot_fill_the_disk():
    kept = rows(other_s=np.where(NUMBERS == 54_321, 9.0, 0), epoch=EPOCHS)
    singles = set(np.cumsum(kept["steps"])[kept["steps"] == 1])
    assert {54_322, EPOCH + 1, 2 * EPOCH + 1} <= singles
    assert kept["stall_s"] @ kept["steps"] == pytest.approx(9.0)
    restless = rows(other_s=np.where(NUMBERS % 7, 0, 0.5), epoch=NUMBERS // 5 + 1)
    assert len(restless) < 3 * len(kept)
    assert restless["stall_s"] @ restless["steps"] == pytest.approx(0.5 * STEPS / 7, rel=0.01)


def test_a_stretch_of_slow_steps_is_still_written_within_minutes():
    stretcher = Stretcher()
    stretcher.steps = 10**7
    assert stretcher.add(steps_of(300, forward_s=1.0))["steps"].max() <= 120


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Rank 0 evaluates and saves. Rank 1 reads slowly from epoch 2, and stalls once."""
    evaluating = np.where((NUMBERS % EPOCH == 0) & (NUMBERS > 0), 40.0, 0)
    saving = np.where(NUMBERS % 5000 == 2500, 3.0, 0)
    reading, stall = np.where(EPOCHS > 1, 0.015, 0), np.where(NUMBERS == 45_678, 25.0, 0)
    first = rows(epoch=EPOCHS, validation_s=evaluating, checkpoint_s=saving, sync_s=reading + stall)
    second = rows(epoch=EPOCHS, data_s=reading, backward_s=stall, sync_s=evaluating + saving)
    folder = tmp_path_factory.mktemp("troubled")
    write_node(folder / "a", {0: first}, 2)
    write_node(folder / "b", {1: second}, 2, node=1)
    for node in "ab":
        shutil.copytree(folder / node, folder / "both", dirs_exist_ok=True)
    return folder


def test_the_wall_time_is_counted_once_and_in_the_right_epoch(troubled):
    report = scalebench.load(troubled / "both")
    spent = {"training": 1200, "data": 600, "evaluation": 80, "checkpoints": 36, "stalls": 25}
    spent |= {"start_up": START_UP_S, "shut_down": 1}
    assert report.watch.spent_s == pytest.approx(spent, abs=0.05)
    epochs = report.watch.epochs
    assert [(e.epoch, e.steps) for e in epochs] == [(1, EPOCH), (2, EPOCH), (3, EPOCH)]
    assert [round(e.spent_s["evaluation"]) for e in epochs] == [40, 40, 0]
    assert [round(e.spent_s["stalls"]) for e in epochs] == [0, 0, 25]
    assert report.watch.longest_steps[2].step == 45_679
    (point,) = report.points
    assert (report.status, point.steps, point.nodes, point.global_batch) == ("ok", STEPS - 1, 2, 16)
    assert point.fps == pytest.approx(2 * BATCH * STEPS / 1941, rel=1e-3)
    slowdown = found(report)["slowdown"]
    assert (slowdown.phase, slowdown.rank) == ("data", 1) and "From epoch 2" in slowdown.message
    assert "straggler" not in found(report)


def test_a_node_alone_gives_no_fps_and_still_finds_the_slowdown(troubled):
    report = scalebench.load(troubled / "b")
    assert (report.status, report.points[0].fps) == ("partial", None)
    assert [rank.rank for rank in report.points[0].ranks] == [1]
    assert "slowdown" in found(report) and any("copy them" in note for note in report.notes)


def test_a_watched_run_is_shown_exported_and_compared(troubled, cli):
    run = troubled / "both"
    said = cli("report", run).said
    assert "Where the wall time went" in said and "The job exited with 0." in said
    lines = cli("report", run, "--csv").out.splitlines()
    column = lines[0].split(",").index("steps")
    assert sum(int(line.split(",")[column]) for line in lines[1:]) == 2 * (STEPS - 1)
    assert "scalebench watch -- train.py" in cli("report", run, "--markdown").out
    assert "holds stretches" in cli("report", run, "--trace", "t.json").said
    assert "is a watched run" in cli("predict", run, "--gpus", "4").said
    assert cli("compare", run, run, "--json").json["sizes"][0]["runs"][1]["ratio"] == 1


def test_checkpoints_in_ever_longer_stretches_are_no_slowdown(tmp_path):
    write_node(tmp_path, {0: rows(checkpoint_s=np.where(NUMBERS % 100 == 99, 1.0, 0))}, 1)
    report = scalebench.load(tmp_path)
    assert "slowdown" not in found(report)
    assert report.watch.spent_s["checkpoints"] == pytest.approx(600)


def test_noise_just_before_an_epoch_does_not_hide_that_the_slowdown_began_with_it(tmp_path):
    numbers = NUMBERS[:450]
    noise, reading = np.isin(numbers, (298, 299)) * 0.02, (numbers >= 300) * 0.02
    write_node(tmp_path, {0: rows(450, epoch=numbers // 300 + 1, data_s=reading, other_s=noise)}, 1)
    assert "From epoch 2" in found(scalebench.load(tmp_path))["slowdown"].message


def test_late_trouble_shows_in_the_recent_steps_though_the_whole_dilutes_it(tmp_path):
    late = np.where(NUMBERS > 58_500, 0.5, 0)
    ranks = {0: rows(forward_s=1.0, sync_s=late), 1: rows(forward_s=1 + late)}
    hot = {"throttle": ("thermal",), "clock_mhz": 900.0}
    write_node(tmp_path, ranks, 2, code=None, card=lambda r, s: hot if r and s > 58_500 else {})
    whole, recent = scalebench.load(tmp_path), read_watched(read_run(tmp_path), 3600)
    assert (whole.status, whole.watch.state) == ("partial", "open")
    assert not {"straggler", "throttling"} & found(whole).keys()
    live = found(summarise_watched(recent))
    assert live["straggler"].rank == live["throttling"].rank == live["slowdown"].rank == 1
    assert "From step 58,4" in live["slowdown"].message.replace("584", "58,4")


@pytest.mark.parametrize(("every", "is_straggler"), [(300, False), (20, True)])
def test_one_stall_makes_no_straggler_but_many_do(tmp_path, every, is_straggler):
    stall = np.where(NUMBERS[:400] % every == every - 1, 9.0, 0)
    write_node(tmp_path, {0: rows(400, sync_s=stall), 1: rows(400, other_s=stall)}, 2)
    assert ("straggler" in found(scalebench.load(tmp_path))) == is_straggler


def test_restarts_join_and_another_number_of_ranks_counts_only_in_the_wall_time(tmp_path):
    short = rows(100)
    write_node(tmp_path, {0: short, 1: short}, 2, code=1)
    write_node(tmp_path, {0: short, 1: short}, 2, at_s=100, code=1)
    write_node(tmp_path, {0: rows(50, forward_s=0.01)}, 1, at_s=200)
    report = scalebench.load(tmp_path)
    assert (report.status, report.watch.restarts) == ("ok", 2)
    assert (report.points[0].devices, report.points[0].steps) == (2, 198)
    assert report.points[0].fps == pytest.approx(2 * BATCH / 0.02)
    assert [epoch.epoch for epoch in report.watch.epochs] == [1, 2, 3]
    assert report.watch.spent_s["start_up"] == pytest.approx(3 * START_UP_S, abs=0.1)


@pytest.mark.parametrize(("code", "part"), [(143, "stalls"), (0, "shut_down")])
def test_a_hang_that_the_job_never_leaves_is_a_stall(tmp_path, code, part):
    write_node(tmp_path, {0: rows(100)}, 1, code=None)
    (watcher,) = watchers_of(tmp_path)
    with closing(Appender(layout.telemetry(watcher.folder, 0))) as out:
        out.write(Hung(quiet_s=300, steps=100, process="process0"))
        out.write(Exited(at_s=START_UP_S + 2 + 3600, code=code))
    report = scalebench.load(tmp_path)
    assert report.watch.spent_s[part] == pytest.approx(3600)
    assert report.watch.wall_s == pytest.approx(START_UP_S + 2 + 3600)
    assert "left running" in found(report)["hang"].action


def test_jobs_side_by_side_are_no_restarts_and_their_time_counts_once(tmp_path):
    write_node(tmp_path, {0: rows(500)}, 1)
    write_node(tmp_path, {0: rows(100)}, 1, at_s=1)
    report = scalebench.load(tmp_path)
    assert (report.watch.restarts, report.points[0].steps) == (0, 499)
    assert report.watch.wall_s == pytest.approx(START_UP_S + 10 + 1, abs=0.1)
    assert any("1 other job" in note for note in report.notes)


@pytest.mark.parametrize(
    ("seen", "fps", "finding"),
    [
        (Seen(fed="same", mesh_peers=(0, 1), update=BATCH), BATCH / 0.02, None),
        (Seen(fed=None), None, "not-data-parallel"),
    ],
)
def test_the_layout_is_settled_when_the_run_is_read(tmp_path, seen, fps, finding):
    write_node(tmp_path, {0: rows(50), 1: rows(50)}, 2, seen=seen)
    report = scalebench.load(tmp_path)
    assert report.points[0].fps == (fps and pytest.approx(fps))
    assert list(found(report)) == ([finding] if finding else [])


def test_a_late_change_in_the_loop_is_counted_by_a_rule_of_its_own():
    plain = Tally(1, 1, 1, (8, 3, 0), 0, True, 8, drawn=Drawn(8, 1))
    with_critic = plain._replace(calls=2, whole=16, totals=(16, 6, 0), adversarial=True)
    count, samples = OngoingCount(None), []
    for tallies in ([plain] * 300, [plain, with_critic, with_critic]):
        count.revised(tallies, is_last=False)
        samples += count.count(tallies)[0]
    assert samples == [8] * 303
