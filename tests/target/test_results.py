"""From made-up validations to figures, findings and words."""

import csv
import io

import pytest

from scalebench import UsageError
from scalebench.analysis.comparison import compare
from scalebench.records import WINDOWS, Validated
from scalebench.report.content import target
from scalebench.report.content.comparison import comparison_document
from scalebench.report.content.sweep import sweep_document
from scalebench.report.markdown import to_markdown
from scalebench.report.sizes_csv import write_sizes
from scalebench.settings import wording
from scalebench.sweep.requests import make_request
from tests.doubles.runs import launch, report_of
from tests.support import SHAPES, finding


def trained(devices, scores, step_s=0.1, repeat=0):
    """It validates after every 64 samples."""
    every = 8 // devices
    marks = [Validated(every * (index + 1), score, 0.5) for index, score in enumerate(scores)]
    steps = every * len(scores)
    return launch(devices, {"real": step_s}, repeat=repeat, steps=steps, records=marks)


def climb(validations, last=0.9):
    return [last * (index + 1) / validations for index in range(validations)]


def report(one, eight, **settings):
    launches = [trained(1, scores, repeat=repeat) for repeat, scores in enumerate(one)]
    launches += [trained(8, scores, 0.1126, repeat) for repeat, scores in enumerate(eight)]
    return report_of(*launches, **(settings or {"target_accuracy": 0.9}))


def headline(report):
    return sweep_document(report).verdict.headline


def test_the_two_factors_multiply_to_the_speed_up():
    made = report([climb(45)] * 3, [climb(100)] * 3)
    one, eight = (point.to_target for point in made.points)
    assert (one.seconds, one.samples) == pytest.approx((36, 45 * 64))
    assert (one.validation_s, one.resolution_s) == pytest.approx((22.5, 0.8))
    assert eight.fps_gain == pytest.approx(made.points[1].speedup)
    assert eight.fps_gain * eight.sample_efficiency == pytest.approx(one.seconds / eight.seconds)
    assert headline(made) == "8 devices are 7.1 times as fast and reach 0.9 only 3.2 times as soon."
    assert finding(made, "accuracy-drop") is None
    text = io.StringIO()
    write_sizes(made, text)
    rows = list(csv.DictReader(io.StringIO(text.getvalue())))
    assert [row["to_target_samples"] for row in rows] == ["2880", "6400"]


def test_no_ratio_is_finer_than_the_validations_or_the_seeds_allow():
    assert "about 3.6 to 7.1 times as soon" in headline(report([climb(3)] * 3, [climb(4)] * 3))
    assert " to " in headline(report([climb(45)] * 3, [climb(n) for n in (70, 100, 130)]))
    assert headline(report([climb(1)], [climb(1)])) == "8 devices reached 0.9 in 113 ms."


def test_a_size_that_is_slower_takes_so_many_times_as_long():
    made = report([climb(20)] * 3, [climb(400)] * 3)
    assert headline(made).endswith("and take 2.8 times as long to reach 0.9.")


def test_a_target_missed_in_one_launch_has_no_time():
    made = report([climb(5)] * 3, [climb(9), climb(9), climb(9, last=0.87)])
    result = made.points[1].to_target
    assert (result.reached, result.seconds, result.samples, result.speedup) == (False, *[None] * 3)
    assert result.best == pytest.approx(0.89)
    assert "only in 2 of 3 launches" in headline(made)


@pytest.mark.parametrize(
    ("eight", "is_raised"),
    [
        ([climb(20, last) for last in (0.70, 0.71, 0.72)], True),
        ([climb(20, last) for last in (0.60, 0.88, 0.89)], False),
        ([climb(20, last) for last in (0.895, 0.895, 0.895)], False),
        # Cut short at half the samples, where the baseline was no better.
        ([climb(5, last) for last in (0.50, 0.51, 0.52)], False),
        ([climb(20, 0.5)], False),
    ],
)
def test_accuracy_drop_needs_a_gap_beyond_the_seeds_at_equal_samples(eight, is_raised):
    found = finding(report([climb(10)] * len(eight), eight), "accuracy-drop")
    assert bool(found) == is_raised
    assert not found or (found.devices == 8 and "verify" in found.action)


