"""--profile on real gloo ranks."""

import io
import json
from pathlib import Path

import pytest

import scalebench
from scalebench.report.sizes_csv import write_sizes
from scalebench.store.reading import read_run

SECRET = "hunter2-is-the-word"
WORKLOAD = """
import os, signal, torch
from scalebench import Workload

def workload(ctx):
    def loss(model, batch):
        if ctx.options.get("crash") and ctx.rank == 1 and torch.autograd._profiler_enabled():
            os.kill(os.getpid(), signal.SIGKILL)
        return model(batch).square().mean()

    layers = (torch.nn.Linear(256, 256) for _ in range(3))
    return Workload(torch.nn.Sequential(*layers), list(torch.randn(512, 256)), loss)
"""
SCRIPT = """
import sys, torch, torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = list(torch.randn(8 * int(sys.argv[1]) * dist.get_world_size(), 64))
for batch in DataLoader(data, 8, sampler=DistributedSampler(data)):
    with torch.profiler.record_function("step for " + sys.argv[-1]):
        model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture
def workload(tmp_path):
    (tmp_path / "layers.py").write_text(WORKLOAD)
    return tmp_path / "layers.py"


@pytest.fixture
def script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return str(tmp_path / "train.py")


def names_in(trace):
    return {event["name"] for event in json.loads(Path(trace).read_text())["traceEvents"]}


def test_a_workload_is_profiled_last_and_every_format_shows_it(sweep, workload, cli):
    report = sweep(workload, profile=True, workers=1)
    one, two = (point.profile for point in report.points)
    assert report.status == "ok" and report.points[1].steps == 3 and report.points[1].lost
    assert one.all_reduce_s is None and one.hidden_share is None
    assert 0 < two.busy_share <= 1 and two.all_reduce_s > 0 and 0 <= two.hidden_share <= 1
    kinds = {each.kind: each for each in two.kernels}
    assert {"aten::mm", "aten::addmm"} <= kinds["matrix product"].costliest.keys()
    assert sum(kind.share for kind in two.kernels) == pytest.approx(1)
    assert [{"aten::mm", "gloo:all_reduce"} <= names_in(path) for path in two.traces] == [True] * 2
    assert not {"launch-bound", "host-sync"} & {finding.id for finding in report.findings}
    for data in read_run(Path(report.folder)).trials.values():
        rank = data.ranks[0]
        assert rank.window("profiled")["end_s"][-1] == rank.steps["end_s"][-1]

    assert scalebench.load(report.folder).points[1].profile == two
    for flags in ([], ["--markdown"]):
        said = cli("report", report.folder, *flags).said
        assert "matrix product" in said and "Perfetto" in said and "trace.json" in said
    write_sizes(report, sizes := io.StringIO())
    assert f"{two.busy_share:.9g},{two.hidden_share:.9g}" in sizes.getvalue()


def test_a_crash_in_the_profile_loses_no_figure_and_no_repeat(sweep, workload):
    report = sweep(workload, gpus="2", repeats=2, profile=True, options={"crash": "1"})
    (point,) = report.points
    assert (report.status, point.launches, point.profile) == ("ok", 2, None)
    assert point.fps and point.link and point.tflops_per_device and point.ranks[1].free_step_s
    assert point.ranks[1].peak_memory_bytes
    assert any("no profile of 2 devices" in note and "SIGKILL" in note for note in report.notes)


def test_a_script_is_profiled_and_its_secret_is_in_no_file(sweep, script):
    report = sweep([script, "500", "--api-key", SECRET], gpus="2", profile=True, explain=True)
    (point,) = report.points
    assert (report.status, point.global_batch) == ("ok", 16) and point.profile.all_reduce_s
    assert any(name.startswith("step for ") for name in names_in(point.profile.traces[1]))
    files = [path for path in Path(report.folder).rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_a_script_that_ends_under_the_profiler_keeps_its_figures(sweep, script):
    report = sweep([script, "9"], gpus="1", profile=True)
    assert (report.status, report.points[0].steps, report.points[0].profile) == ("ok", 3, None)
    assert any("no profile of 1 device" in note for note in report.notes)
