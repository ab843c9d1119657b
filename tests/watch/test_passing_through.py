"""The job's streams, signals and exit code, with shell scripts for jobs."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time

import pytest

import scalebench
from scalebench.cli.watching import Margin
from scalebench.progress import Notice, Tick
from scalebench.records.watching import Alerted
from scalebench.results import Finding
from scalebench.store.watched import Watcher
from scalebench.sweep.monitor import Monitor
from scalebench.sweep.watching import watch_request

WATCH = [sys.executable, "-m", "scalebench", "watch"]
COUNTS_SIGNALS = """
import signal, sys
for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
    signal.signal(getattr(signal, name), lambda n, _: print(signal.Signals(n).name, flush=True))
print("ready", *(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)), flush=True)
print("read", input(), flush=True)
sys.exit(7)
"""


def test_a_terminal_stays_one_and_each_signal_arrives_once(tmp_path):
    ours, theirs = pty.openpty()
    words = ["setsid", "--ctty", *WATCH, "--", sys.executable, "-c", COUNTS_SIGNALS]
    watcher = subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path)
    os.close(theirs)
    shown = b""

    def wait_for(word, times=1):
        nonlocal shown
        while shown.count(word) < times:
            shown += os.read(ours, 4096)
        # A second copy of the signal would come within this time.
        time.sleep(0.5)

    wait_for(b"ready True True True")
    os.write(ours, b"\x03")
    wait_for(b"SIGINT")
    os.killpg(watcher.pid, signal.SIGTERM)
    wait_for(b"SIGTERM")
    watcher.send_signal(signal.SIGUSR1)
    wait_for(b"SIGUSR1")
    watcher.send_signal(signal.SIGTERM)
    wait_for(b"SIGTERM", 2)
    os.write(ours, b"this\n")
    wait_for(b"read this")
    from_job = shown.partition(b"read this")[0]
    assert [from_job.count(name) for name in (b"SIGINT", b"SIGTERM", b"SIGUSR1")] == [1, 2, 1]
    wait_for(b"Saved in")
    assert watcher.wait() == 7
    os.close(ours)


def test_the_job_outlives_a_killed_watcher(tmp_path):
    words = [*WATCH, "--out", "run", "--", "sh", "-c", "echo ready; read line; echo $line"]
    watcher = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path)
    assert watcher.stdout.readline() == b"ready\n"
    watcher.kill()
    watcher.wait()
    assert watcher.communicate(b"still here\n")[0] == b"still here\n"
    assert scalebench.load(tmp_path / "run").watch.state == "open"


def test_with_no_room_on_the_disk_the_job_runs_and_json_stays_alone_on_stdout(tmp_path):
    done = subprocess.run(
        [*WATCH, "--json", "--", "sh", "-c", "echo its own; exit 5"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=False,
    )
    assert (done.returncode, json.loads(done.stdout)["status"]) == (5, "failed")
    assert "The job runs unwatched.\nits own\n" in done.stderr


def test_the_api_gives_the_jobs_code_and_refuses_mistakes_before_it_starts(tmp_path):
    report = scalebench.watch(["A=9", "sh", "-c", "kill -$A $$"], out=tmp_path / "run")
    assert (report.watch.exit_code, report.points[0].failure.kind) == (137, "signal")
    report = scalebench.watch(["true"], out=tmp_path / "quiet")
    assert (report.status, report.watch.exit_code) == ("failed", 0)
    assert "No training step" in report.points[0].failure.message
    marker = ["touch", str(tmp_path / "started")]
    for line, out, message in (
        (marker, tmp_path / "run", "already holds a run"),
        (marker, tmp_path, "not empty"),
        ([], None, "Write the line"),
        (["no-such-program"], None, "no-such-program"),
    ):
        with pytest.raises(scalebench.UsageError, match=message):
            scalebench.watch(line, out=out)
    assert not (tmp_path / "started").exists()


def test_in_a_file_a_status_waits_for_the_jobs_line_but_not_for_a_bar(capfd):
    margin = Margin()
    os.write(2, b"half a ")
    margin(Tick("step 2"))
    os.write(2, b"line\n\r 10%")
    margin(Tick("step 3"))
    assert capfd.readouterr().err == "half a line\n\r 10%\nscalebench: step 3\n"


def test_an_alert_is_not_held_back_by_a_line_that_never_ends(capfd, monkeypatch):
    monkeypatch.setattr("scalebench.cli.watching._PATIENCE_S", 0.05)
    os.write(2, b"saving... ")
    Margin()(Notice("hang"))
    assert capfd.readouterr().err == "saving... \nscalebench: hang\n"


def test_a_finding_is_raised_once_while_it_lasts_and_again_when_it_returns(tmp_path):
    said = []
    monitor = Monitor(Watcher(tmp_path), watch_request(["true"], {}), said.append)
    slow = [Finding(id="slowdown", devices=1, phase="data", message="Slow.", action="Look.")]
    looks = {0: slow, 1: [], 2: slow, 3: slow, 4: [], 5: slow, 6: slow, 900: slow, 2000: []}
    for now_s, findings in {**looks, 9000: slow, 9001: slow}.items():
        monitor.alert(findings, now_s, now_s)
    monitor.close()
    assert [alert.steps for alert in Watcher(tmp_path).all(Alerted)] == [3, 9001]
    assert len(said) == 2
