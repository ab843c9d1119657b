"""State that no gradient keeps equal, and a script's first gradient."""

import pytest
import torch
from torch import nn

import scalebench
from scalebench.analysis.verify.arithmetic import first_gradients
from scalebench.analysis.verify.state import shared_state
from scalebench.rank.verify.operators import Operators
from scalebench.rank.verify.state import StateWatch
from scalebench.records import Held, Slope, State
from tests.doubles.runs import launch
from tests.support import ROOT


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        for name in ("codes", "fixed", "noise", "tally"):
            self.register_buffer(name, torch.rand(4))

    def forward(self, x):
        z = self.layers(x) + self.noise.normal_()
        self.tally += z.detach().sum(0)
        out = z * self.codes.clone() + self.fixed[None]
        self.codes.data.copy_(z.mean(0))
        return out


def test_only_state_that_the_loss_rests_on_is_held(monkeypatch):
    monkeypatch.setattr(torch, "compile", torch.compile)
    model = Codec()
    watch = StateWatch(Operators())
    held = watch.end(model(torch.randn(8, 4)).square().mean()).held
    assert {h.name: h.changes for h in held} == {"Codec.codes": True, "Codec.fixed": False}
    assert "self.fixed[None]" in held[1].where


@pytest.mark.parametrize(
    ("theirs", "outcome", "words"),
    [
        (Held("codes", 4, (1.0, 2.0), True, None), "pass", "the same"),
        (Held("codes", 8, (3.0, 4.0), False, None), "pass", "the same"),
        (Held("codes", 4, (1.5, 2.0), True, None), "fail", "from its own batch"),
        (Held("codes", 4, (1.5, 2.0), False, None), "fail", "began with"),
    ],
)
def test_state_is_compared_between_ranks(theirs, outcome, words):
    many = launch(2, {})
    many.ranks[0].records.append(State((Held("codes", 4, (1.0, 2.0), False, None),)))
    many.ranks[1].records.append(State((theirs,)))
    (check,) = shared_state(many)
    assert check.outcome == outcome and words in check.message


@pytest.mark.parametrize(
    ("factor", "shift", "words"),
    [(1, 0, "agree"), (0.5, 0, "smaller"), (2, 0, "larger"), (0.7, 0, None), (0.5, 3, None)],
)
def test_only_parallel_gradients_are_judged(factor, shift, words):
    values = tuple(map(float, range(-5, 6)))
    ours = Slope(11, tuple(factor * each + shift for each in values), None)
    one = launch(1, {}, records=[Slope(11, values, None)])
    check = first_gradients(launch(2, {}, records=[ours]), one)
    assert words in check.message if words else check is None


def test_a_gathered_loss_and_a_frozen_module_outside_ddp(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = ROOT / "tests" / "fixtures" / "scripts" / "stateful.py"
    line = [str(script), "{batch}", "unscaled", "own-projection"]
    result = scalebench.verify(
        line, agent=agent, gpus=2, device="cpu", global_batch_size=16, steps=4
    )
    where = {each.id: each.where for each in result.findings}
    assert where.keys() == {"gradient-mismatch", "replicas-diverge"}
    assert "backward()" in where["gradient-mismatch"]
    assert "projection(x)" in where["replicas-diverge"]
