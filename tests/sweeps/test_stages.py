"""The reader by stage, in made-up runs and on real ranks."""

import pytest

import scalebench
from scalebench.analysis import stages
from scalebench.records import Staged
from scalebench.store.reading import read_run
from tests.analysis.test_advice import staged
from tests.doubles.runs import built, ladder, launch, report_of
from tests.support import PLANTED, ROOT, finding

READERS = ROOT / "benchmarks" / "staged_readers.py"


def test_stages_that_are_too_short_to_be_the_wait_are_not_blamed():
    def found(warp_s):
        records = [staged(0.1, Flip=warp_s / 4, Warp=warp_s)]
        starved = launch(1, ladder(0.2, 0.1), built=built(1), records=records)
        return finding(report_of(starved), "reader-bound")

    assert "costliest stage is Warp: 20.0 ms a sample, 80%" in found(0.02).message
    assert (
        found(0.02).where == "mine.py, line 3: Warp" and "make Warp cheaper" in found(0.02).action
    )
    assert "Warp" not in found(0.001).message and found(0.001).where is None


@pytest.mark.parametrize(
    ("after", "name"),
    [
        ({"Warp": 8, "Crop": 5}, "Crop"),
        ({"Warp": 8.5, "Crop": 1}, None),
        ({"Warp": 12, "Crop": 5}, None),
    ],
)
def test_a_stage_grew_only_if_it_has_most_of_a_clear_rise(after, name):
    grown = stages.grown([staged(1, Warp=8, Crop=1)], [staged(1, **after)])
    assert (grown and grown[0].name) == name


def test_reader_lists_the_stages(agent, tmp_path, cli):
    given = {"gpus": 1, "device": "cpu", "workers": 1, "batch_size": 2, "time_budget": 1}
    options, out = {"shape": "collate", "ms": 12}, tmp_path / "run"
    report = scalebench.reader(READERS, options=options, out=out, agent=agent, **given)
    first, *rest = report.to_dict()["stages"]
    assert first["name"] == "collating (pad)" and "time.sleep" in first["where"]
    assert {"Lesser", "hand-over between processes"} <= {stage["name"] for stage in rest}
    assert "collating (pad)" in cli("report", out).said
    assert "| collating" in cli("report", out, "--markdown", "--html", "page.html").out
    assert "collating (pad)" in (tmp_path / "page.html").read_text()


# The worker imports torch inside the first step. Beside other load, that wait proves nothing.
@pytest.mark.alone
def test_a_script_that_ends_by_itself_has_the_stage_that_grew_in_its_spawned_worker(sweep):
    report = sweep([str(READERS), "later", "8", "1", "spawn"], gpus=1, epochs=3)
    slower, bound = finding(report, "slowdown"), finding(report, "reader-bound")
    assert "stage that grew is Later" in slower.message and "time.sleep" in slower.where
    assert "stage is Later" in bound.message and "num_workers=" in bound.action
    assert f"at {READERS}, line " in bound.action
    assert report.workload.seen_settings["broadcast_buffers"] is False
    assert "DistributedDataParallel(" in report.workload.wrapper_where


@pytest.mark.quiet
def test_only_a_job_that_waits_is_sampled(sweep):
    def sampled(report):
        (data,) = read_run(ROOT / report.folder).trials.values()
        return [bool(rank.all(Staged)) for rank in data.ranks]

    given = {"gpus": 2, "workers": 0, "explain": False}
    starved = sweep(PLANTED, options={"step": 10, "read": 60}, **given)
    assert sampled(starved) == [True, True] and finding(starved, "reader-bound").where
    assert sampled(sweep(PLANTED, options={"step": 100}, **given)) == [False, False]
