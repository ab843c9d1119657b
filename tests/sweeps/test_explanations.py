"""Large faults, planted on real ranks, must get the right verdict."""

import subprocess
import sys

import pytest

import scalebench
from tests.support import PLANTED, finding

pytestmark = pytest.mark.quiet

OF_THE_MACHINE = {"noisy-machine", "oversubscribed"}


@pytest.fixture
def planted(sweep, tmp_path):
    def run(settings=(), **options):
        (tmp_path / "disk").touch()
        given = {"data": tmp_path / "disk", "steps": 5, "warmup": 3, **dict(settings)}
        if "epochs" in given:
            given.update(steps=None, warmup=None, explain=False)
        report = sweep(PLANTED, options=options, **given)
        assert report.status == "ok"
        return report

    return run


def largest_cause(report):
    lost = report.points[-1].lost
    return max(lost, key=lost.get)


@pytest.mark.alone
def test_a_healthy_job_gets_no_finding(planted):
    report = planted({"workers": 1}, step=250, read=50)
    assert {found.id for found in report.findings} <= {*OF_THE_MACHINE, "unexplained"}


def test_a_shared_disk_is_the_readers_fault_though_ranks_wait_in_backward(planted):
    report = planted({"workers": 1, "gpus": "1,3"}, step=100, disk=90)
    assert largest_cause(report) == "reader"
    assert report.findings[0].id == "reader-bound" and "storage" in report.findings[0].action
    point = report.points[1]
    assert point.fps_without["reader"] > 1.5 * point.fps
    assert point.reader_ceiling_fps < point.fps_without["reader"]


def test_a_job_starved_at_every_size_is_told_so_and_a_full_queue_does_not_hide_it(planted):
    report = planted({"workers": 2, "prefetch": 4, "steps": 6}, step=80, read=400)
    assert finding(report, "reader-bound", devices=1)
    found = finding(report, "reader-bound", devices=2)
    assert "starved as well" in found.message and "Use --workers" in found.action
    assert found.cost > 0.4 and not found.confirmed


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_a_slow_rank_is_named(planted, where):
    report = planted({"gpus": "1,3", "steps": 3}, step=80, slow=150, slow_rank=2, slow_in=where)
    assert largest_cause(report) == "straggler"
    assert (report.findings[0].id, report.findings[0].rank) == ("straggler", 2)
    ranks = report.points[1].ranks
    assert max(ranks, key=lambda rank: rank.free_step_s).rank == 2


def test_without_the_experiment_the_timers_still_name_a_slow_rank(planted):
    report = planted({"explain": False}, step=80, slow=150, slow_rank=1)
    assert report.points[1].lost is None
    assert finding(report, "straggler").rank == 1


@pytest.mark.parametrize(
    ("options", "settings", "cause", "id"),
    [
        ({"step": 80, "link": 150}, {}, "communication", "communication-bound"),
        ({"step": 80, "crowd": 120}, {}, "contention", "contention"),
        ({"step": 120}, {"global_batch_size": 8}, "small_batch", "small-batch"),
    ],
)
def test_each_cause_is_found(planted, options, settings, cause, id):
    report = planted({"steps": 3, **settings}, **options)
    assert (largest_cause(report), report.findings[0].id) == (cause, id)


def test_a_reader_that_doubles_from_the_second_epoch(planted):
    report = planted({"epochs": 3, "gpus": 2}, step=20, read=40, read_later=160, batches=8)
    found = finding(report, "slowdown")
    assert found.phase == "data" and "From epoch 2" in found.message
    first, second, _ = report.points[0].epochs
    assert (first.steps, second.epoch) == (8, 2) and first.fps > second.fps


def test_workers_that_restart_each_epoch(planted):
    settings = {"epochs": 3, "gpus": 1, "workers": 1}
    report = planted(settings, step=40, restart=500, loader="ready", batches=6)
    assert "persistent_workers=True" in finding(report, "epoch-restart").action
    assert not finding(report, "reader-bound") and not finding(report, "periodic-stall")


def test_a_periodic_stall_has_its_period_and_rank(planted):
    settings = {"steps": 20, "gpus": 2, "explain": False}
    report = planted(settings, step=30, stall=400, stall_every=5, slow_rank=1)
    found = finding(report, "periodic-stall")
    assert found.rank == 1 and "every 5 steps" in found.message


def test_garbage_collection_is_named(planted):
    report = planted({"steps": 12, "gpus": 2, "explain": False}, step=20, garbage_every=4)
    found = finding(report, "gc-pauses")
    assert found.rank == 0 and found.where.endswith("gc.collect()")


@pytest.mark.alone
def test_other_load_and_debug_settings_are_noticed(planted, monkeypatch):
    monkeypatch.setenv("TORCH_DISTRIBUTED_DEBUG", "DETAIL")
    monkeypatch.setenv("API_TOKEN", "secret")
    cores = scalebench.probes.host.usable_cores()
    # Detached from this process, whose descendants count as scalebench's own.
    spin = "import os,time\nif pid := os.fork(): print(pid); os._exit(0)\nos.close(1)\n"
    spin += "end = time.time() + 60\nwhile time.time() < end: pass"
    pids = [
        subprocess.check_output([sys.executable, "-c", spin]) for _ in range(1 + int(cores) // 4)
    ]
    try:
        report = planted({"gpus": 1, "steps": 12}, step=100)
    finally:
        subprocess.run(["kill", *(pid.strip() for pid in pids)], check=True)
    assert finding(report, "noisy-machine")
    assert "TORCH_DISTRIBUTED_DEBUG" in finding(report, "debug-setting").message
    assert "secret" not in str(report.to_dict())
