import signal
import sys
import uuid

import pytest

from tests.support import ROOT, Program, marked_processes, wait_until

FOREIGN = [
    "--",
    sys.executable,
    ROOT / "tests" / "fixtures" / "foreign.py",
    "{device_ids}",
    "{batch}",
]
RUN = ["run", "--from-log", "--gpus", "1,2", "-b", "10", "--steps", "8", "--out", "run"]
ONCE = [*RUN, "--device", "cpu", "--repeats", "1"]


@pytest.fixture
def marker(monkeypatch):
    monkeypatch.setenv("TEST_MARKER", mark := uuid.uuid4().hex)
    yield
    assert not marked_processes(mark)


def test_a_command_gets_its_devices_and_is_stopped_after_the_window(
    cli, tmp_path, marker, monkeypatch
):
    monkeypatch.setenv("TOPS_VISIBLE_DEVICES", "4,5,6")
    done = cli(*RUN, "--device", "gcu", "--device-ids", "2,1", "--repeats", "2", "--json", *FOREIGN)
    one, two = done.json["points"]
    assert done.code == 0 and (one["fps"], two["linearity"]) == pytest.approx((100, 0.8))
    assert (two["steps"], two["warmup_steps"], two["launches"]) == (8, 1, 2)
    trial = tmp_path / "run" / "trials" / "n2-r0-a0"
    assert "visible: 6,5 ids: 6,5" in (trial / "output.log").read_text()
    assert (trial / "node-0.jsonl").read_text()


@pytest.mark.parametrize(
    ("fault", "kind", "said"),
    [
        ("raise", "out-of-memory", "MemoryError: the card is out of memory"),
        ("swallowed", "exception", "ValueError: token=***"),
        ("segv", "signal", "SIGSEGV"),
        ("hang", "hang", "It printed: stuck"),
        ("mute", "early-exit", "no speed in a known format"),
    ],
)
def test_a_failed_size_is_named_and_the_others_stand(cli, marker, fault, kind, said):
    stall = ["--stall-timeout", "3"] * (fault == "hang")
    done = cli(*ONCE, *stall, "--json", *FOREIGN, fault)
    one, two = done.json["points"]
    assert (done.code, one["status"], two["fps"]) == (1, "ok", None)
    assert two["failure"]["kind"] == kind and said in two["failure"]["message"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_nothing_outlives_scalebench(cli, tmp_path, number, code):
    program = Program(*ONCE, *FOREIGN, "deaf" if code < 0 else "hang", cwd=tmp_path)
    output = tmp_path / "run" / "trials" / "n2-r0-a0" / "output.log"
    assert wait_until(lambda: output.exists() and "stuck" in output.read_text())
    program.process.send_signal(number)
    assert program.finish() == code and program.leaves_nothing()
    saved = cli("report", "run", "--json").json
    assert (saved["status"], saved["points"][0]["fps"]) == ("partial", pytest.approx(100))


def test_secrets_are_not_stored_and_a_resume_needs_them_again(cli, tmp_path):
    command = [*ONCE, "--resume", *FOREIGN, "none", "--api-key", "hunter2"]
    assert "hunter2" not in cli(*command).said
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*.json*"))
    assert "whole command" in cli("run", "--resume", "--out", "run").said
    assert cli(*command).code == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("resnet50", "comes after --"),
        ("-- no-such-program", "not a program"),
        ("-- A=1 true", "-- env NAME=VALUE"),
        ("-- true {batch}", "Give -b"),
        ("--workers 2 -- true", "does not apply"),
        (r"--pattern (?P<fps>\d) -- true", "--fps-is"),
    ],
)
def test_mistakes(cli, arguments, said):
    done = cli("run", "--from-log", *arguments.split())
    assert done.code == 2 and said in done.said


def test_a_progress_bar_gives_way_to_the_final_report(cli, tmp_path):
    (tmp_path / "train.sh").write_text(
        "for i in 1 2 3; do printf ' 30%%|# | %s/3 [00:0%s<00:01, 1it/s]\\r' $i $i; done\n"
        "sleep 0.3; echo \"{'train_samples_per_second': 40.0, 'train_loss': 1.0}\"\n"
    )
    done = cli(
        "run", "--from-log", "--gpus", "1", "--repeats", "1", "--json", "--", "sh", "train.sh"
    )
    assert done.json["points"][0]["fps"] == pytest.approx(40)
