"""What one rank counts, for many kinds of loop, all watched in one process with no ranks."""

import json
import os
import subprocess
import sys

import pytest

from scalebench.rank.counting.settling import Stated, settle
from scalebench.rank.counting.tallies import Tally
from tests.support import ROOT


@pytest.fixture(scope="module")
def seen():
    program = [sys.executable, ROOT / "tests" / "rank" / "loops.py"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(program, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_what_loops_train_on(seen):
    right = {
        4: "cut_from_a_block",
        6: """skips_batches sequence_first_loader sequence_first_reader transposed_in_the_model
            token_ids list_of_images teacher_and_average checkpointed_layers gan_with_a_loader
            gan_with_a_reader two_views closure keeps_its_iterator saves_its_model compiled_model
            compiled_in_place compiled_function scripted""",
        7: "stacked_by_hand",
        11: "batched_by_the_dataset",
        12: "cut_into_micro_batches cut_and_transposed joined_batches summed_losses",
        16: "two_loaders",
        18: "accumulates_with_a_reader",
    }
    expected = {name: [samples] for samples, names in right.items() for name in names.split()}
    assert {name: seen[name]["alone"] for name in expected} == expected
    assert seen["keeps_its_iterator"]["epochs"] == 4
    tokens = [seen[name]["tokens"] for name in ("token_ids", "sequence_first_loader", "two_views")]
    assert tokens == [6 * 16, 6 * 20, 0]


def test_an_ambiguous_loop_gets_candidates_and_a_flag_settles_it(seen):
    for name, candidates in {
        "sequences_of_unknown_layout": [6, 20],
        "two_views_in_one_call": [6, 12],
        "two_views_with_a_reader": [6, 12],
        "never_called_as_a_module": [],
    }.items():
        assert (seen[name]["alone"], seen[name]["told"]["6"]) == ({"candidates": candidates}, [6])
    # A flag alone against the forward passes is a doubt; against them and a loader, it is not.
    assert seen["accumulates_with_a_reader"]["told"]["5"] == {"candidates": [5, 18]}
    assert seen["cut_from_a_block"]["told"]["5"] == [4]
    assert seen["joined_batches"]["told"]["5"] == [12]


def test_the_recording_hooks_alone_leave_the_weights_bit_for_bit_the_same(seen):
    assert seen["same_weights"] and not seen["controls_loaded"]
    assert seen["samples"] == [4, 4, 4, 4, 4, 2] * 2


@pytest.mark.quick
@pytest.mark.parametrize(
    ("tally", "stated", "samples"),
    [
        # The script divides its accumulation by the world size.
        (Tally(calls=4, passes=4, totals=(16, 64, 0), axis=0), Stated(4, 8, 2, True), 16),
        # Its batch is that of all ranks together.
        (Tally(calls=1, passes=1, totals=(5, 7, 0), axis=0), Stated(10, 1, 2, False), 5),
        # Two batches go into one backward pass.
        (Tally(calls=2, passes=1, totals=(12, 10, 0), axis=0), Stated(6, 2, 1, True), 12),
        # It accumulates over one made-up batch.
        (Tally(2, 2, totals=(12, 10, 0), axis=0, repeats=1), Stated(6, 1, 1, False), 12),
        (Tally(backwards=3), Stated(6, 1, 1, False), 18),
        (Tally(backwards=3, adversarial=True), Stated(6, 1, 1, False), 6),
    ],
)
def test_flags_are_read_as_scripts_take_them(tally, stated, samples):
    assert settle([tally] * 4, stated).samples == [samples] * 4
