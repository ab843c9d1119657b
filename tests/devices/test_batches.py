"""The batch that a card gets, by default and under -b max."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scalebench.analysis.comparison import compare
from scalebench.probes import machine
from scalebench.records import Card, Hardware
from scalebench.sweep import rounds, session
from scalebench.sweep.defaults import choose
from scalebench.sweep.largest_batch import guesses_from, largest
from scalebench.sweep.requests import make_request
from tests.doubles.runs import ladder, launch, report_of

GIB = 2**30


def plan_for(*gibs, **settings):
    cards = tuple(Card(n, memory_bytes=gib and int(gib * GIB)) for n, gib in enumerate(gibs))
    hardware, host = Hardware("cuda", "nccl", cards, True, {}), machine.describe()
    return choose(make_request("resnet50", **settings), hardware, replace(host, cores=64), "run")


@pytest.mark.parametrize(
    ("gib", "batch"), [(7.8, 64), (14.6, 128), (23.6, 128), (31.4, 256), (44.5, 256), (79.2, 512)]
)
def test_the_default_follows_the_cards_memory_and_says_so(gib, batch):
    plan = plan_for(gib, gib)
    assert plan.batch_sizes == {1: batch, 2: batch} and f"batch of {batch}" in plan.notes[0]


def test_the_smallest_card_in_use_decides_unless_a_batch_is_given():
    assert plan_for(79.2, 23.6).batch_sizes[1] == plan_for(None).batch_sizes[1] == 128
    assert plan_for(23.6, 79.2, device_ids="1").batch_sizes == {1: 512}
    given = plan_for(79.2, batch_size=48)
    assert (given.batch_sizes, given.notes) == ({1: 48}, ())


def test_compare_names_the_flag_that_equalises_batches():
    large, small = (report_of(launch(1, ladder(0.1), batch=batch)) for batch in (512, 128))
    assert "run each with -b 128" in compare([large, small], None, None).notes[0]
    assert not compare([large, large], None, None).notes


@given(st.integers(1, 8), st.integers(20, 1500), st.floats(0.82, 0.99))
def test_peaks_shorten_the_search(fixed_gib, sample_mib, usable):
    peaks, tried = {}, []

    def fits(batch):
        tried.append(batch)
        peak = fixed_gib * GIB + batch * sample_mib * 2**20
        if peak <= usable * 80 * GIB:
            peaks[batch] = peak
        return batch in peaks

    found = largest(fits, 65536, lambda: guesses_from(peaks, 80 * GIB))
    assert len(tried) <= 8 and not fits(found + max(1, found // 32))


def test_the_search_leaves_the_measurement_its_whole_budget(sweep, monkeypatch):
    late_s, allowances = [], []
    now_s, launch = session.PauseWatch.now_s, rounds.Session.launch

    def search(agent, request, plan, *_):
        late_s.append(1000)
        return plan

    def noting(self, trial, allowance_s, on_pace):
        allowances.append(allowance_s)
        return launch(self, trial, allowance_s, on_pace)

    monkeypatch.setattr(session.PauseWatch, "now_s", lambda self: now_s(self) + sum(late_s))
    monkeypatch.setattr(session.preflight, "with_largest_batch", search)
    monkeypatch.setattr(rounds.Session, "launch", noting)
    assert sweep("tiny", gpus=1, batch_size="max", explain=False).status == "ok"
    assert allowances[0] > 0
