import os
from pathlib import Path

import pytest

from tests.support import ROOT

SAVER = ROOT / "tests" / "fixtures" / "scripts" / "saver.py"
FILES = """torch.pt target.pt jit.pt model.safetensors array.npy text.txt log.txt both.bin raw.bin
cut.bin copy.pt atomic.pt last.pt previous.pt old.pt checkpoint/inner/weights.pt checkpoint/a
traced.pt exported.pt2 table.txt code.tar rotated-1 rotated-2"""


def state(folder):
    return {
        path: os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if not path.is_dir()
    }


@pytest.mark.parametrize(("ending", "status"), [("stop", "ok"), ("die", "failed")])
def test_files_that_were_there_stay_as_they_were(sweep, tmp_path, monkeypatch, ending, status):
    folder = tmp_path / "work"
    for name in FILES.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"precious {name}")
    (folder / "link.pt").symlink_to("target.pt")
    (folder / "latest").symlink_to("old.pt")
    monkeypatch.chdir(folder)
    before = state(folder)

    report = sweep([str(SAVER), ending], gpus=1, batch_size=1, repeats=2)
    assert report.status == status, report.points[0].failure
    after = state(folder)
    made = after.pop(folder / "made.txt")
    assert after == before
    assert made[0] == b"x" * (8 if ending == "stop" else 3)
    assert not [p for p in Path(report.folder).rglob("*") if p.name in ("shadow", "made")]
    if status == "ok":
        phases_s = report.points[0].phases_s
        assert max(phases_s, key=phases_s.get) == "other"
