"""A job that stands still for a while: stopped, frozen with scalebench, or suspended."""

import json
import os
import signal
import sys
import time

import psutil
import pytest

import scalebench
from scalebench.analysis.pauses import deserves_another_launch
from scalebench.launch import pauses
from scalebench.launch.pauses import Clocks, PauseWatch
from scalebench.records import Paused
from scalebench.store.reading import read_run
from scalebench.sweep.session import Session
from tests.doubles.runs import built, ladder, launch, run_of
from tests.doubles.saved import save
from tests.support import FAULTY, Program, finding, wait_until

quick = pytest.mark.quick


@pytest.fixture
def watch(monkeypatch):
    """A watch of two processes, whose clocks and states the test sets."""
    clocks = [Clocks(0, 0, 0)]
    monkeypatch.setattr(pauses, "read_clocks", lambda: clocks[0])
    made = PauseWatch(lambda: (1, 2))
    made.seen = []
    made._record = made.seen.append

    def passes(seconds, *stopped, wall_s=0.0, cpu_s=0.0, looks=1):
        monkeypatch.setattr(pauses, "is_stopped", lambda pid: pid in stopped)
        for _ in range(looks):
            now = clocks[0]
            clocks[0] = Clocks(now[0] + seconds, now[1] + seconds + wall_s, now[2] + cpu_s)
            made.look()

    made.passes = passes
    return made


def lengths(seen):
    return [(pause.what, round(pause.length_s, 1)) for pause in seen]


@quick
def test_time_that_scalebench_loses_is_a_pause_unless_it_was_busy(watch):
    watch.passes(2, cpu_s=1)
    watch.passes(0.1, wall_s=-3600)
    watch.passes(60.1)
    watch.passes(0.1, wall_s=600)
    assert lengths(watch.seen) == [("scalebench", 60), ("machine", 600)]
    assert watch.now_s() == pytest.approx(2.3)


@quick
def test_the_clock_waits_only_while_every_rank_is_stopped(watch):
    watch.passes(0.1, 1, looks=10)
    assert (watch.now_s(), watch.held_s) == pytest.approx((1, 0))
    watch.passes(0.1, 1, 2, looks=21)
    watch.passes(30.1, 1, 2)
    assert (watch.now_s(), watch.held_s) == pytest.approx((1.1, 2.1))
    watch.passes(0.1)
    assert lengths(watch.seen) == [("scalebench", 30), ("job", 3.2)] and not watch.held_s


@quick
def test_a_process_that_training_does_not_wait_for_is_no_lasting_pause(watch):
    for _ in range(50):
        watch.passes(0.1, 2)
        watch.saw_progress()
    assert lengths(watch.seen) == [("job", 0.2)]


def paused_run(tmp_path, seen, window="real", at=10, long_s=20.0, workers=0, steps=40):
    """Two ranks of a true linearity of 80%, with one long step. Its start is at time 0."""
    windows = ladder(0.125, 0.125, 0.1)
    usual = windows[window]
    windows[window] = lambda _, step: long_s if step == at else usual
    before_s = 0.125 * (at + steps * list(windows).index(window))
    more = {"steps": steps, "built": built(workers)}
    two = launch(2, windows, telemetry=seen, clock=lambda _: -before_s, **more)
    return save(run_of(launch(1, ladder(0.1), **more), two), tmp_path / "run")


@quick
@pytest.mark.parametrize("window", ["real", "cached"])
@pytest.mark.parametrize("what", ["job", "scalebench", "machine"])
def test_no_figure_includes_a_pause(tmp_path, what, window):
    report = scalebench.load(paused_run(tmp_path, [Paused(what, 0.01, 19.9, 19.9)], window))
    point = report.points[1]
    assert (point.linearity, point.lost["communication"]) == pytest.approx((0.8, 0.2))
    assert point.steps == (38 if window == "real" else 40) and report.status == "ok"
    assert "19.9 s" in finding(report, "paused", 2).message


@quick
def test_a_jobs_own_long_step_counts(tmp_path):
    report = scalebench.load(paused_run(tmp_path, []))
    assert report.points[1].linearity < 0.2 and not finding(report, "paused")


@quick
def test_steps_that_went_on_while_scalebench_was_stopped_count(tmp_path):
    folder = paused_run(tmp_path, [Paused("scalebench", 0, 2, 2)], long_s=0.125)
    assert scalebench.load(folder).points[1].steps == 40


@quick
def test_batches_that_were_read_during_the_pause_flatter_nothing(tmp_path):
    folder = paused_run(tmp_path, [Paused("job", 0.01, 19.9, 19.9)], workers=3)
    # The step, the next, a queue of six, and one more to make whole rounds of the workers.
    assert scalebench.load(folder).points[1].steps == 40 - 9


