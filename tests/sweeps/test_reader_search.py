import pytest

import scalebench
from tests.support import PLANTED

pytestmark = pytest.mark.alone


@pytest.fixture
def search(agent, tmp_path):
    def run(gpus, **options):
        (tmp_path / "disk").touch()
        given = {"data": tmp_path / "disk", "out": tmp_path / "run", "time_budget": 30}
        return scalebench.reader(
            PLANTED, gpus=gpus, device="cpu", options=options, workers=1, agent=agent, **given
        )

    return run


def test_a_reader_that_waits_is_limited_by_its_workers_past_the_core_count(search):
    report = search(1, step=50, read=150)
    assert report.limit == "workers" and report.best_workers >= 16
    assert report.enough_workers in (4, 8)
    assert f"num_workers={report.best_workers}" in report.loader_arguments


def test_a_shared_disk_is_the_limit(search):
    report = search(2, step=20, disk=40)
    assert (report.limit, report.best_workers) == ("storage", 1)
    assert report.ceiling_fps < report.model_fps and report.enough_workers is None


def test_busy_cores_are_the_limit(search):
    assert search(2, step=20, burn=30).limit == "cpu"


def test_the_command_reads_jpeg_files_and_sees_the_page_cache(cli):
    flags = ["--data", "synthetic-jpeg", "--device", "cpu", "--time-budget", 10, "--out", "run"]
    done = cli("reader", "tiny", "--gpus", 1, *flags)
    assert done.code == 0 and "num_workers=" in done.out
    assert "page cache flatters" in done.said
    assert max(map(len, done.out.splitlines()[:-4])) <= 80
    assert cli("report", "run", "--json").json["page_cache_share"] > 0.5


def test_synthetic_data_has_no_reader(cli):
    done = cli("reader", "tiny", "--device", "cpu")
    assert done.code == 2 and "synthetic-jpeg" in done.said
