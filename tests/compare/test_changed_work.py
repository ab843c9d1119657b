"""Launches whose work differs never share a table, and look-alikes do."""

import random

import pytest

from scalebench.analysis.gate import with_gate
from scalebench.settings.job import Job
from tests.doubles.runs import built, ladder, launch, report_of
from tests.doubles.work import named, trained


def sweep(*works, batches=(8, 8), **request):
    """Launches at 1, 2, 1, 2... devices."""
    launches = [
        trained(launch(1 + i % 2, ladder(0.1), batches[i % 2], i // 2), **work)
        for i, work in enumerate(works)
    ]
    return report_of(*launches, job=Job("script", "/t.py", ("t.py",)), **request)


def shaped(text):
    return {"inputs": lambda batch, step: [text.format(batch=batch)]}


def config(*states, **more):
    return {"files": [named("c.json", *states)], **more}


@pytest.mark.parametrize(
    ("works", "launches", "said"),
    [
        ([{"modules": {"net": "a"}}, {"modules": {"net": "b"}}], [1, 0], "net.py has changed"),
        ([config("a"), config("b")], [1, 0], "c.json has changed"),
        ([config("a"), config("a", "b")], [1, 0], "c.json has changed"),
        ([config("a", "b"), config("b")], [0, 1], "c.json has changed"),
        ([config("a", "b"), config("b", "c")], [0, 0], "c.json has changed"),
        ([{}, {"parameters": 2000}], [1, 0], "parameters went from 1,000"),
        ([{}, {"parameters": 100}], [1, 0], "parameters went from 1,000"),
        ([shaped("float32[8, 224]"), shaped("float32[8, 64]")], [1, 0], "to float32[8, 64]"),
        ([{}, {"precision": "bf16"}], [1, 0], "from fp32 to bf16"),
        ([{}, {}, {"optimizer": "Adam"}], [1, 1], "from SGD to Adam"),
    ],
)
def test_a_launch_of_other_work_is_left_out(works, launches, said):
    report = sweep(*works)
    assert [point.launches for point in report.points] == launches and said in report.notes[0]
    assert report.work_changed and report.status == "partial"
    assert with_gate(report, 0.1).gate.verdict == "inconclusive"


def lengths(seed):
    draws = random.Random(seed)
    return {"inputs": lambda batch, step: [f"int64[{batch}, {draws.randint(20, 200)}]"]}


@pytest.mark.parametrize(
    "works",
    [
        [{}, {}],
        [shaped("int64[128, {batch}]")] * 2,
        [{"inputs": lambda batch, step: ["float32[3, 64, 64]"] * batch}] * 2,
        [{"inputs": lambda batch, step: [f"int64[{5 * batch}]", f"int64[{batch + 1}]"]}] * 2,
        [shaped("bool[{batch}, {batch}]")] * 2,
        [{"inputs": lambda batch, step: [f"int64[35, {batch}]", f"int64[{batch}, 1]"]}] * 2,
        [{"inputs": lambda batch, step: [f"float32[{batch}, 9]", "float32[6, 9]"]}] * 2,
        [lengths(1), lengths(2)],
        [{}, {"parameters": 500, "optimizer": "ZeroRedundancyOptimizer"}],
        [{}, {"parameters": None, "precision": None}],
        [{"modules": {"net": "a"}}, {"modules": {"net": "a", "only_when_parallel": "b"}}],
        [{}, config("made by the job"), config("and written again"), config("and again")],
        [config("a"), config("a", "a")],
    ],
)
@pytest.mark.parametrize("batches", [(8, 8), (8, 4)])
def test_a_look_alike_is_the_same_work(works, batches):
    report = sweep(*works, batches=batches)
    assert report.status == "ok" and report.points[1].linearity


def test_a_file_that_an_unprotected_job_writes_in_every_launch_is_its_output():
    report = sweep(config("a", "b"), config("b", "c"), write_in_place=True)
    assert (report.status, report.files) == ("ok", {})
    assert sweep(config("a", "b"), config("b"), write_in_place=True).work_changed


def test_a_smaller_batch_does_not_hide_smaller_images():
    works = shaped("float32[{batch}, 3, 224, 224]"), shaped("float32[{batch}, 3, 112, 112]")
    assert sweep(*works, batches=(8, 4)).work_changed


def test_launches_with_no_fingerprint_are_joined_only_by_as_many_parameters():
    def resumed(parameters):
        later = [
            launch(n, ladder(0.1), repeat=1, built=built(parameters=parameters)) for n in (1, 2)
        ]
        return report_of(launch(1, ladder(0.1)), *map(trained, later))

    same, other = resumed(1000), resumed(2000)
    assert [point.launches for point in same.points] == [2, 1] and same.work is None
    assert [point.launches for point in other.points] == [1, 0]
    assert "parameters went from 1,000 to 2,000" in other.notes[0]
