"""A job's own costs, growing memory and losses with no name, on made-up records."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebench
from scalebench.analysis.memory import growth
from scalebench.records import Kept, MemorySample, Place, RankMemory
from tests.doubles.runs import built, ladder, launch, report_of
from tests.support import finding

MB = 1 << 20
LINE = "train.py, line 7: work()"
COLUMNS = {"validation": "validation_s", "compile": "compile_s", "collectives": "collectives_s"}


def job(devices, timing, explain=True, places=(), steps=24):
    """`timing(rank, step, waits)` gives phases and own costs. In `free`, no rank waits."""
    names = ["real", "cached", "lockstep", "free"] if explain else ["real"]
    names = names[: 2 if devices == 1 else None]
    windows = {n: lambda rank, step, n=n: timing(rank, step, n != "free") for n in names}
    data = launch(devices, windows, steps=steps, records=places)
    for rank, own in enumerate(data.ranks):
        given = [windows[name](rank, step) for name in names for step in range(steps)]
        for cause, column in COLUMNS.items():
            own.steps[column] = [each.get(cause, 0.0) for each in given]
        own.steps["round"][steps:] = np.arange(len(given) - steps) % steps // 4
    return data


def pausing(cause, devices, pause_s=0.2, phase="forward"):
    """Each rank pauses in one step of four, and no two in the same."""

    def timing(rank, step, waits):
        own_s = pause_s if step % 4 == rank else 0.0
        waited_s = pause_s - own_s if waits and step % 4 < devices else 0.0
        phases = {"forward": 0.1, "sync": waited_s, cause: own_s}
        return phases | {phase: phases.get(phase, 0.0) + own_s}

    return timing


def ids(report):
    return [found.id for found in report.findings if found.devices == report.points[-1].devices]


@pytest.mark.parametrize("explain", [True, False])
@pytest.mark.parametrize("phase", ["forward", "data"])
@pytest.mark.parametrize(("cause", "id"), [("gc", "gc-pauses"), ("compile", "recompiling")])
def test_pauses_in_different_steps_are_no_straggler_stall_or_reader(cause, id, phase, explain):
    places = [Place(cause, "other.py, line 1: x", "f", 9, 0.1), Place(cause, LINE, "f", 6, 1, "n")]
    sizes = (job(n, pausing(cause, n, phase=phase), explain, places) for n in (1, 2))
    report = report_of(*sizes, explain=explain)
    assert [(f.id, f.devices) for f in report.findings] == [(id, 2), (id, 1)]
    found = report.findings[0]
    assert (found.where, found.rank, found.phase) == (LINE, None, phase)
    assert found.cost == pytest.approx(0.5) and "different steps" in found.message
    if explain:
        assert report.points[1].resolved == pytest.approx({"other_work": 0.25})


def test_recompiling_gives_torchs_reason_and_a_first_compilation_is_none():
    def report(reason):
        places = [Place("compile", LINE, "forward", 6, 1.2, reason)]
        return report_of(job(1, pausing("compile", 1), places=places))

    found = finding(report("tensor 'x' size mismatch at index 1"), "recompiling")
    assert "size mismatch at index 1" in found.message and "dynamic=True" in found.action
    assert "dynamic" not in finding(report("step == 3"), "recompiling").action
    assert not finding(report(None), "recompiling")


@pytest.mark.parametrize(
    "timing",
    [
        lambda rank, step, _: {"forward": 0.1 + 0.3 * (step == 5), "gc": 0.3 * (step == 5)},
        # The device had work left meanwhile.
        lambda rank, step, _: {"forward": 0.1, "gc": 0.06 * (step % 2)},
    ],
)
def test_one_collection_or_hidden_ones_are_not_blamed(timing):
    assert ids(report_of(job(1, timing))) == []


def validating(each_s, ranks=None):
    def timing(rank, step, waits):
        due_s = each_s if step % 4 == 3 else 0.0
        own_s = due_s if ranks is None or rank in ranks else 0.0
        waited_s = (due_s - own_s) * waits
        phases = {"forward": 0.1, "other": own_s, "sync": waited_s}
        return phases | {"validation": own_s, "collectives": waited_s}

    return timing


@pytest.mark.parametrize("explain", [True, False])
@pytest.mark.parametrize(
    ("on_four", "rank", "cost"),
    [(validating(0.4, [0]), 0, 0.375), (validating(0.4), None, 0.375), (validating(0.1), None, 0)],
)
def test_validation_is_blamed_unless_it_shrinks(on_four, rank, cost, explain):
    places = [Place("validation", LINE, "", 6, 0.0)]
    sizes = job(1, validating(0.4), explain), job(4, on_four, explain, places)
    found = [(f.id, f.rank, f.where, f.cost) for f in report_of(*sizes).findings if f.cost]
    assert found == ([("evaluation", rank, LINE, pytest.approx(cost))] if cost else [])


def test_at_a_single_size_only_long_validation_is_named():
    assert ids(report_of(job(1, validating(0.4)))) == ["evaluation"]
    assert ids(report_of(job(1, validating(0.06)))) == []


def test_a_checkpoint_beside_validation_is_still_a_periodic_stall():
    def timing(rank, step, waits):
        phases = validating(0.06)(rank, step, waits)
        return phases | {"other": phases["other"] + 0.3 * (step % 4 == 3)}

    assert finding(report_of(job(1, timing, False)), "periodic-stall").cost == pytest.approx(
        0.3 / 0.76
    )


@pytest.mark.parametrize("explain", [True, False])
@pytest.mark.parametrize("gradients_s", [0.0, 0.05])
def test_own_collectives_are_not_the_gradients(gradients_s, explain):
    def timing(rank, step, waits):
        return {"forward": 0.1, "sync": 0.1, "collectives": 0.1}

    places = [Place("collectives", LINE, "all_gather_object", 48, 2.0)]
    two = job(2, timing, explain, places)
    for own in two.ranks:
        for column in ("sync_s", "wall_s"):
            own.steps[column][:48] += gradients_s
    report = report_of(job(1, lambda *_: {"forward": 0.1}, explain), two)
    expected = {"own-collectives": 0.1, "communication-bound": gradients_s}
    assert {f.id: f.cost * (0.2 + gradients_s) for f in report.findings} == pytest.approx(
        {id: seconds for id, seconds in expected.items() if seconds}
    )
    found = report.findings[0]
    assert found.where == LINE and "all_gather_object 2 times a step" in found.message


def test_waiting_in_a_barrier_for_a_slow_rank_is_that_ranks_fault():
    def timing(rank, step, waits):
        waited_s = 0.0 if rank else 0.05
        return {"forward": 0.15 - waited_s, "sync": waited_s, "collectives": waited_s}

    report = report_of(job(1, lambda *_: {"forward": 0.1}, False), job(2, timing, False))
    assert [(f.id, f.rank) for f in report.findings] == [("straggler", 1)]


def samples(own=lambda t: 0, workers=lambda t: 0, share=lambda t: 0, seconds=4.0, count=20):
    """Each function gives the megabytes added by that time."""

    def memory(t):
        own_mb, workers_mb, share_mb = 500 + own(t), 800 + workers(t), 99 + share(t)
        return RankMemory(0, int(MB * own_mb), 2, int(MB * workers_mb), int(MB * share_mb / 2))

    times = np.linspace(0, seconds, count)
    return [MemorySample(float(t), 1000 * MB, (memory(t),)) for t in times]


@pytest.mark.parametrize(
    ("given", "holder"),
    [
        ({"own": lambda t: 10 * t}, "rank"),
        ({"own": lambda t: 10 * t + 300 * (int(5 * t) % 7 == 3)}, "rank"),
        ({"workers": lambda t: 10 * t, "share": lambda t: 10 * t}, "workers"),
        ({"share": lambda t: 10 * t}, "inherited"),
        ({"own": lambda t: 10 * max(0, t - 20), "seconds": 40, "count": 200}, "rank"),
    ],
)
def test_growth_is_found_with_its_holder_and_its_end(given, holder):
    found = growth(samples(**given))
    assert found.holder == holder and found.bytes_per_s == pytest.approx(10 * MB, rel=0.02)
    if holder == "inherited":
        assert found.runs_out_s is None and found.most_bytes == pytest.approx(661 * MB)
    else:
        assert found.runs_out_s == pytest.approx(100, rel=0.02)


@pytest.mark.parametrize(
    "given",
    [
        {"workers": lambda t: 100 * min(t, 2.8)},
        {"share": lambda t: 300 * (1 - np.exp(-t))},
        {"own": lambda t: 400 * (t > 2)},
        {"own": lambda t: 2 * t},
        {"workers": lambda t: 100 * (t % 1.1)},
        {"own": lambda t: t / 10_000, "seconds": 600_000, "count": 500},
    ],
    ids=["fills", "levels-off", "one-jump", "creeps", "freed-each-epoch", "months-away"],
)
def test_memory_that_stops_or_barely_grows_is_no_finding(given):
    assert growth(samples(**given)) is None


def test_activations_that_come_and_go_are_no_growth():
    for seed in range(300):
        random = np.random.default_rng(seed)
        assert not growth(samples(own=lambda t, r=random: r.uniform(0, 900), count=6 + seed % 20))


def test_growth_leads_the_findings_unless_the_kept_batches_explain_it():
    def report(kept_mb):
        more = {"telemetry": samples(own=lambda t: 100 * t), "records": [Kept(kept_mb * MB)]}
        return report_of(launch(1, ladder(0.3, 0.1), built=built(2), **more))

    assert ids(report(0)) == ["memory-growth", "reader-bound"]
    assert "run out in 10.0 s" in report(0).findings[0].message
    assert ids(report(360)) == ["reader-bound"]


def covers_its_loss(report):
    point = report.points[-1]
    named = sum(f.cost or 0 for f in report.findings if f.devices == point.devices)
    return round(100 * (1 - point.linearity - named)) < 10


SECONDS = st.floats(0.05, 0.3)


@given(st.lists(st.tuples(*[SECONDS] * 4), min_size=1, max_size=3), st.integers(1, 4), SECONDS)
def test_ten_lost_points_never_go_without_a_finding(launches, windows, first_s):
    sizes = [
        launch(devices, dict(list(ladder(*times).items())[:windows]), repeat=repeat)
        for repeat, own in enumerate(launches)
        for devices, times in ((1, [first_s]), (2, sorted(own, reverse=repeat != 1)))
    ]
    assert covers_its_loss(report_of(*sizes))


@pytest.mark.parametrize("percent", [50, 90, 91])
def test_a_table_with_a_large_loss_names_an_experiment(percent, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text(f"gpus,total fps\n1,100\n8,{8 * percent}\n")
    found = finding(scalebench.import_files([table], out=tmp_path / "run"), "unexplained")
    assert bool(found) == (percent <= 90)
    assert not found or "synthetic data" in found.action


def test_the_experiment_follows_what_is_missing():
    def action(windows):
        one = launch(1, dict.fromkeys(windows, 0.1))
        return finding(report_of(one, launch(2, windows)), "unexplained").action

    assert "--explain" in action({"real": 0.15})
    assert "--profile" in action({"real": 0.15, "cached": 0.15})
    assert "--repeats" in action({"real": 0.12, "cached": 0.12, "lockstep": 0.113, "free": 0.106})


def test_a_cost_that_the_baseline_bears_too_covers_no_lost_points():
    sizes = [launch(n, {"real": {"data": 0.1, "forward": s}}) for n, s in ((1, 0.1), (2, 0.2))]
    found = finding(report_of(*sizes), "unexplained")
    assert found.cost == pytest.approx(1 / 3)
