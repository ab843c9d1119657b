"""Against the Trace Event JSON format, as Perfetto documents its support for it."""

import dataclasses
import json
from collections import defaultdict

import pytest
from msgspec.structs import replace

from scalebench import UsageError
from scalebench.api import exports
from scalebench.report import trace
from tests.doubles.runs import launch, run_of


@pytest.fixture
def threads_of(tmp_path):
    def read(run, **more):
        exports.write_trace(run, tmp_path / "trace.json", **more)
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        assert all(e["ph"] in "MX" and e["pid"] > 0 and e["tid"] > 0 for e in events)
        launches = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        ranks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        threads = defaultdict(list)
        for event in events:
            if event["ph"] == "X":
                threads[launches[event["pid"]], ranks[event["tid"]]].append(event)
        return threads

    return read


def test_every_rank_has_its_steps_and_the_slices_nest(threads_of, busy):
    threads = threads_of(busy, all_windows=True)
    assert len(threads) == 10
    for slices in threads.values():
        ends = []
        for event in slices:
            assert type(event["ts"]) is type(event["dur"]) is int and event["ts"] >= 0
            ends = [end for end in ends if end > event["ts"]]
            assert len(ends) == (not event["name"].endswith("step"))
            assert all(event["ts"] + event["dur"] <= end for end in ends)
            ends.append(event["ts"] + event["dur"])
        names = [event["name"] for event in slices]
        assert names.count("step") == names.count("cached step") == 24


def test_times_are_microseconds_and_only_measured_steps_show_by_default(threads_of):
    run = run_of(launch(1, {"warmup": 5.0, "real": {"data": 0.02, "forward": 0.1}}, steps=1))
    slices = threads_of(run)["1 device, launch 1", "rank 0"]
    assert [(e["name"], e["ts"], e["dur"]) for e in slices] == [
        ("step", 0, 120_000),
        ("data", 0, 20_000),
        ("forward", 20_000, 100_000),
    ]


def test_nodes_are_lined_up_by_steps_and_ranks_of_a_node_by_its_clock(threads_of):
    clocks = [100.0, 100.01, 9000.0, 9000.02]
    run = run_of(launch(4, {"real": 0.1}, clock=clocks.__getitem__))
    plan = replace(run.setup.plan, per_node=2)
    threads = threads_of(dataclasses.replace(run, setup=replace(run.setup, plan=plan)))
    assert {rank: slices[0]["ts"] for (_, rank), slices in threads.items()} == {
        "rank 0, node 0": 0,
        "rank 1, node 0": 10_000,
        "rank 2, node 1": 0,
        "rank 3, node 1": 20_000,
    }


def test_a_huge_run_keeps_its_steps_and_drops_their_phases(threads_of, busy, monkeypatch):
    monkeypatch.setattr(trace, "MOST_DETAILED_STEPS", 10)
    assert {e["name"] for slices in threads_of(busy).values() for e in slices} == {"step"}


def test_a_run_with_no_steps_has_no_trace(threads_of, busy):
    with pytest.raises(UsageError, match="no measured steps"):
        threads_of(dataclasses.replace(busy, trials={}))
