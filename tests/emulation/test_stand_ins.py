"""What stands in for the other ranks, with no rank launched."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench.link_model import PRESETS, Network, allowance
from scalebench.rank.emulation.queues import StreamQueue
from scalebench.records import WINDOWS
from scalebench.settings.plan import Plan
from scalebench.store.slowest import add_other_ranks, expected_longest, lag_and_most
from scalebench.store.steps import STEP_DTYPE
from tests.doubles.device import SimulatedDevice


@given(st.lists(st.floats(0, 10), min_size=1, max_size=7), st.integers(1, 9))
def test_the_expected_longest_is_the_mean_over_every_choice(lengths, draws):
    choices = itertools.combinations(lengths, min(draws, len(lengths)))
    wanted = np.mean([max(choice) for choice in choices])
    assert expected_longest(np.array(lengths), draws) == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("ranks", [2, 8, 1024])
def test_unequal_steps_wait_for_the_longest(ranks):
    work_s = 1 + np.random.default_rng(0).random(1000)
    lag_s, most_s = lag_and_most(work_s, ranks)
    assert work_s.mean() + lag_s == pytest.approx(1 + ranks / (ranks + 1), rel=0.025)
    assert most_s >= lag_s


def stalling_at(*steps):
    work_s = 1 + 0.01 * np.random.default_rng(0).random(60)
    work_s[list(steps)] += 2
    return work_s


@pytest.mark.parametrize("work_s", [stalling_at(17), stalling_at(*range(4, 60, 10))])
def test_a_hiccup_or_a_regular_stall_is_only_in_the_range(work_s):
    lag_s, most_s = lag_and_most(work_s, 8)
    assert lag_s < 0.01 < 0.2 < most_s


def test_rare_long_batches_count_and_a_drift_does_not():
    assert lag_and_most(stalling_at(3, 9, 28, 31, 47, 58), 8)[0] > 0.9
    assert lag_and_most(np.linspace(1, 1.5, 60), 8)[0] < 0.01


def steps_of(work_s, data_s):
    steps = np.zeros(len(work_s), STEP_DTYPE)
    steps["window"], steps["forward_s"], steps["data_s"] = WINDOWS.index("real"), work_s, data_s
    steps["wall_s"] = work_s + data_s
    return steps


@pytest.mark.parametrize(("has_workers", "wall_s"), [(True, 3.5), (False, 4.0)])
def test_workers_read_on_while_the_slowest_rank_is_awaited(has_workers, wall_s):
    steps = steps_of(np.array([1.0, 2.0] * 10), 2.0)
    add_other_ranks(steps, 64, False, has_workers)
    assert steps["wall_s"].mean() == pytest.approx(wall_s)
    assert steps["wall_s"] == pytest.approx(steps["data_s"] + steps["forward_s"] + steps["sync_s"])


@pytest.mark.parametrize("on_accelerator", [True, False])
def test_only_accelerators_get_the_allowance(on_accelerator):
    steps = steps_of(np.full(10, 2.0), 0.0)
    add_other_ranks(steps, 8, on_accelerator, False)
    assert steps["wall_s"] == pytest.approx(2 + 2 * allowance(8).share if on_accelerator else 2)


def test_sizes_that_fit_the_cards_are_measured():
    plan = Plan(device="cuda", device_ids=(0, 1), network=Network(PRESETS["pcie4"]))
    assert [plan.emulates(devices) for devices in (1, 2, 4)] == [False, False, True]
    assert [len(plan.ranks_on(0, devices)) for devices in (1, 2, 64)] == [1, 2, 1]
    assert [plan.on_first_node(devices) for devices in (2, 4, 64)] == [2, 4, 8]


def test_on_a_card_collectives_queue_beside_the_compute_and_never_hold_the_host():
    card, ends_ms = SimulatedDevice(), []
    future = SimpleNamespace(set_result=lambda _: ends_ms.append(card.current_stream().free_at()))
    queue = StreamQueue(card, lambda cycles: card.launch(cycles / 1.7e6), lambda: future)
    began_ms, waits = card.host_ms, card.synchronisations
    # Three buckets become ready 10 ms apart. The last one's result takes longer than its link.
    for link_ms, fill_ms in ((4, 1), (15, 1), (2, 3)):
        card.launch(10)
        queue.submit(link_ms / 1000, lambda ms=fill_ms: card.launch(ms), [])
    assert np.array(ends_ms) - began_ms == pytest.approx([14, 35, 38], abs=0.001)
    assert card.current_stream().free_at() - began_ms == pytest.approx(30)
    assert (card.host_ms, card.synchronisations) == (began_ms, waits)
