from importlib.metadata import version

import pytest

import scalebench
from tests.support import ROOT

GLOO_AVERAGES = pytest.mark.skipif(
    version("torch").startswith("2.7."), reason="FSDP on its gloo really does sum the gradients"
)
WORKLOAD = ROOT / "tests" / "fixtures" / "unsound.py"
SCRIPT = ROOT / "tests" / "fixtures" / "scripts" / "unsound.py"


@pytest.fixture
def verify(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(target, options="", **given):
        pairs = dict(word.partition("=")[::2] for word in options.split()) or None
        settings = {"gpus": 2, "device": "cpu", "options": pairs, "steps": 6, **given}
        result = scalebench.verify(target, agent=agent, **settings)
        assert result.failure is None
        return result

    return run


def outcomes(result):
    return {check.name: check.outcome for check in result.checks}


@pytest.mark.parametrize(
    ("options", "ids", "said"),
    [
        ("loader=same-seed draw=python", ["duplicate-augmentation"], "Ranks 0 and 1"),
        ("loader=same-seed draw=torch", ["duplicate-augmentation"], "torch's generator"),
        ("loader=same-worker-seed draw=numpy", ["duplicate-augmentation"], "np.random.seed"),
        ("draw=own", ["duplicate-augmentation"], "the dataset's rng"),
        ("loader=unsharded draw=torch", ["duplicate-samples"], "96 of the 192"),
        ("loader=unsharded-stream", ["duplicate-samples"], "same batch"),
        ("loader=unshuffled", ["same-order-every-epoch"], "unsound.py, line"),
        ("loader=uneven samples=160", ["uneven-steps"], "10 and 9 batches"),
        ("loss=mean-times-n", ["gradient-mismatch"], "larger by a factor of 2"),
        ("loss=sum", ["gradient-mismatch"], "smaller by a factor of 2"),
        ("loss=token-mean", ["gradient-mismatch"], "per-rank means over unequal counts"),
        ("loss=nan-on-many", ["not-finite"], "On one device, with the same samples, all stays"),
        ("scale-lr", ["gradient-mismatch", "schedule-mismatch"], "def optimizer"),
        ("bypass", ["gradient-mismatch", "replicas-diverge"], "the first is first.weight"),
    ],
)
def test_a_faulty_workload_is_caught(verify, options, ids, said):
    result = verify(WORKLOAD, options)
    assert (result.status, [found.id for found in result.findings]) == ("fault", ids)
    assert said in f"{result.findings[0].message} {result.findings[0].action}"


@pytest.mark.parametrize(
    ("options", "settings", "unusual"),
    [
        ("draw=numpy", {"gpus": 3, "grad_accum": 2}, {}),
        ("loader=same-seed", {}, {}),
        ("loader=same-seed draw=by-index", {}, {}),
        ("loader=own-part loss=sum-times-n", {}, {}),
        ("loader=weighted loss=all-tokens", {}, {}),
        ("", {"precision": "bf16"}, {}),
        ("loader=sharded samples=97", {}, {"samples": "note"}),
        ("loader=stream", {}, {"order": "unchecked"}),
        ("norm", {}, {"batch norm": "note"}),
        pytest.param("", {"strategy": "fsdp"}, {"replicas": "unchecked"}, marks=GLOO_AVERAGES),
    ],
)
def test_a_sound_look_alike_passes(verify, options, settings, unusual):
    result = verify(WORKLOAD, options, **settings)
    assert result.status == "ok"
    assert {name: seen for name, seen in outcomes(result).items() if seen != "pass"} == unusual


@pytest.mark.parametrize(
    ("faults", "ids", "line"),
    [
        ("", [], ""),
        ("same-seed plain-data", [], ""),
        ("same-seed", ["duplicate-augmentation"], "torch.manual_seed"),
        ("unsharded", ["duplicate-samples"], "DataLoader("),
        ("no-set-epoch", ["same-order-every-epoch"], "DataLoader("),
        ("wrong-micro-step", ["replicas-diverge"], "optimizer.step()"),
        ("bypass", ["replicas-diverge"], "optimizer.step()"),
    ],
)
def test_an_unmodified_script(verify, tmp_path, faults, ids, line):
    (tmp_path / "checkpoint.pt").write_text("precious")
    result = verify([str(SCRIPT), *faults.split()])
    assert [found.id for found in result.findings] == ids
    assert all(line in found.action for found in result.findings)
    unchecked = [name for name, seen in outcomes(result).items() if seen == "unchecked"]
    assert unchecked == ["gradients", "updates", "schedule"]
    assert result.status == ("fault" if ids else "ok")
    assert (tmp_path / "checkpoint.pt").read_text() == "precious"


@pytest.mark.parametrize(
    ("faults", "ids"),
    [
        ("zero endless", set()),
        (
            "zero unsent endless unsharded no-set-epoch",
            {"replicas-diverge", "duplicate-samples", "same-order-every-epoch"},
        ),
    ],
)
def test_a_sharded_optimizer_and_a_loader_that_never_ends(verify, faults, ids):
    result = verify([str(SCRIPT), *faults.split()])
    assert {found.id for found in result.findings} == ids
    assert result.status == ("fault" if ids else "ok")


@pytest.mark.parametrize(
    ("loss", "missed"),
    [("noisy", "gradients and updates."), ("nan", "gradients, updates, replicas and finite.")],
)
def test_a_check_that_could_not_be_made_exits_4(cli, loss, missed):
    done = cli("verify", WORKLOAD, "--gpus", 2, "--device", "cpu", "--set", f"loss={loss}")
    assert done.code == 4 and "No check found a fault" not in done.said
    assert "Checked: samples, " in done.said and f"Could not be checked: {missed}" in done.said


@pytest.mark.slow
def test_the_command_exits_3_on_a_fault_and_0_on_a_note(cli):
    flags = ["--gpus", 2, "--device", "cpu"]
    fault = cli("verify", WORKLOAD, *flags, "--set", "loss=sum", "--out", "run")
    assert fault.code == 3 and "do not train the same model" in fault.out
    assert "Could not be checked" in fault.out and "6 updates in place of 12" in fault.said
    assert cli("report", "run", "--json").json["status"] == "fault"
    note = cli("verify", "resnet18", *flags, "--json")
    assert note.code == 0 and [f["id"] for f in note.json["findings"]] == ["batchnorm-statistics"]
    assert cli("verify", "tiny", "--gpus", 1).code == 2
