"""Each hole in PyTorch's launcher, planted on real ranks."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import FAULTY, SHORT, Program, finding


@pytest.fixture
def failure_of(sweep):
    def run(fault, settings=(), is_late=False, **options):
        before = set(psutil.Process().children(recursive=True))
        options = {"fault": fault, "size": 3, **options}
        report = sweep(FAULTY, gpus=3, options=options, **dict(settings))
        (point,) = report.points
        if is_late:
            assert (report.status, point.status, point.steps) == ("partial", "ok", 3)
        else:
            assert (report.status, point.status, point.fps) == ("failed", "failed", None)
        # All that may be new is the agent's forkserver and its resource tracker.
        new = set(psutil.Process().children(recursive=True)) - before
        assert not [p for p in new if p.is_running() and p.parent().parent().ppid() == os.getpid()]
        return point.controlled_failure if is_late else point.failure

    return run


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        ("raise", "exception", "ValueError: planted"),
        ("oom", "out-of-memory", "out of memory"),
        ("cpu-oom", "out-of-memory", "allocate"),
        ("segfault", "signal", "SIGSEGV"),
        ("sigill", "signal", "SIGILL"),
        ("sigkill", "signal", "SIGKILL"),
        ("exit", "early-exit", "exit(0)"),
        ("hard-exit", "early-exit", "code 0"),
    ],
)
def test_the_rank_that_caused_it_is_named(failure_of, fault, kind, cause):
    failure = failure_of(fault)
    assert (failure.rank, failure.kind) == (1, kind)
    assert cause in failure.message and "\n" not in failure.message
    assert "about to fail" in Path(failure.log).read_text()
    assert ("--batch-size 16" in failure.action) == (kind == "out-of-memory")
    assert ("out of memory" in failure.action) == (fault in ("sigill", "sigkill"))


def test_an_exit_after_the_last_collective_is_no_success(failure_of):
    failure = failure_of("hard-exit", {"explain": False}, at=5, **{"in": "optimizer"})
    assert (failure.rank, failure.kind) == (1, "early-exit")


@pytest.mark.parametrize(
    ("fault", "cause"), [("raise", "loader worker, ValueError"), ("sigkill", "DataLoader worker")]
)
def test_a_loader_worker_fails_its_own_rank(failure_of, fault, cause):
    failure = failure_of(fault, {"workers": 1}, at=70, **{"in": "worker"})
    assert (failure.rank, failure.kind) == (1, "exception")
    assert cause in failure.message
    assert fault != "raise" or "the faulty line" in failure.where


@pytest.mark.parametrize(
    "options",
    [{"rank": 2}, {"rank": 0, "in": "backward"}, {"rank": 1, "at": 16, "is_late": True}],
    ids=["in forward", "in backward", "while the others run free"],
)
def test_a_hang_is_ended_with_the_stuck_ranks_stack(failure_of, options):
    failure = failure_of("hang", {"stall_timeout": 2}, **options)
    assert (failure.rank, failure.kind) == (options["rank"], "hang")
    assert "sleep_for_ever" in failure.stack[0] and "faulty.py" in failure.where
    assert "sleep_for_ever" in Path(failure.log).read_text()


def test_a_hung_loader_is_told_from_a_hung_model(failure_of):
    failure = failure_of("hang", {"stall_timeout": 2, "workers": 1}, at=70, **{"in": "worker"})
    assert (failure.rank, failure.kind) == (1, "hang")
    assert "data loader" in failure.message


def test_a_stopped_rank_is_named_and_killed(failure_of):
    failure = failure_of("stop", {"stall_timeout": 2})
    assert (failure.rank, failure.kind) == (1, "hang")
    assert "stopped" in failure.message


def test_a_start_that_never_ends_has_a_deadline(failure_of):
    failure = failure_of("hang", {"start_timeout": 15, "stall_timeout": 1}, at=1)
    assert (failure.rank, failure.kind) == (1, "hang")
    assert "--start-timeout" in failure.action


def test_a_slow_first_step_is_no_hang(sweep):
    options = {"fault": "pause", "at": 1}
    assert sweep(FAULTY, gpus=2, stall_timeout=2, options=options, explain=False).status == "ok"


def test_a_failure_is_not_retried_into_success_and_its_steps_are_kept(sweep, tmp_path):
    once = {"unless": tmp_path / "failed", "mark": tmp_path / "failed"}
    options = {"fault": "sigkill", "at": 8, **once}
    report = sweep(FAULTY, gpus=2, steps=9, explain=False, options=options, write_in_place=True)
    assert report.status == "failed"
    assert report.points[0].failure.steps_saved == 5


def test_a_failed_size_is_a_row_and_the_others_still_run(cli):
    done = cli("run", FAULTY, "--gpus", "1,2,3", *SHORT, "--set", "fault=raise", "--out", "run")
    assert done.code == 1
    assert "failed: exception on rank 1" in done.out and "the faulty line" in done.said
    assert "[red]fault[/red] \\x1b[2J" in done.out and "\x1b" not in done.out + done.err
    report = cli("report", "run", "--json").json
    assert report["status"] == "partial"
    assert [point["status"] for point in report["points"]] == ["ok", "failed", "ok"]


@pytest.mark.parametrize("place", ["loss", "build"])
def test_fps_is_shown_when_the_baseline_fails(sweep, place):
    one, two = sweep(FAULTY, options={"fault": "raise", "size": 1, "rank": 0, "in": place}).points
    assert one.status == "failed"
    assert two.fps > 0 and two.linearity is two.lost is None


def test_a_non_finite_loss_is_reported(sweep):
    found = finding(sweep(FAULTY, gpus=2, options={"fault": "nan"}), "non-finite-loss")
    assert found.rank == 1 and "step 1" in found.message


def in_namespace(flags, script):
    if not shutil.which("unshare") or subprocess.run(["unshare", flags, "true"]).returncode:
        pytest.skip("needs the right to make a namespace")
    return ["unshare", flags, "sh", "-c", f'{script} && exec "$@"', "sh"]


def test_a_hostname_that_does_not_resolve_is_no_obstacle(tmp_path):
    prefix = in_namespace("-un", "hostname nowhere.invalid && ip link set lo up")
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    program = Program("run", "tiny", "--gpus", "2", *SHORT, cwd=tmp_path, prefix=prefix)
    assert program.finish() == 0, program.err


def test_a_full_disk_is_named_and_what_was_measured_opens(tmp_path):
    (tmp_path / "disk").mkdir()
    prefix = in_namespace("-m", "mount -t tmpfs -o size=200k none disk")
    flags = ["--gpus", "1,2", *SHORT, "--steps", "5000", "--out", "disk/run", "--json"]
    program = Program("run", "tiny", *flags, cwd=tmp_path, prefix=prefix)
    assert program.finish() == 1
    assert "disk is full" in program.said and "Traceback" not in program.said
    assert json.loads(program.out)["points"][0]["failure"]["steps_saved"] > 100
    assert program.leaves_nothing()
