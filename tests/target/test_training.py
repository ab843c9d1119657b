"""Training to a target, on real ranks."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import scalebench
from scalebench import UsageError
from tests.support import ROOT, finding

JOB = ROOT / "tests" / "fixtures" / "to_target.py"


@pytest.fixture
def train(sweep):
    def run(target=JOB, **given):
        usual = {"steps": None, "warmup": None, "explain": False, "gpus": "2"}
        return sweep(target, **{**usual, "batch_size": 4, **given})

    return run


def printed(report, launch, word):
    lines = Path(report.folder, "trials", f"{launch}-a0", "rank-0.log").read_text().splitlines()
    return [tuple(map(float, line.split()[1:])) for line in lines if line.startswith(word)]


def test_each_size_is_charged_every_step_up_to_the_target(train):
    report = train(gpus="1,2", target_accuracy=0.24, lr_scaling="linear", explain=True, warmup=2)
    one, two = (point.to_target for point in report.points)
    assert (one.samples, two.samples, one.epochs, two.epochs) == (96, 192, 2, 4)
    # Nine samples on two ranks: padding, or rank 1's own buffers, would move these.
    assert one.curves[0].scores == pytest.approx([0.124, 0.244])
    assert two.curves[0].scores == pytest.approx([0.064, 0.124, 0.184, 0.244])
    assert two.speedup == pytest.approx(one.seconds / two.seconds)
    assert two.sample_efficiency == 0.5
    assert report.points[1].lost is not None
    alone, beside = (printed(report, launch, "step")[:24] for launch in ("n1-r0", "n2-r0"))
    assert [step[0] for step in beside] == pytest.approx(
        [min(2, 1 + step / 6) * 0.5 ** (step // 6) for step in range(24)]
    )
    assert [step[1:] for step in alone[:6]] == [step[1:] for step in beside[:6]]


def test_a_missed_target_is_a_result_and_repeats_have_their_own_seeds(train):
    report = train(gpus="1", target_accuracy=0.9, max_epochs=2, repeats=2, validate_every=20)
    result = report.points[0].to_target
    assert (report.status, result.reached, result.seconds) == ("ok", False, None)
    assert result.best == pytest.approx(0.244)
    assert result.curves[0].samples == (20, 40, 48, 60, 80, 96)
    assert [printed(report, f"n1-r{repeat}", "seed") for repeat in (0, 1)] == [[(0,)], [(1,)]]
    seldom = train(gpus="1", target_accuracy=0.9, max_epochs=2)
    draws = printed(report, "n1-r0", "step")[:24]
    assert printed(seldom, "n1-r0", "step")[:24] == draws != printed(report, "n1-r1", "step")[:24]


def test_fsdp_validates_with_an_empty_shard_and_equal_batches_are_noticed(train):
    options = {"held_out": "1", "unsharded": "yes"}
    report = train(target_accuracy=0.24, strategy="fsdp", options=options)
    assert report.points[0].to_target.curves[0].scores == pytest.approx([0.12, 0.24])
    assert finding(report, "duplicate-samples")


def test_a_loss_that_is_nan_ends_the_training(train):
    report = train(gpus="1", target_loss=0.1, options={"factor": "nan"})
    result = report.points[0].to_target
    assert (result.reached, result.best, result.gave_up) == (False, None, ("diverged",))
    assert finding(report, "non-finite-loss")


def test_a_given_budget_is_obeyed_and_a_larger_one_resumes(train, agent):
    report = train(gpus="1", target_accuracy=0.1, time_budget=0.001)
    assert report.points[0].to_target.gave_up == ("time-budget",)
    resumed = scalebench.run(out=report.folder, resume=True, time_budget=600, agent=agent)
    assert resumed.points[0].to_target.samples == 48


def test_a_mean_in_place_of_scores_is_refused(train):
    report = train(gpus="1", target_accuracy=0.1, options={"mean": "yes"})
    assert "1 values for a batch of 4" in report.points[0].failure.message


def test_a_classifier_validates_on_the_folder_beside_train(train, tmp_path):
    def fill(split, classes):
        for name in classes:
            (tmp_path / "data" / split / name).mkdir(parents=True)
            pixels = np.full((40, 40, 3), 255 * (name == "white"), np.uint8)
            for number in range(4):
                Image.fromarray(pixels).save(tmp_path / "data" / split / name / f"{number}.png")

    fill("train", ["black", "white"])
    settings = {"gpus": "1", "data": tmp_path / "data", "target_accuracy": 1}
    with pytest.raises(UsageError, match="a val folder beside it"):
        train("tiny", **settings)
    # With one class only, labels must still be numbered as in train.
    fill("val", ["white"])
    assert train("tiny", **settings).points[0].to_target.reached


def script(train, line, epochs, **given):
    given = {"target_accuracy": 0.3, "metric": r"acc (?P<value>[\d.]+)", **given}
    return train([str(JOB), line, str(epochs)], **given).points[0]


def test_a_script_is_stopped_once_its_ranks_print_the_target(train):
    point = script(train, "acc {:.0%}", 10**6, max_epochs=10**5)
    assert point.to_target.curves[0].scores == (0.1, 0.2, 0.3)
    assert point.to_target.samples == 3 * 48


@pytest.mark.parametrize(("epochs", "max_epochs"), [(2, None), (9, 2)])
def test_a_scripts_last_score_counts(train, epochs, max_epochs):
    result = script(train, "acc {}.", epochs, max_epochs=max_epochs, gpus="1").to_target
    assert (result.reached, result.best) == (False, 0.2)


@pytest.mark.parametrize(
    ("line", "said"),
    [("top-1 {}", "last line was: top-1 0.1"), ("acc 1{}", "give --target-accuracy 30")],
)
def test_a_metric_that_cannot_be_read_fails_the_size(train, line, said):
    failure = script(train, line, 1, gpus="1").failure
    assert said in f"{failure.message} {failure.action}"
