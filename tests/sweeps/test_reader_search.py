import pytest

import scalebench
from scalebench.analysis.reader import summarise_reader
from scalebench.records import Reading
from tests.doubles.runs import launch, run_of
from tests.support import PLANTED


@pytest.fixture
def search(agent, tmp_path):
    def run(gpus, **options):
        (tmp_path / "disk").touch()
        given = {"data": tmp_path / "disk", "out": tmp_path / "run", "time_budget": 30}
        return scalebench.reader(
            PLANTED, gpus=gpus, device="cpu", options=options, workers=1, agent=agent, **given
        )

    return run


@pytest.mark.quiet
def test_a_reader_that_waits_is_limited_by_its_workers_past_the_core_count(search):
    report = search(1, step=50, read=150)
    assert report.limit == "workers" and report.best_workers >= 16
    assert report.enough_workers in (4, 8)
    assert f"num_workers={report.best_workers}" in report.loader_arguments


@pytest.mark.quiet
def test_a_shared_disk_is_the_limit(search):
    report = search(2, step=20, disk=40)
    assert (report.limit, report.best_workers) == ("storage", 1)
    assert report.ceiling_fps < report.model_fps and report.enough_workers is None


@pytest.mark.alone
def test_busy_cores_are_the_limit(search):
    assert search(2, step=20, burn=10).limit == "cpu"


@pytest.mark.parametrize(
    ("busy", "demand", "limit"),
    [(1, 0.05, "storage"), (1, 0.5, "cpu"), (1, None, "cpu"), (0.3, 2, "storage"), (None, 2, None)],
)
def test_busy_cores_are_the_limit_only_if_the_readers_ask_for_them(busy, demand, limit):
    same = {"prefetch": 2, "threads": 1, "samples": 100, "wall_s": 1, "cpu_busy": busy}
    same |= {"read_bytes_per_sample": None, "disk_bytes_per_sample": None}
    readings = [Reading(workers=workers, cpu_demand=demand, **same) for workers in (1, 2)]
    assert summarise_reader(run_of(launch(2, {}, task="reader", records=readings))).limit == limit


@pytest.mark.slow
def test_the_command_reads_jpeg_files_and_sees_the_page_cache(cli):
    flags = ["--data", "synthetic-jpeg", "--device", "cpu", "--time-budget", 10, "--out", "run"]
    done = cli("reader", "tiny", "--gpus", 1, *flags)
    assert done.code == 0 and "num_workers=" in done.out
    assert "page cache flatters" in done.said
    assert max(map(len, done.out.partition("Next step")[0].splitlines())) <= 80
    assert cli("report", "run", "--json").json["page_cache_share"] > 0.5


def test_synthetic_data_has_no_reader(cli):
    done = cli("reader", "tiny", "--device", "cpu")
    assert done.code == 2 and "synthetic-jpeg" in done.said
