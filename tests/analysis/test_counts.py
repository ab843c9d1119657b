"""What is concluded from a script's counts, on runs made up from known step times."""

import pytest

from scalebench.records import Counted, Layout
from tests.doubles.runs import STEPS, built, launch, report_of
from tests.support import finding

pytestmark = pytest.mark.quick


def counted(devices, samples, batch=8):
    return [Counted(samples=tuple(samples), batch=batch, layout=Layout(data=devices))]


def test_a_ramp_is_a_range_of_batches_and_no_slowdown():
    passes = [1 + step // 3 for step in range(STEPS)]
    samples = [8 * each for each in passes]
    launches = [
        launch(n, {"real": lambda _, step: 0.1 * passes[step]}, records=counted(n, samples))
        for n in (1, 2)
    ]
    for rank in (rank for data in launches for rank in data.ranks):
        rank.steps["samples"] = samples
    report = report_of(*launches)
    assert [(p.global_batch, p.global_batch_range) for p in report.points] == [
        (None, (8, 32)),
        (None, (16, 64)),
    ]
    assert report.scaling == "weak" and report.points[1].fps == pytest.approx(160)
    assert not report.findings


@pytest.mark.parametrize(("wait_s", "shown_s"), [(0.001, None), (0.05, pytest.approx(0.05))])
def test_with_no_loader_a_wait_is_evident_or_unknown_and_never_zero(wait_s, shown_s):
    seen = {"built": built(loader={"kind": "none"}), "records": counted(1, [8] * STEPS)}
    report = report_of(launch(1, {"real": {"data": wait_s, "forward": 0.1}}, **seen))
    phases_s = report.points[0].phases_s
    assert phases_s["data"] == shown_s
    assert sum(filter(None, phases_s.values())) == pytest.approx(0.1 + wait_s)
    assert shown_s is None or "no DataLoader" in finding(report, "reader-bound").message


@pytest.mark.parametrize(
    ("baseline", "batch", "said"),
    [
        (0.2, 8, "Nothing that was seen"),
        ({"data": 0.1, "forward": 0.1}, 8, "waited longer for data"),
        (0.1, 16, "batch is 16 here and 8"),
    ],
)
def test_a_linearity_far_above_100_percent_is_explained_or_doubted(baseline, batch, said):
    report = report_of(launch(1, {"real": baseline}), launch(2, {"real": 0.1}, batch))
    assert said in finding(report, "superlinear").message


@pytest.mark.parametrize("card", [{}, {"card": "A100", "uuids": "ab"}])
def test_under_zero_the_wait_for_the_slowest_rank_is_told_from_the_transfer(card):
    def step(rank, _):
        return {"forward": 0.1 + 0.06 * rank, "sync": 0.04 + 0.06 * (1 - rank)}

    seen = {"built": built(wrapper="DeepSpeed"), **card}
    one = launch(1, {"real": 0.1, "cached": 0.1}, **seen)
    report = report_of(one, launch(2, {"real": step, "cached": step}, **seen))
    lost = {cause: share for cause, share in report.points[1].lost.items() if abs(share) > 1e-9}
    if card:
        assert lost == pytest.approx({"unseparated": 0.5})
    else:
        assert lost == pytest.approx({"communication": 0.2, "straggler": 0.3})
        assert finding(report, "straggler").rank == 1
