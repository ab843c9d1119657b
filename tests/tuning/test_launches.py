"""`tune` on real ranks."""

import pytest

import scalebench
from scalebench.analysis.tuning import sameness
from scalebench.launch.supervisor import supervise
from scalebench.link_model import PRESETS, Network
from scalebench.settings.plan import Plan, Trial, variant
from scalebench.sweep.requests import make_request
from tests.support import ROOT

SCRIPT = """
import random, sys, time
import numpy as np, torch

class Samples(torch.utils.data.Dataset):
    scale, own = 1, random.Random() if "own" in sys.argv else np.random.RandomState()
    def __len__(self): return 6 if "short" in sys.argv else 10_000
    def __getitem__(self, index):
        time.sleep(0.02 * ("slow" in sys.argv))
        is_own = "own" in sys.argv or "own-numpy" in sys.argv
        noise = self.own.random() if is_own else np.random.default_rng().random()
        return (torch.rand(3) + noise + random.random() + index % 5) * self.scale

data = Samples()
loader = torch.utils.data.DataLoader(data, 2, shuffle=True, generator=torch.Generator())
model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler("cpu")
while True:
    for batch in loader:
        optimizer.zero_grad()
        scaler.scale(model(batch + torch.rand(3)).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        time.sleep(0.04 * ("slow" in sys.argv))
    data.scale += "grows" in sys.argv
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    return str(tmp_path / "train.py")


@pytest.mark.parametrize(
    ("habit", "is_same"), [("", True), ("own", False), ("own-numpy", False), ("grows", False)]
)
def test_workers_change_a_check_only_if_they_change_what_is_read(agent, script, habit, is_same):
    request = make_request([script, "short", habit], steps=7, warmup=0)
    before, after = (
        supervise(agent, Trial("check", 1, 0, settings), request, Plan(), allowance_s=60)
        for settings in ((), variant(workers=2, persistent_workers=True))
    )
    if "own" in habit:
        again = supervise(agent, Trial("check", 1, 1), request, Plan(), allowance_s=60)
        assert sameness.other_batches(before, again) is None
    assert len(sameness.losses_of(before.ranks[0])) > 1
    assert (sameness.other_batches(before, after) is None) == is_same
    assert (sameness.other_losses(before, after) is None) == is_same


def test_fewer_exchanges_train_the_same_on_emulated_devices(agent):
    job = [str(ROOT / "benchmarks" / "tuning_job.py"), "accumulate=3"]
    request = make_request(job, steps=4, warmup=0, emulate="nvswitch-h100")
    plan = Plan(sizes=(8,), network=Network(PRESETS["nvswitch-h100"]))
    before, after = (
        supervise(agent, Trial("check", 8, 0, settings), request, plan, allowance_s=60)
        for settings in ((), variant(no_sync=True))
    )
    old, new = (sameness.losses_of(each.ranks[0]) for each in (before, after))
    assert len(old) == 4 and new == pytest.approx(old, rel=1e-5)


@pytest.mark.quiet
def test_a_script_is_tuned_untouched_and_its_config_runs(cli, agent, script, tmp_path):
    job = ["--gpus", 1, "--device", "cpu", "--steps", 4, "--warmup", 5, "--threads", 1]
    tuned = cli(
        "tune", *job, "--repeats", 3, "--out", "tuned", "--json", "--", script, "slow", "a: 'b"
    )
    assert tuned.code == 0 and tuned.json == scalebench.load("tuned").to_dict()
    change = next(each for each in tuned.json["changes"] if each["setting"] == "workers")
    assert (change["before"], change["alters_training"]) == (0, False)
    assert "num_workers" in change["action"] and "train.py, line 15" in change["action"]
    assert tuned.json["gain_interval"][0] > 1 and tuned.json["loss_agrees"]
    assert (tmp_path / "train.py").read_text() == SCRIPT
    again = cli("run", "--config", "tuned/tuned.yaml", "--repeats", 1, "--json").json
    assert again["workload"]["loader"]["workers"] == change["after"]
    assert again["request"]["script"] == [script, "slow", "a: 'b"]
