"""Real logs, which are other people's and lie outside the project. Their answers are known."""

import pytest

import scalebench
from tests.support import ROOT, finding

LOGS = ROOT.parent / "shared" / "logs"
pytestmark = pytest.mark.skipif(not LOGS.is_dir(), reason="the published logs are not at hand")


@pytest.fixture
def read(tmp_path):
    def run(pattern, *sizes):
        files = {devices: LOGS / f"{pattern}n{devices}.log" for devices in sizes}
        return scalebench.import_files(files or LOGS / pattern, out=tmp_path / "run")

    return run


@pytest.mark.parametrize(
    ("pattern", "one", "eight", "ids"),
    [
        ("paddleclas-static/*", 908, 4480, ["reader-bound", "unexplained"]),
        ("paddleseg/*", 22.1, 115.6, ["unexplained"]),
        ("paddlenlp-bert/*", 665, 5240, ["periodic-stall"]),
        ("dllogger-convnets/*", 789, 5900, []),
        ("mmcv-text/*", 15.5, 61, ["unexplained", "epoch-restart"]),
    ],
)
def test_speeds_and_findings(read, pattern, one, eight, ids):
    report = read(pattern, 1, 8)
    assert report.points[0].fps == pytest.approx(one, rel=0.005)
    assert report.points[1].fps == pytest.approx(eight, rel=0.018)
    assert [each.id for each in report.findings] == ids


@pytest.mark.parametrize(
    ("pattern", "sizes", "linearities"),
    [
        ("gcu_torch_resnet50_", (1, 8), [0.984]),
        ("gcu_paddle_resnet50_", (1, 8), [0.666]),
        ("gcu_dbnet_", (1, 8), [0.856]),
        ("ppyolo_r18vd*", (1, 4, 8), [0.291, 0.136]),
        ("ppyolo_launch_", (4, 8), [1.151]),
    ],
)
def test_forum_posts(read, pattern, sizes, linearities):
    report = read(f"forum/{pattern}", *sizes)
    assert [round(point.linearity, 3) for point in report.points[1:]] == linearities
    assert ("thin evidence" in " ".join(report.notes)) == pattern.startswith("ppyolo")


def test_a_slowdown_with_no_phase(read):
    slowdown = finding(read("forum/second_epoch_", 4), "slowdown")
    assert "36.8 s, up from 16.3 s" in slowdown.message and slowdown.phase is None


@pytest.mark.parametrize(
    ("source", "fps"),
    [("16={}/megatron*/*", 27.2), ("8={}/timm/*", 4610)],
)
def test_single_logs(tmp_path, source, fps):
    report = scalebench.import_files(source.format(LOGS), out=tmp_path / "run")
    assert report.points[0].fps == pytest.approx(fps, rel=0.002)


@pytest.mark.parametrize(
    ("name", "devices", "busbw"), [("a100_n8", 8, 235.26), ("mpirun_tags_n16", 16, 444.31)]
)
def test_nccl_tests(read, name, devices, busbw):
    row = read(f"nccl-tests/allreduce_{name}.log").rows[-1]
    assert (row.devices, row.busbw_gb_s) == (devices, pytest.approx(busbw, abs=0.005))


def test_a_table_of_several_series(read):
    runs = read("../tables.csv").runs
    assert len(runs) == 14 and runs[0].points[-1].fps == pytest.approx(4119.84)
