"""What a workload file is promised."""

from pathlib import Path

import pytest

from scalebench.records import WINDOWS
from scalebench.store.reading import read_run
from tests.fixtures.shapes import told
from tests.support import SHAPES


@pytest.fixture
def watch(sweep, tmp_path):
    def run(function, samples=400, **given):
        options = {"log": tmp_path, "samples": samples}
        settings = {"gpus": 2, "batch_size": 4, "explain": False, **given}
        report = sweep(f"{SHAPES}:{function}", options=options, write_in_place=True, **settings)
        assert report.status == "ok", report.points[-1].failure
        return report

    return run


def indices(steps):
    return [index for step in steps for index in step["indices"]]


@pytest.mark.parametrize("function", ["map_style", "stream", "self_sharded"])
def test_ranks_and_workers_get_their_own_samples_and_draws(watch, tmp_path, function):
    watch(function, samples=48, epochs=1, workers=2)
    steps = told(tmp_path, 2, 0) + told(tmp_path, 2, 1)
    assert sorted(indices(steps)) == list(range(48))
    for generator in range(3):
        assert len({draws[generator] for step in steps for draws in step["draws"]}) == 48


def test_only_n_changes_and_one_device_has_no_wrapper(watch, tmp_path):
    watch("map_style", gpus="1,2")
    one, two = told(tmp_path, 1, 0)[0], told(tmp_path, 2, 0)[0]
    assert (one["wrapper"], two["wrapper"]) == ("Linear", "DistributedDataParallel")
    assert one["threads"] == two["threads"]


def test_a_ready_loader_is_reshuffled_and_its_short_batch_counted_as_it_is(watch, tmp_path):
    point = watch("ready", epochs=2, batch_size=99).points[0]
    steps = told(tmp_path, 2, 0)
    assert indices(steps[:3]) != indices(steps[3:])
    assert (point.steps, point.batch_per_device) == (6, 4)
    assert point.fps * point.step_s * 6 == pytest.approx(40)


BY_EPOCH = """
import torch
from scalebench import Workload

class Epochs(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return torch.tensor([float(self.epoch)])
    def set_epoch(self, epoch): self.epoch = epoch

def workload(ctx):
    loss = lambda model, batch: 0 * model(batch).sum() + batch.mean()
    return Workload(torch.nn.Linear(1, 1), Epochs(), loss)
"""


def test_set_epoch_reaches_the_workers(sweep, tmp_path):
    (tmp_path / "job.py").write_text(BY_EPOCH)
    report = sweep(tmp_path / "job.py", gpus=1, batch_size=2, workers=1, epochs=3, explain=False)
    (launch,) = read_run(Path(report.folder)).trials.values()
    assert launch.ranks[0].steps["loss"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(("function", "steps"), [("uneven", 6), ("stream", 4)])
def test_uneven_shards_take_the_same_steps_on_every_rank(watch, tmp_path, function, steps):
    assert watch(function, samples=23, epochs=2).points[0].steps == steps
    assert len(told(tmp_path, 2, 0)) == len(told(tmp_path, 2, 1)) == steps


def test_samples_and_tokens_are_counted_whatever_the_batch_looks_like(watch):
    point = watch("time_first").points[0]
    assert point.global_batch == 12
    assert point.tokens_per_s == pytest.approx(50 * point.fps)


def test_the_schedule_steps_after_every_update(watch, tmp_path):
    watch("scheduled", grad_accum=2)
    assert [step["lr"] for step in told(tmp_path, 2, 0)] == list(range(6))


def test_the_controlled_windows_replay_the_real_windows_batches(watch, tmp_path):
    (launch,) = read_run(Path(watch("map_style", explain=True).folder)).trials.values()
    trained = launch.ranks[1].steps[launch.ranks[1].steps["forward_s"] > 0]
    names = [WINDOWS[index] for index in trained["window"]]
    steps = list(zip(names, told(tmp_path, 2, 1), strict=False))
    real, cached, lockstep, free = (
        [step for name, step in steps if name == window]
        for window in ("real", "cached", "lockstep", "free")
    )
    assert len(real) == 3
    assert indices(real) == indices(cached) == indices(lockstep) == indices(free)
    synced = [{step["synced"] for step in window} for window in (cached, lockstep, free)]
    assert synced == [{True}, {False}, {False}]


def test_each_launch_reads_other_samples_so_the_page_cache_favours_none(watch, tmp_path):
    watch("map_style", gpus=1, repeats=2)
    steps = told(tmp_path, 1, 0)
    assert indices(steps[:5]) != indices(steps[5:])


def test_accumulation_syncs_once_per_update_and_multiplies_the_global_batch(watch, tmp_path):
    point = watch("map_style", grad_accum=3, precision="bf16").points[0]
    assert (point.batch_per_device, point.global_batch, point.steps) == (4, 24, 3)
    steps = told(tmp_path, 2, 0)
    assert [step["synced"] for step in steps[-3:]] == [False, False, True]
    assert steps[0]["autocast"]


def test_a_workload_with_its_own_collectives_is_not_run_free(watch):
    report = watch("own_collectives", gpus="1,2", explain=True)
    point = report.points[1]
    assert "unseparated" in point.lost
    assert sum(point.lost.values()) == pytest.approx(1 - point.linearity)
    assert any("collectives of its own" in note for note in report.notes)


def test_an_awkward_workload_survives_the_controlled_windows(watch):
    assert watch("awkward", gpus="1,2", explain=True, stall_timeout=20).points[1].lost


def test_a_loader_with_its_own_iteration_is_counted_from_what_the_model_is_fed(watch):
    report = watch("lists_of_images")
    assert report.points[0].batch_per_device == 5
    assert report.points[0].fps * report.points[0].step_s == pytest.approx(
        report.points[0].global_batch
    )


def test_a_file_imports_its_neighbours_and_its_own_models_folder(sweep, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "net.py").write_text("from torch.nn import Linear as Net\n")
    (tmp_path / "random.py").write_text(
        "import torch\nfrom models.net import Net\nfrom scalebench import Workload\n"
        "def workload(ctx):\n"
        "    return Workload(Net(1, 1), torch.ones(99, 1), lambda m, b: m(b).sum())\n"
    )
    assert sweep(tmp_path / "random.py", gpus=1).status == "ok"
