"""The hooks for a job's own costs, on real ranks."""

import re
from pathlib import Path

import pytest

from scalebench.probes import host
from scalebench.records import Place
from scalebench.store.reading import read_run
from tests.support import ROOT, finding

SCRIPT = ROOT / "tests/fixtures/scripts/own_costs.py"


def test_every_way_is_seen_at_its_line_and_gradient_hooks_are_not(sweep):
    report = sweep([str(SCRIPT)], gpus=2, steps=4)
    (launch,) = read_run(Path(report.folder)).trials.values()
    places = [place for place in launch.ranks[1].all(Place) if place.cause != "gc"]
    assert {(place.cause, place.where) for place in places} == {
        (marked[1], f"{SCRIPT}, line {number}: {line.strip()}")
        for number, line in enumerate(SCRIPT.read_text().splitlines(), 1)
        if (marked := re.search(r"  # (\w+)$", line))
    }
    assert any("name == 'step" in (place.reason or "") for place in places)
    real = launch.window("real")
    assert (real["validation_s"] >= 0.05).all() and real["compile_s"].all()
    assert (real["collectives_s"] > 0).all() and (real["collectives_s"] < real["sync_s"]).all()
    assert report.points[0].global_batch == 16


@pytest.mark.quiet
def test_a_workloads_collectives_and_its_growing_workers_are_named(sweep):
    options = {"step": 60, "gather": 40, "leak_mb": 4}
    file = ROOT / "benchmarks/planted_own.py"
    report = sweep(file, gpus=1, steps=50, workers=1, batch_size=1, options=options, explain=False)
    assert "all_gather_object(" in finding(report, "own-collectives").where
    growing = report.findings[0]
    assert growing.id == "memory-growth" and "workers" in growing.message
    assert "def __getitems__" in growing.where


def test_free_memory_is_what_the_cgroup_has_left_with_its_page_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_cgroups", lambda *_: [tmp_path])
    (tmp_path / "memory.max").write_text("1000\n")
    (tmp_path / "memory.current").write_text("900\n")
    (tmp_path / "memory.stat").write_text("anon 600\nactive_file 100\ninactive_file 200\n")
    assert host.free_memory_bytes() == 400
    (tmp_path / "memory.max").write_text("max\n")
    assert host.free_memory_bytes() > 1 << 20
