"""Causes that look like a slow reader, a slow link or a plain leak, and need another remedy."""

import dataclasses

import pytest
import torch
from msgspec.structs import replace

from scalebench.analysis.summary import summarise
from scalebench.rank.script import hoards
from scalebench.records import Hoard
from tests.analysis.test_advice import SCRIPT, staged
from tests.analysis.test_findings import ids, over_time
from tests.analysis.test_own_costs import samples
from tests.doubles.runs import built, ladder, launch, report_of, run_of
from tests.support import finding

STREAM = built(1, loader={"kind": "ready"})


@pytest.mark.parametrize(("parse_s", "is_named"), [(0.04, True), (0.021, False)])
def test_a_stream_that_every_rank_reads_whole(parse_s, is_named):
    one = launch(1, ladder(0.16, 0.1), built=STREAM, records=[staged(0.1, parse=0.02)])
    two = launch(2, ladder(0.32, 0.1), built=STREAM, records=[staged(0.1, parse=parse_s)])
    found = [f for f in report_of(one, two, job=SCRIPT).findings if f.id == "reader-bound"]
    assert [f.devices for f in found if "whole stream" in f.action] == [2] * is_named


def test_one_rank_that_reads_for_all():
    two = launch(2, ladder(0.3, 0.1), built=STREAM)
    two.ranks[1].records[1] = built(loader={"kind": "none"})
    report = report_of(launch(1, ladder(0.1), built=STREAM), two, job=SCRIPT)
    assert "Rank 0 alone reads" in finding(report, "reader-bound").action


def exchanging(seen):
    one, two = launch(1, ladder(0.1), built=seen), launch(2, ladder(0.2, 0.2, 0.1), built=seen)
    return finding(report_of(one, two, job=SCRIPT), "communication-bound")


def test_gradients_that_a_script_reduces_one_by_one():
    found = exchanging(built(wrapper="none", own_exchanges=100, exchange_where="a.py, line 3"))
    assert "100 collectives" in found.message and found.where == "a.py, line 3"
    assert found.action.startswith("Wrap the model") and "no_sync" not in found.action


def test_sparse_gradients_are_not_given_the_size_of_their_table():
    found = exchanging(built(gradient_bytes=1 << 30, habits=("sparse-gradients",)))
    assert "sparse" in found.message and "GiB" not in found.message


def test_the_list_that_keeps_every_step_is_named():
    outputs, scores, data = [], [], [torch.zeros(99) for _ in range(38)]
    for row in data[:19]:
        scores.append(1.0)
        outputs.append({"loss": row.requires_grad_().sum()})
    hoard = hoards.largest(20)
    assert (hoard.name, hoard.items) == ("outputs", 19) and "outputs.append" in hoard.where
    assert hoards.largest(31) is None
    more = {"telemetry": samples(own=lambda t: 100 * t), "records": [Hoard("kept", 19, "line 3")]}
    found = finding(report_of(launch(1, ladder(0.3), **more)), "memory-growth")
    assert "`kept`" in found.message and found.where == "line 3"


@pytest.mark.parametrize("freak", [4, 25])
def test_one_freak_step_hides_no_slowdown(freak):
    def timing(rank, step):
        return {"forward": 0.4 if step == freak else 0.077 if step >= 15 else 0.045}

    assert "From step 16" in finding(over_time(timing), "slowdown").message


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_cards_variable_matters_only_on_cards(device):
    run = run_of(launch(1, ladder(0.1)), device=device)
    machine = replace(run.header.machine, environ={"CUDA_LAUNCH_BLOCKING": "1"})
    run = dataclasses.replace(run, header=replace(run.header, machine=machine))
    assert ("debug-setting" in ids(summarise(run))) == (device == "cuda")