def test_a_loss_is_better_when_lower():
    eight = [[2, loss, None] for loss in (1.0, 1.01, 1.02)]
    made = report([[2, 0.4]] * 3, eight, target_loss=0.5)
    assert [point.to_target.best for point in made.points] == pytest.approx([0.4, 1.01])
    assert finding(made, "accuracy-drop", 8)
    assert made.to_dict()["points"][1]["to_target"]["curves"][0]["scores"] == [2, 1, None]


def test_a_paused_step_has_still_trained_and_a_scripts_validation_has_not():
    data = trained(1, climb(2))
    steps = data.ranks[0].steps
    steps["window"][3], steps["wall_s"][3] = WINDOWS.index("between"), 500
    steps["validation_s"][8], steps["wall_s"][8] = 7, 7.1
    result = report_of(data, target_accuracy=0.9).points[0].to_target
    assert (result.seconds, result.samples, result.validation_s) == pytest.approx((1.6, 128, 8))


def test_the_page_plots_every_launch_against_time_and_samples():
    charts = target.section(report([climb(4)] * 2, [climb(8)] * 2)).blocks[0].charts
    assert [line.xs[-1] for line in charts[0].lines] == pytest.approx([3.2, 3.2, 0.9008, 0.9008])
    assert [line.xs[-1] for line in charts[1].lines] == [256, 256, 512, 512]


def test_a_comparison_shows_the_times_and_says_what_it_judges():
    runs = [report([climb(4)], [scores]) for scores in (climb(8), climb(8, last=0.5))]
    said = to_markdown(comparison_document(compare(runs, None, None)))
    assert all(words in said for words in ("3.20 s", "not reached", "judge FPS"))


def test_only_a_given_budget_limits_the_training():
    unlimited, limited = (
        make_request(SHAPES, target_loss=1, time_budget=budget) for budget in (None, 240)
    )
    assert (unlimited.time_budget > 86400, limited.time_budget) == (True, 240)
    assert "--time-budget" not in wording.command_line(unlimited, unlimited.job, "run")
    assert "--time-budget" in wording.command_line(limited, limited.job, "run")


@pytest.mark.parametrize(
    ("job", "settings", "said"),
    [
        ("resnet50", {}, "Synthetic data"),
        ("resnet50", {"data": "synthetic-jpeg"}, "Synthetic data"),
        ("resnet50", {"data": ".", "target_accuracy": 76}, "give 0.76"),
        ("bert_base", {}, "only the built-in classifiers"),
        (SHAPES, {"target_loss": 1}, "exclude each other"),
        (SHAPES, {"target_accuracy": float("nan")}, "cannot be nan"),
        (SHAPES, {"emulate": "pcie4"}, "Drop --emulate"),
        (SHAPES, {"epochs": 3}, "--max-epochs sets a limit"),
        (SHAPES, {"target_accuracy": None, "lr_scaling": "sqrt"}, "is for training to a target"),
        (SHAPES, {"metric": "x"}, "--metric does not apply"),
        ([str(SHAPES)], {"lr_scaling": "none"}, "needs --metric"),
        ([str(SHAPES)], {"metric": r"acc (\S+)"}, "a group named value"),
        ([str(SHAPES)], {"metric": "acc ("}, "no regular expression"),
        ([str(SHAPES)], {"lr_scaling": "linear"}, "does not apply to a script"),
        (["sh"], {"from_log": True}, "does not apply to --from-log"),
    ],
)
def test_what_cannot_train_to_a_target_is_refused(job, settings, said):
    with pytest.raises(UsageError) as refusal:
        make_request(job, **{"target_accuracy": 0.9, **settings})
    assert said in str(refusal.value)
