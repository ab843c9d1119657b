import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scalebench.analysis.comparison import compare
from scalebench.analysis.gate import with_gate
from scalebench.results import Failure
from tests.doubles.runs import ladder, launch, report_of
from tests.doubles.work import trained

pytestmark = pytest.mark.quick

FAILURE = Failure(rank=1, kind="signal", message="Killed.", action="Look.")


def run(step_s=0.1, noise=0.002, repeats=3, sizes=(1, 4), reader_s=0.0, batch=8, **more):
    def windows(devices, repeat):
        cached_s = step_s * (1 + noise * (repeat - 1))
        return ladder(cached_s + reader_s * (devices > 1), cached_s)

    launches = [trained(launch(n, windows(n, r), batch, r)) for n in sizes for r in range(repeats)]
    return report_of(*launches, **more)


def failing(report, kind="signal"):
    last = replace(report.points[-1], status="failed", failure=replace(FAILURE, kind=kind))
    return replace(report, points=(*report.points[:-1], last))


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (run(), run(), "pass"),
        (run(), run(0.103), "pass"),
        (run(), run(0.05, batch=4, precision="bf16"), "pass"),
        (run(), run(0.11), "regression"),
        (run(), run(reader_s=0.02), "regression"),
        (run(), failing(run()), "regression"),
        (run(), run(0.105, noise=0.05), "inconclusive"),
        (run(repeats=1), run(repeats=1), "inconclusive"),
        (run(), run(sizes=(1,)), "inconclusive"),
        (run(sizes=(1,)), run(), "inconclusive"),
        (run(), failing(run(), "interrupted"), "inconclusive"),
        (failing(run()), run(), "inconclusive"),
    ],
)
def test_the_gate(first, second, verdict):
    comparison = compare([first, second], 0.05, None)
    assert comparison.verdict == verdict and verdict in comparison.summary[-1]


@given(st.floats(0.5, 2), st.floats(0, 0.1))
def test_ratios_and_their_intervals_invert_when_the_runs_swap(factor, noise):
    pair = [run(), run(0.1 * factor, noise)]
    forth, back = (compare(runs, None, None).sizes[0].runs[1] for runs in (pair, pair[::-1]))
    assert forth.ratio == pytest.approx(1 / factor) and back.ratio == pytest.approx(factor)
    assert forth.ratio_interval[0] * back.ratio_interval[1] == pytest.approx(1)


def test_it_names_the_cause_that_changed_and_the_cost():
    comparison = compare([run(), run(reader_s=0.1, cores=8)], None, [3.6, 1.8])
    first, second = comparison.sizes[1].runs
    assert (second.cause_changed, second.cause_change) == ("reader", pytest.approx(0.5))
    assert [first.cost_per_million, second.cost_per_million] == pytest.approx([12.5, 12.5])
    assert [each.name for each in comparison.differences] == ["cores per rank"]
    assert comparison.verdict is None and "it is slower" in comparison.summary[0]


def test_an_unresolved_share_is_not_named():
    noisy = run(reader_s=0.1)
    last = replace(noisy.points[1], unresolved=("reader",))
    noisy = replace(noisy, points=(noisy.points[0], last))
    for runs in ([run(), noisy], [noisy, run()]):
        assert compare(runs, None, None).sizes[1].runs[1].cause_changed is None


def test_unlike_work_has_no_winner():
    comparison = compare([run(), run(batch=16, precision="bf16")], None, None)
    assert comparison.like_work is False and "faster" not in " ".join(comparison.summary)
    assert comparison.by_speed == ()
    assert "batch per device and precision" in comparison.summary[0]


@pytest.mark.parametrize(
    ("report", "verdict"),
    [
        (run(), "pass"),
        (run(repeats=1), "pass"),
        (run(reader_s=0.05), "fail"),
        (failing(run()), "fail"),
        (run(reader_s=0.011, noise=0.05), "inconclusive"),
        (run(sizes=(1,)), "inconclusive"),
    ],
)
def test_the_least_linearity(report, verdict):
    assert with_gate(report, 0.9).gate.verdict == verdict


def test_the_command_and_its_exit_codes(cli, tmp_path):
    for name, rates in {"a": (100, 101, 99), "b": (80, 81, 79), "c": (100,)}.items():
        (tmp_path / "t.csv").write_text("gpus,fps\n" + "".join(f"1,{rate}\n" for rate in rates))
        cli("import", "t.csv", "--out", name)
    gate = ["--max-regression", "5%"]
    assert [cli("compare", "a", other, *gate).code for other in "abc"] == [0, 3, 4]
    assert cli("compare", "a", "a", "b", *gate, "--json").json["verdict"] == "regression"
    shown = cli("compare", "a", "b", "--price", "$3.60")
    assert shown.code == 0 and "0.800" in shown.said and "12.5" in shown.said
    assert "0.80 times" in cli("compare", "a", "b", "--markdown").out
    for wrong in (["a"], ["a", "t.csv"], ["a", "b", "--max-regression", "5"]):
        assert cli("compare", *wrong).code == 2
    assert cli("compare", "a", "b", "--price", "1,2,3").code == 2
