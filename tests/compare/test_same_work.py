"""A winner needs evidence that the work was the same."""

import random

import pytest
from msgspec.structs import replace

import scalebench
from scalebench.analysis.comparison import compare
from scalebench.analysis.gate import with_gate
from scalebench.results import Finding
from scalebench.settings.job import Job
from tests.doubles.runs import built, ladder, launch, report_of
from tests.doubles.work import named, trained
from tests.support import ROOT


def run(step_s=0.1, batch=8, passes=1, words=(), request=None, flops=None, sizes=(1, 2), **work):
    more = {"built": built(passes=passes), "finished": {"flops_per_sample": flops}}
    work.setdefault("inputs", images(224, passes))
    launches = [
        trained(launch(n, ladder(step_s * (1 + r / 500)), batch * passes, r, **more), **work)
        for n in sizes
        for r in range(3)
    ]
    job = Job("script", "/t.py", ("t.py", *words)) if words else Job("file", "/mine.py")
    return report_of(*launches, job=job, **(request or {}))


def images(side, passes=1):
    return lambda batch, step: [f"float32[{batch // passes}, 3, {side}, {side}]"]


def texts(longest, seed):
    lengths = random.Random(seed)
    return lambda batch, step: [f"int64[{batch}, {lengths.randint(longest // 2, longest)}]"]


def said(comparison):
    return " ".join(comparison.summary)


@pytest.mark.parametrize(
    ("first", "second", "part"),
    [
        ({}, {"inputs": images(64)}, "inputs"),
        ({"inputs": texts(128, 1)}, {"inputs": texts(512, 2)}, "inputs"),
        ({}, {"batch": 4, "passes": 2, "inputs": images(112, 2)}, "inputs"),
        ({}, {"shapes": "transposed"}, "parameters"),
        ({"frozen_parameters": 0}, {"frozen_parameters": 900}, "frozen parameters"),
        ({}, {"optimizer": "Adam"}, "optimizer"),
        ({"words": ["a"]}, {"words": ["a"], "precision": "bf16"}, "precision"),
        ({}, {"request": {"precision": "tf32"}}, "precision"),
        ({"flops": 1e9}, {"flops": 2e9}, "FLOPs per sample"),
        ({}, {"batch": 16}, "batch per device"),
        ({}, {"request": {"data": "/sets/a"}}, "data"),
    ],
)
@pytest.mark.parametrize("vouched", [False, True])
def test_what_was_seen_to_differ_has_no_winner_whoever_vouches(first, second, part, vouched):
    comparison = compare([run(**first), run(0.03, **second)], None, [1, 1], vouched)
    assert [each.name for each in comparison.differences if each.changes_work] == [part]
    assert comparison.like_work is False and comparison.by_cost == ()
    assert "faster" not in said(comparison) and "cheaper" not in said(comparison)


@pytest.mark.parametrize(
    ("first", "second", "listed"),
    [
        ({"request": {"data": "/a/set"}}, {"request": {"data": "/b/set"}}, ["--data"]),
        ({"words": ["-j", "0"]}, {"words": ["-j", "1"]}, ["command"]),
        ({}, {"passes": 2}, ["batches per update"]),
        ({}, {"batch": 4, "passes": 2}, ["batch per device", "batches per update", "inputs"]),
        ({}, {"request": {"bucket_mb": 50.0}}, ["--bucket-mb"]),
        ({"modules": {"net": "a"}}, {"modules": {"net": "a"}, "folder": "/mnt"}, []),
        ({"files": [named("a.yaml", "x")]}, {"files": [named("copy.yaml", "x")]}, []),
        ({"inputs": texts(128, 1)}, {"inputs": texts(128, 2)}, ["inputs"]),
        ({"words": ["a"]}, {"words": ["a"], "parameters": None}, []),
        (
            {"files": [named("log.txt", "x")], "written": ["log.txt"]},
            {"files": [named("log.txt", "y")], "written": ["log.txt"]},
            [],
        ),
    ],
)
def test_the_same_work_has_a_winner_and_the_rest_is_listed(first, second, listed):
    comparison = compare([run(**first), run(0.03, **second)], None, None)
    assert comparison.like_work is True and "it is faster" in said(comparison)
    assert [each.name for each in comparison.differences] == listed


