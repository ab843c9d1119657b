"""Faults in the rates, the noise and the validation, and those that begin late."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebench
from scalebench.analysis.verify.data import overlap
from scalebench.analysis.verify.rates import parting
from scalebench.rank.verify.course import Course, Followed
from tests.support import ROOT

SCRIPT = ROOT / "tests" / "fixtures" / "scripts" / "drifting.py"
WORKLOAD = ROOT / "tests" / "fixtures" / "unsound.py"


@pytest.fixture
def verify(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(target, **settings):
        result = scalebench.verify(target, agent=agent, gpus=2, device="cpu", **settings)
        assert result.failure is None
        return result

    return run


@pytest.mark.parametrize(
    ("choices", "found"),
    [
        (
            "noise=dropout schedule=far validation=means thaw=4",
            {
                "duplicate-noise": "functional.dropout",
                "schedule-mismatch": "at update 4,5",
                "replicas-diverge": "the first is 0.weight",
                "padded-evaluation": "13 are scored as 14",
            },
        ),
        (
            "noise=numpy schedule=scaled validation=gathered",
            {
                "duplicate-noise": "NumPy's generator",
                "schedule-mismatch": "2 times",
                "padded-evaluation": "DataLoader(data, 4",
            },
        ),
        (
            "noise=own-generator validation=short",
            {"duplicate-noise": "generator=common", "padded-evaluation": "leaves out 1 of the 13"},
        ),
        ("noise=whole-step validation=truncated", {}),
        ("noise=own-part validation=by-id", {}),
        ("validation=masked", {}),
        ("validation=unpadded", {}),
    ],
)
def test_a_script_at_one_global_batch(verify, choices, found):
    result = verify([str(SCRIPT), "{batch}", *choices.split()], global_batch_size=16, steps=4)
    said = {each.id: f"{each.message} {each.where}" for each in result.findings}
    assert said.keys() == found.keys() and result.status == ("fault" if found else "ok")
    assert all(words in said[id] for id, words in found.items()), said


def test_what_cannot_be_seen_is_no_fault_and_no_pass(verify):
    result = verify([str(SCRIPT), "{batch}", "validation=listed", "schedule=scaled"], steps=4)
    outcomes = {check.name: check.outcome for check in result.checks}
    assert (outcomes["evaluation"], outcomes["schedule"]) == ("unchecked", "note")
    assert (result.status, result.findings) == ("inconclusive", ())


@pytest.mark.parametrize(
    ("stream", "ids"),
    [("alike", []), ("by-rank", ["duplicate-samples"]), ("uneven", ["uneven-steps"])],
)
def test_a_stream_that_is_shuffled_before_it_is_split(verify, stream, ids):
    result = verify([str(SCRIPT), "8", f"stream={stream}"], steps=14)
    assert [found.id for found in result.findings] == ids
    assert result.status == ("fault" if ids else "ok")


@pytest.mark.parametrize(
    ("option", "id"),
    [("decay", "schedule-mismatch"), ("thaw", "replicas-diverge"), ("noise", "duplicate-noise")],
)
def test_a_workload_has_them_too(verify, option, id):
    result = verify(WORKLOAD, options={option: ""}, steps=12)
    assert [found.id for found in result.findings] == [id]


def warm_cosine(warmup, total, updates):
    """As a scheduler gives it, with what it would go on to give."""
    done = np.arange(updates)
    return (
        np.minimum(1, (done + 1) / warmup) * (1 + np.cos(np.pi * np.minimum(1, done / total))) / 2
    )


@settings(max_examples=15, deadline=None)
@given(st.integers(20, 100), st.integers(200, 100_000), st.integers(2, 8))
def test_a_course_parts_when_it_runs_faster_and_not_when_it_is_rounded(warmup, total, devices):
    updates = min(total, 50_000)
    one = warm_cosine(warmup, total, updates)
    assert parting(one, one) is None
    assert parting(warm_cosine(warmup, total / devices, updates), one) is not None
    assert parting(warm_cosine(warmup + 1, total + 1, updates), one) is None


def test_a_single_rate_is_compared():
    assert (parting([0.2], [0.1]), parting([0.1], [0.1])) == (0, None)


@given(st.integers(0, 1000), st.integers(2, 8), st.sampled_from([3, 50, 2000]))
def test_samples_that_are_equal_by_nature_are_no_overlap(seed, readers, kinds):
    dice = random.Random(seed)
    assert not overlap([[str(dice.randrange(kinds)) for _ in range(100)] for _ in range(readers)])


def followed(course, epoch_length, step_s):
    """The updates of each epoch."""
    epochs, updates = [0], 0
    while True:
        updates, epochs[-1] = updates + 1, epochs[-1] + 1
        order = (
            course.after(updates, len(epochs), updates * step_s) if course.is_due(updates) else ""
        )
        if order == "stop":
            return epochs
        if order == "cut" or epochs[-1] == epoch_length:
            epochs.append(0)


def test_a_fast_script_is_followed_for_many_updates_and_then_many_epochs():
    assert followed(Course(None), 10_000, 0.01) == [200] + [2] * 19


def test_a_slow_script_still_begins_a_second_epoch():
    assert followed(Course(None), 10_000, 60.0) == [4, 2]


@given(st.integers(1, 300), st.floats(0.001, 10))
def test_one_device_takes_the_course_that_the_ranks_took(epoch_length, step_s):
    epochs = followed(course := Course(None), epoch_length, step_s)
    like = Followed(16, course.uncut, sum(epochs))
    assert followed(Course(None, like), epoch_length, 100 * step_s) == epochs
