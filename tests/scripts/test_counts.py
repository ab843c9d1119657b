"""Counts that only real ranks can show. tests/rank/test_counting.py has the kinds of loop."""

import pytest

import scalebench
from scalebench.records import Layout
from tests.support import ROOT, SHORT, finding

SCRIPTS = ROOT / "tests" / "fixtures" / "scripts"


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("tensor", Layout(data=1, tensor=2)),
        ("pipeline", Layout(data=1, pipeline=2)),
        ("by-hand", Layout(data=2)),
    ],
)
def test_ranks_that_train_on_the_same_samples_count_them_once(sweep, name, layout):
    report = sweep([str(SCRIPTS / "parallel.py"), name], gpus=2)
    point, text = report.points[0], scalebench.to_markdown(report)
    assert (point.layout, point.batch_per_device) == (layout, 6)
    assert point.fps * point.step_s == pytest.approx(point.global_batch) == 6 * layout.data
    assert point.tokens_per_s == pytest.approx(10 * point.fps) and "tokens/s" in text
    assert (f"2-way {name} parallelism" in text) == (layout.data == 1)
    assert not finding(report, "duplicate-samples")


def test_ranks_that_never_share_gradients_pass_no_gate(cli):
    line = [
        "--min-linearity",
        0.01,
        "--out",
        "run",
        "--json",
        "--",
        SCRIPTS / "parallel.py",
        "apart",
    ]
    done = cli("run", "--gpus", "1,2", *SHORT, *line)
    one, two = done.json["points"]
    assert done.code in (3, 4) and done.json["findings"][0]["id"] == "not-data-parallel"
    assert one["fps"] and two["step_s"] and (two["fps"], two["linearity"]) == (None, None)
    assert cli("compare", "run", "run", "--max-regression", "90%").code in (3, 4)
    assert cli("report", "run", "--csv").code == 0


def test_a_count_that_nothing_settles_gives_step_times_and_the_flag(cli):
    line = ["-b", 5, "--explain", "--out", "run", "--", SCRIPTS / "parallel.py", "by-hand"]
    done = cli("run", "--gpus", "1,2", *SHORT, "--min-linearity", 0.01, *line)
    report = scalebench.load("run")
    assert done.code == 4 and "--batch-size 6" in finding(report, "count-unsettled").action
    assert all(p.step_s and (p.fps, p.linearity, p.lost) == (None,) * 3 for p in report.points)
    assert "nan" not in scalebench.to_markdown(report).lower().split()
