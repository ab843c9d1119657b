"""A launch that fails in a controlled window keeps the figure of its real window."""

import dataclasses

import pytest

from scalebench.analysis.gate import with_gate
from scalebench.records import Ending, Finished, Measured, RankExit
from tests.doubles.runs import STEPS, ladder, launch, report_of
from tests.support import ROOT


def cut_short(reason="failed", measured=STEPS, repeat=0):
    data = launch(2, {"real": 0.125, "cached": 9.0}, repeat=repeat, records=[Measured(measured)])
    for rank in data.ranks:
        rank.records[:] = [record for record in rank.records if type(record) is not Finished]
    ending = Ending(reason=reason, ranks=(RankExit(None), RankExit(-11)), wall_s=1)
    return dataclasses.replace(data, ending=ending)


@pytest.mark.quick
@pytest.mark.parametrize(("reason", "kind"), [("failed", "signal"), ("interrupted", "interrupted")])
def test_the_figure_stands_and_no_cause_is_given(reason, kind):
    report = with_gate(report_of(launch(1, ladder(0.1)), cut_short(reason), explain=True), 0.5)
    point = report.points[1]
    assert (report.status, point.status, report.gate.verdict) == ("partial", "ok", "pass")
    assert point.linearity == pytest.approx(0.8) and point.lost is point.reader_share is None
    assert point.failure is None and point.controlled_failure.kind == kind
    assert "after its real window" in " ".join(report.notes)


@pytest.mark.quick
def test_a_real_window_that_lacks_a_step_is_a_failure():
    point = report_of(cut_short(measured=STEPS + 1), explain=True).points[0]
    assert (point.status, point.fps) == ("failed", None)


@pytest.mark.quick
@pytest.mark.parametrize(("reason", "launches"), [("failed", 2), ("interrupted", 1)])
def test_an_interruption_leaves_the_earlier_launches_their_causes(reason, launches):
    whole = [launch(1, ladder(0.1)), launch(2, ladder(0.125, 0.125, 0.1))]
    point = report_of(*whole, cut_short(reason, repeat=1), explain=True).points[1]
    assert (point.status, point.launches, point.lost is None) == ("ok", launches, launches == 2)


SCRIPT = """
import runpy, sys, torch
step, calls = torch.optim.SGD.zero_grad, iter(range(7))
torch.optim.SGD.zero_grad = lambda *given, **more: (next(calls), step(*given, **more))
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""


def test_a_script_that_raises_on_replayed_batches(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT)
    plain = ROOT / "tests" / "fixtures" / "scripts" / "plain.py"
    (point,) = sweep(["train.py", str(plain)], gpus=2, explain=True).points
    assert point.fps and point.steps == 3 and "StopIteration" in point.controlled_failure.message
    assert point.wrapper == "DDP"
