"""A setting is declared once, and everything that deals with settings follows from that."""

import json
import shutil

import pytest
from msgspec.structs import replace

import scalebench
from scalebench import UsageError
from scalebench.analysis.comparison import compare
from scalebench.cli.main import cli as program
from scalebench.settings import wording
from scalebench.settings.declarations import FLAGS, flag
from scalebench.settings.plan import Layout, Plan, Trial, variant
from scalebench.sweep.requests import make_request
from tests.doubles.runs import ladder, launch, report_of, run_of
from tests.doubles.saved import save
from tests.support import SHAPES

SPEED = {
    "prefetch": 4,
    "compile": True,
    "strategy": "fsdp",
    "bucket_mb": 50.0,
    "grad_compression": "fp16",
    "broadcast_buffers": False,
    "find_unused_parameters": True,
    "deterministic": True,
    "plugin": ("vendor",),
}


def report(**settings):
    return report_of(launch(1, ladder(0.1)), launch(2, ladder(0.1)), **settings)


@pytest.mark.parametrize("name", FLAGS)
def test_a_setting_is_a_flag_of_just_the_commands_that_take_it(name):
    taking = {
        command
        for command, each in program.commands.items()
        if any(option.name == name and flag(name) in option.opts for option in each.params)
    }
    assert taking == set(FLAGS[name].commands)


@pytest.mark.parametrize(("name", "value"), SPEED.items())
def test_a_setting_that_alters_the_figures_is_compared_shown_and_kept_on_resuming(name, value):
    (difference,) = compare([report(), report(**{name: value})], None, None).differences
    assert (difference.name, difference.changes_work) == (flag(name), False)
    plain = make_request("tiny")
    changed = replace(plain, **{name: value})
    assert wording.terms(plain) != wording.terms(changed)
    assert len(wording.in_force(changed, "built-in")) == 1


def test_how_long_scalebench_waits_is_no_difference():
    assert compare([report(), report(stall_timeout=5)], None, None).differences == ()
    assert wording.terms(make_request("tiny")) == wording.terms(make_request("tiny", time_budget=9))


@pytest.mark.parametrize(
    ("target", "settings", "said"),
    [
        ("tiny", {"strategy": "fsdp", "broadcast_buffers": False}, "--no-broadcast-buffers does"),
        ("tiny", {"strategy": "fsdp", "bucket_mb": 5}, "--bucket-mb does not work with"),
        ("tiny", {"strategy": "fsdp", "channels_last": True}, "--channels-last does not work"),
        ([str(SHAPES)], {"compile": True}, "does not apply to a script"),
        ([str(SHAPES)], {"prefetch": 2}, "leaves a script's own choice"),
        (["sh"], {"from_log": True, "broadcast_buffers": False}, "does not apply to --from-log"),
        ("tiny", {"series": "a"}, "is for `scalebench import`"),
        ("tiny", {"prefech": 4}, "Did you mean prefetch?"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(target, settings, said):
    with pytest.raises(UsageError) as refusal:
        make_request(target, **settings)
    assert said in str(refusal.value)


def test_a_stored_setting_that_could_not_apply_is_not_said_to_be_in_force():
    stored = replace(make_request("tiny", strategy="fsdp"), broadcast_buffers=False)
    assert wording.in_force(stored, "built-in") == ["fsdp"]


@pytest.mark.parametrize(
    ("target", "settings", "kind"),
    [
        ("tiny", {}, "built-in"),
        (f"{SHAPES}:stream", {}, "file"),
        ([str(SHAPES)], {}, "script"),
        (["sh", "train.sh"], {"from_log": True}, "command"),
    ],
)
def test_the_kind_of_job(target, settings, kind):
    assert make_request(target, **settings).job.kind == kind


def test_a_variant_and_a_layout_change_the_plan_for_their_trial_alone():
    plan = Plan(sizes=(1, 4), device="cuda", batch_sizes={1: 64, 4: 16}, workers=2)
    changed = plan.for_trial(Trial("train", 4, variant=variant(batch_size=8, workers=6)))
    assert (changed.batch_sizes, changed.workers) == ({1: 64, 4: 8}, 6)
    assert plan.for_trial(Trial("train", 4)) == plan
    assert plan.for_trial(Trial("reader", 4, layout=Layout(readers=4))).device == "cpu"


@pytest.fixture
def newer(tmp_path):
    """A run as a later release might store it."""

    def stored(**settings):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        path = save(run_of(launch(1, ladder(0.1))), tmp_path / "run") / "run.json"
        header = json.loads(path.read_text())
        header["request"] |= settings
        path.write_text(json.dumps(header | {"tool_version": "9.0"}))
        return path.parent

    return stored


def test_a_run_with_an_unknown_setting_opens_and_says_so_but_is_not_resumed(newer):
    folder = newer(warp_factor=9)
    opened = scalebench.load(folder)
    assert opened.points[0].fps == pytest.approx(80)
    assert any("newer" in note and "warp_factor" in note for note in opened.notes)
    with pytest.raises(UsageError, match="a newer scalebench made it, with warp_factor"):
        scalebench.run(out=folder, resume=True)


def test_a_run_with_an_unknown_value_is_called_newer(newer):
    with pytest.raises(UsageError, match=r"newer: open it with scalebench 9\.0"):
        scalebench.load(newer(precision="fp4"))
