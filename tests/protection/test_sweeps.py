"""Whole sweeps of each kind of job, under each kind of protection."""

import os
import sys
from pathlib import Path

import pytest

import scalebench
from scalebench.protection import choice, landlock
from tests.protection.harness import fill, state
from tests.support import ROOT, Program, wait_until

SAVER = str(ROOT / "tests" / "fixtures" / "scripts" / "saver.py")
FILES = """torch.pt target.pt jit.pt model.safetensors array.npy text.txt log.txt both.bin raw.bin
cut.bin copy.pt atomic.pt last.pt previous.pt old.pt checkpoint/inner/weights.pt checkpoint/a
traced.pt exported.pt2 table.txt code.tar rotated-1 rotated-2 model.package sample.png"""
WORKLOAD = """
import os, pathlib, torch
from scalebench import Workload

def workload(ctx):
    if not os.path.exists("corpus.bin"):
        pathlib.Path("corpus.bin").write_text("made")
        print("made the corpus")
    assert pathlib.Path("a").read_text() == "precious a"
    os.mkdir("exp")
    pathlib.Path("exp/readme").touch()
    pathlib.Path("a").write_text("new")
    data = torch.ones(64, 1)
    return Workload(model=torch.nn.Linear(1, 1), data=list(data), loss=lambda m, x: m(x).sum())
"""
# It stops in the middle of its second save, unless the file `go` is there.
COMMAND = """
import os, time
assert open("weights").read() == "precious weights" and os.listdir("old") == ["x"]
for step in range(1, 9):
    with open("weights", "w") as file:
        file.write("half")
        file.flush()
        if step == 2:
            os.remove("old/x")
            os.system("echo new > status")
        if step == 2 and not os.path.exists("../go"):
            print("writing", flush=True)
            time.sleep(600)
    print(f"step {step} 0.1 s/step", flush=True)
"""
FROM_LOG = ["--gpus", 1, "--device", "cpu", "-b", 1, "--warmup", 1, "--repeats", 1, "--from-log"]
FROM_LOG += ["--pattern", r"step (?P<step>\d+) (?P<step_s>\S+) s/step"]


@pytest.fixture
def checkpoints(work, monkeypatch):
    fill(work, *FILES.split())
    (work / "link.pt").symlink_to("target.pt")
    (work / "latest").symlink_to("old.pt")
    monkeypatch.chdir(work)
    return work


def logs(report):
    return [log.read_text() for log in sorted(Path(report.folder).glob("trials/*/rank-0.log"))]


def test_a_script_that_saves_in_every_way(kind, checkpoints, sweep):
    before = state(checkpoints)
    report = sweep([SAVER], gpus=1, batch_size=1, repeats=2)
    assert report.status == "ok", report.points[0].failure
    assert state(checkpoints) == before
    first, *_, last = (log.partition("\n")[0] for log in logs(report))
    assert first.endswith("old.pt") and last.replace("'corpus.npy', ", "") == first != last

    written = Path(report.folder, "written")
    assert any(str(written) in note for note in report.notes)
    assert [path.read_text() for path in written.glob("n1-r0*/**/made.txt")] == ["x" * 4]
    assert [path.read_text() for path in written.glob("n1-r0*/**/unflushed.txt")] == ["kept"]
    phases_s = report.points[0].phases_s
    assert max(phases_s, key=phases_s.get) == "other"


def test_a_script_that_runs_another_program_and_then_dies(kind, checkpoints, sweep):
    before = state(checkpoints)
    failure = sweep([SAVER, "export", "copy", "die"], gpus=1, batch_size=1).points[0].failure
    assert state(checkpoints) == before
    if kind == "overlay":
        assert failure.kind == "signal"
    else:
        assert "'copy.pt': Permission denied" in failure.message
        assert "--write-in-place" in failure.action


def test_a_workload_file_is_protected_from_its_first_check(kind, work, agent, monkeypatch):
    (fill(work, "a") / "job.py").write_text(WORKLOAD)
    monkeypatch.chdir(work)
    before, out = state(work), work.parent / "run"
    report = scalebench.run("job.py", gpus=1, device="cpu", steps=2, warmup=1, repeats=1,
                            workers=0, explain=False, out=out, agent=agent)  # fmt: skip
    assert report.status == "ok", report.points[0].failure
    assert state(work) == before
    assert not any("made the corpus" in log for log in logs(report))


def test_a_sweep_that_is_killed_in_the_middle_of_a_write(kind, work, cli, monkeypatch):
    before, out = state(fill(work, "weights", "status", "old/x")), work.parent / "run"
    words = ["run", "--out", out, *FROM_LOG, "--", sys.executable, "-c", COMMAND]
    program = Program(*words, cwd=work)
    outputs = lambda: "".join(log.read_text() for log in out.glob("trials/*/output.log"))  # noqa: E731
    try:
        assert wait_until(lambda: "writing" in outputs())
    finally:
        program.process.kill()
        program.finish()
    assert program.leaves_nothing()
    assert state(work) == before

    (work.parent / "go").touch()
    monkeypatch.chdir(work)
    resumed = cli("run", "--resume", "--json", *words[1:])
    assert resumed.code == 0, resumed.said
    assert state(work) == before
    assert os.listdir(out / "written") == ["n1-r0-a1"]
    assert not [path for path in out.rglob("*") if not (path.is_file() or path.is_dir())]
    notes = " ".join(resumed.json["notes"])
    assert ("status: Permission denied" in notes) == (kind == "landlock")


def test_where_nothing_can_protect_a_job_is_refused_or_writes_in_place(cli, monkeypatch, tmp_path):
    def lacking():
        raise OSError("the kernel lacks it")

    monkeypatch.setenv(choice.VARIABLE, "landlock")
    monkeypatch.setattr(landlock, "version", lacking)
    monkeypatch.chdir(work := fill(tmp_path / "work", "weights", "old/x"))
    (tmp_path / "go").touch()
    before, words = state(work), [*FROM_LOG, "--", sys.executable, "-c", COMMAND]
    refused = cli("run", "--out", "../run", *words)
    assert refused.code == 2 and "the kernel lacks it" in refused.said
    assert "--write-in-place" in refused.said
    assert state(work) == before and not (tmp_path / "run").exists()

    assert cli("run", "--out", "../run", "--write-in-place", *words).code == 0
    assert (work / "weights").read_text() == "half"
    assert "--write-in-place was on" in cli("run", "--resume", "--out", "../run").said