@quick
def test_a_window_with_little_left_gives_no_figure_and_is_measured_again(tmp_path):
    folder = paused_run(tmp_path, [Paused("job", 0.01, 19.9, 19.9)], at=1, steps=3)
    report, run = scalebench.load(folder), read_run(folder)
    assert report.points[1].fps is None and "too few steps" in " ".join(report.notes)
    data = list(run.trials.values())[1]
    assert [deserves_another_launch(data, run.request, n) for n in range(3)] == [True, True, False]


@quick
@pytest.mark.parametrize(("steps", "launches"), [(None, 2), (40, 1)])
def test_the_budget_pays_for_one_launch_and_for_no_pause(watch, monkeypatch, steps, launches):
    made = []

    def supervise(*_):
        stops = [] if made else [Paused("job", -30, -10, 20)]
        watch.passes(0.1, looks=300 if stops else 100)
        made.append(launch(2, {"real": 0.1}, telemetry=stops))
        return made[-1]

    monkeypatch.setattr(Session, "_supervise", supervise)
    request = run_of(launch(2, {}), steps=steps).request
    session = Session(request, None, None, None, lambda _: None, 0, clock=watch)
    assert session._despite_pauses(None, 10, None) is made[-1]
    assert (len(made), session.now_s()) == pytest.approx((launches, 10))


PAUSING = """
import itertools, os, signal, subprocess, time
for step in itertools.count(1):
    began = time.monotonic()
    if step == 5:
        subprocess.Popen(["sh", "-c", f"sleep 2; kill -CONT {os.getpid()}"])
        os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(0.05)
    cost = 0.1 if step != 5 else time.monotonic() - began
    print(f"[TRAIN] epoch: 1, iter: {step}/999, loss: 1, lr: 0.1, batch_cost: {cost:.4f}, "
          f"reader_cost: 0.001, ips: {10 / cost:.4f} samples/sec | ETA 00:00:01")
"""


def test_a_stopped_command_is_no_hang_and_is_measured_again(cli, tmp_path):
    (tmp_path / "job.py").write_text(PAUSING)
    flags = "--from-log --gpus 1 --device cpu --steps 24 --warmup 1 --repeats 1 --stall-timeout 1.5"
    done = cli("run", *flags.split(), "--json", "--", sys.executable, "job.py")
    assert done.code == 0 and done.json["points"][0]["fps"] == pytest.approx(100)
    (found,) = (each for each in done.json["findings"] if each["id"] == "paused")
    assert "1 launch was repeated" in found["message"] and "left out" in found["message"]


def test_a_job_that_is_never_continued_is_ended_and_not_called_a_hang(cli):
    flags = "--from-log --gpus 1 --device cpu --start-timeout 2 --json"
    done = cli("run", *flags.split(), "--", "sh", "-c", "kill -STOP $$")
    failure = done.json["points"][0]["failure"]
    assert failure["kind"] == "signal" and "not continued" in failure["message"]


def test_ranks_that_are_stopped_alone_and_then_with_scalebench(tmp_path):
    """As by a scheduler. Each stop is longer than the stall timeout."""
    (tmp_path / "job.py").write_text(
        f"import runpy, time\nplain = runpy.run_path({str(FAULTY)!r})['workload']\n"
        "def workload(ctx):\n    made = plain(ctx)\n"
        "    made.model.register_forward_hook(lambda *_: time.sleep(0.03))\n    return made\n"
    )
    flags = "--gpus 2 --device cpu -j 0 --steps 60 --warmup 2 --repeats 1 --stall-timeout 1.5"
    program = Program(
        "run", "job.py", *flags.split(), "--no-explain", "--out", "run", "--json", cwd=tmp_path
    )
    steps, root = tmp_path / "run/trials/n2-r0-a0/rank-0.steps", psutil.Process(program.process.pid)
    for size, with_scalebench in ((1500, []), (5000, [root])):
        assert wait_until(lambda size=size: steps.exists() and steps.stat().st_size > size)
        stopped = with_scalebench + root.children(recursive=True)
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for process in stopped:
                os.kill(process.pid, number)
            time.sleep(2 if number == signal.SIGSTOP else 0)
    assert program.finish() == 0, program.said
    report, (data,) = json.loads(program.out), read_run(tmp_path / "run").trials.values()
    assert {pause.what for pause in data.pauses[0]} >= {"job", "scalebench"}
    assert data.window("real")["wall_s"].max() < 2 <= data.ranks[0].steps["wall_s"].max()
    assert "paused" in {each["id"] for each in report["findings"]}