@pytest.mark.parametrize(
    ("first", "second", "why"),
    [
        ({"modules": {"net": "a"}}, {"modules": {"net": "b"}}, "net.py differs"),
        ({"files": [named("c.yaml", "a")]}, {"files": [named("c.yaml", "b")]}, "c.yaml differs"),
        (
            {"files": [named("c.yaml", "keyed-1-a")]},
            {"files": [named("c.yaml", "keyed-2-b")]},
            "c.yaml may differ",
        ),
        ({"words": ["a"]}, {"words": ["--amp"], "precision": None}, "precision could not"),
        (
            {"inputs": lambda batch, step: ["int64[9]"]},
            {"inputs": lambda batch, step: ["int64[5]"], "batch": 4, "passes": 2},
            "inputs could not",
        ),
    ],
)
def test_a_doubt_names_no_winner_until_the_user_vouches(first, second, why):
    runs = [run(**first), run(0.03, **second)]
    doubted, vouched = (compare(runs, None, None, word) for word in (False, True))
    assert doubted.like_work is None and why in said(doubted) and "faster" not in said(doubted)
    assert vouched.like_work and vouched.vouched and "it is faster" in said(vouched)


def test_runs_of_the_first_release_need_vouching():
    old = ROOT / "tests" / "fixtures" / "format-1"
    assert scalebench.compare(old, old).like_work is None
    assert scalebench.compare(old, old, same_work=True).like_work is True


def test_letter_case_and_masked_values_are_differences():
    def with_options(size, digest):
        report = run()
        plan = replace(report.plan, options={"size": size, "api_key": "***"})
        return replace(report, plan=plan, masked_digests={"--set api_key": digest})

    def listed(*runs):
        return {each.name: each.values[1] for each in compare(runs, None, None).differences}

    first, name = with_options("B", "keyed-1-a"), "the masked value in --set api_key"
    assert listed(first, with_options("b", "keyed-1-a")) == {"options": "api_key=*** size=b"}
    assert listed(first, with_options("B", "keyed-1-b")) == {name: "*** (another value)"}
    assert listed(first, with_options("B", "keyed-2-b")) == {name: "*** (may differ)"}


def test_a_gate_spans_a_changed_model_and_says_so_first():
    comparison = compare([run(), run(parameters=2000)], 0.05, None)
    assert comparison.verdict == "pass" and comparison.summary[0].startswith("The work changed")
    text = scalebench.to_markdown(comparison)
    assert text.index("The work changed") < text.index("Gate: pass")


def test_baselines_that_are_wrapped_differently_are_pointed_out():
    def wrapped(wrapper):
        report = run()
        first, second = report.points
        return replace(report, points=(replace(first, wrapper=wrapper), second))

    comparison = compare([wrapped("none"), wrapped("DDP")], None, None)
    assert comparison.differences[0].values == ("the plain model", "wrapped in DDP")
    assert "flatters linearity" in comparison.notes[0]


def unfinished(report):
    return replace(report, repeats=5, status="partial")


def apart(report):
    finding = Finding(id="not-data-parallel", devices=2, message="", action="")
    return replace(report, findings=(finding,))


def uncounted(report):
    points = tuple(replace(point, fps=None, launch_fps=()) for point in report.points)
    return replace(report, points=points)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [(unfinished, "3 of 5 launches"), (apart, "never shared gradients"), (uncounted, "")],
)
def test_no_gate_passes_without_evidence(spoil, why):
    assert with_gate(run(), 0.5).gate.verdict == "pass"
    gate = with_gate(spoil(run()), 0.5).gate
    assert gate.verdict == "inconclusive" and why in gate.message
    for runs in ([run(), spoil(run())], [spoil(run()), run()]):
        comparison = compare(runs, 0.05, None)
        assert comparison.verdict == "inconclusive" and why in comparison.summary[-1]


def test_two_of_ten_launches_pass_no_gate():
    report = report_of(launch(1, ladder(0.1)), launch(2, ladder(0.1)), repeats=5)
    assert with_gate(report, 0.5).gate.verdict == "inconclusive"
