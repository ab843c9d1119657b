import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from scalebench.errors import UsageError
from scalebench.workloads import catalog, synthetic_jpeg
from tests.workloads.harness import build_without_weights, first_batch, save_text


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(synthetic_jpeg, "DISTINCT", 8)
    return tmp_path / "scalebench"


@pytest.mark.parametrize("name", [n for n, entry in catalog.BUILTINS.items() if entry.jpeg_layout])
def test_each_model_reads_its_layout(name):
    folder = synthetic_jpeg.ensure(catalog.lookup(name).jpeg_layout, 20)
    workload = build_without_weights(name, data=folder)
    assert len(workload.data) == 32
    assert first_batch(workload)[0].float().std() > 10


def test_a_set_is_reused_and_a_damaged_one_is_made_again():
    folder = synthetic_jpeg.ensure("classes", 30)
    first = next(folder.rglob("*.jpg"))
    first.write_bytes(b"marked")
    assert synthetic_jpeg.ensure("classes", 17) == folder
    assert first.read_bytes() == b"marked"
    first.unlink()
    synthetic_jpeg.ensure("classes", 30)
    assert first.stat().st_nlink == 4


def test_files_are_copied_where_links_fail(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert len(list(synthetic_jpeg.ensure("classes", 16).rglob("*.jpg"))) == 16


def test_a_full_or_unwritable_cache_is_explained(cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(synthetic_jpeg, "_duplicate", full)
    with pytest.raises(UsageError, match=r"No space left.*XDG_CACHE_HOME"):
        synthetic_jpeg.ensure("classes", 16)
    assert os.listdir(cache) == ["jpeg.lock"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache / "jpeg.lock"))
    with pytest.raises(UsageError, match="XDG_CACHE_HOME"):
        synthetic_jpeg.ensure("classes", 16)


def test_two_processes_at_once_after_a_killed_one_get_one_realistic_set(cache):
    save_text(cache / "jpeg.partial/class0/half-written.jpg", "")
    code = "from scalebench.workloads.synthetic_jpeg import ensure; print(ensure('classes', 300))"
    both = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in "ab"]
    [folder] = {process.communicate()[0].decode().strip() for process in both}
    paths = list((cache / folder).rglob("*.jpg"))
    assert (len(paths), len({path.read_bytes() for path in paths})) == (512, 256)
    assert 80_000 < np.mean([path.stat().st_size for path in paths]) < 130_000
    assert not (cache / "jpeg.partial").exists()
