"""The search, its budget and its proof, on made-up launches in simulated time."""

import dataclasses
import random
import types
from contextlib import suppress

import numpy as np
import pytest
import yaml
from msgspec.structs import replace

import scalebench
from scalebench.analysis.tuning import gain_interval
from scalebench.analysis.tuning.search import FIRST_PROOF
from scalebench.records import Ending, Finished, Raised, RankExit, Summed
from scalebench.report.content import document_of
from scalebench.report.markdown import to_markdown
from scalebench.settings.job import Job
from scalebench.settings.wording import config_of
from scalebench.store import layout
from scalebench.store.files import unsynced
from scalebench.store.reading import read_run
from scalebench.store.writing import RunWriter
from scalebench.sweep.requests import make_request
from scalebench.sweep.tuning import Tuner
from tests.doubles.runs import built, ladder, launch, report_of, run_of
from tests.doubles.saved import save, save_trial
from tests.support import SHAPES

SCRIPT = Job("script", "train.py", ("train.py",), "/")
START_S = 1.0


@dataclasses.dataclass
class Simulated:
    """A script with 100 ms of work in each step. Its costs are in seconds."""

    read: float = 0.0
    restart: float = 0.0
    link: float = 0.0
    """For each bucket of 20 MiB of gradients."""
    broadcast: float = 0.0
    workers: int = 0
    bucket_mb: float = 25.0
    is_stream: bool = False
    changes_by_epoch: bool = False
    has_running_statistics: bool = False
    fails_with: str | None = None
    is_erratic: bool = False
    noise: float = 0.002
    lucky_in_search: str | None = None

    def __post_init__(self):
        self.random = random.Random(0)

    def launch(self, trial):
        given = dict(trial.variant)
        workers, kept = given.get("workers", self.workers), given.get("persistent_workers", False)
        bucket_mb = given.get("bucket_mb", self.bucket_mb)
        broadcasts = given.get("broadcast_buffers", True)
        sync = self.link * -(-20 // bucket_mb) + self.broadcast * broadcasts
        sync /= 2 if given.get("grad_compression") else 1
        work = 0.1 * self.random.gauss(1, self.noise)
        if self.lucky_in_search in given and trial.repeat < FIRST_PROOF:
            work /= 2
        wait = max(0, self.read / workers - work - sync) if workers else self.read

        def step(_, number):
            restart = self.restart if workers and not kept and number % 4 == 0 else 0
            epoch = 1 + number // 4 if self.restart else 1
            return {"forward": work, "sync": sync, "data": wait + restart, "epoch": epoch}

        loader = {"kind": "ready", "samples": None if self.is_stream else 10**6, "persistent": kept}
        described = built(
            workers,
            loader=loader | {"prefetch": given.get("prefetch", 2) if workers else 0},
            gradient_bytes=20 << 20,
            buffer_bytes=1000 if self.broadcast else 0,
            wrapper="DDP",
            seen_settings={"bucket_mb": bucket_mb, "broadcast_buffers": broadcasts},
        )
        batch = self.random.random() if self.is_erratic else float(self.changes_by_epoch and kept)
        sums = [Summed("batch", (batch,)), Summed("buffers", (0.0,))]
        sums.append(Summed("buffers", (float(self.has_running_statistics),)))
        records = sums if trial.task == "check" else []
        steps = given.get("steps", 12)
        data = launch(2, {"real": step}, steps=steps, built=described, records=records)
        wall_s = START_S + float(data.ranks[0].steps["wall_s"].sum())
        ending = Ending(reason="exited", ranks=(RankExit(0),) * 2, wall_s=wall_s)
        if self.fails_with in given:
            error = Raised(kind="out-of-memory", message="No room.", remedy="", where=None, at_s=0)
            for rank in data.ranks:
                rank.records[:] = [r for r in rank.records if type(r) is not Finished] + [error]
            ending = Ending(reason="failed", ranks=(RankExit(1),) * 2, wall_s=wall_s)
        return dataclasses.replace(data, trial=trial, ending=ending)


@dataclasses.dataclass
class FakeSession:
    job: Simulated
    request: object
    writer: RunWriter
    launches: dict
    most_launches: int
    clock: types.SimpleNamespace
    began_s = 0.0

    def progress(self, event):
        pass

    def now_s(self):
        return self.clock.now_s

    def launch(self, trial, allowance_s, on_pace):
        if len(self.launches) >= self.most_launches:
            raise KeyboardInterrupt
        data = self.launches[trial] = self.job.launch(trial)
        self.clock.now_s += data.ending.wall_s
        save_trial(data, self.writer.folder)
        return data


@pytest.fixture
def tune(tmp_path):
    """Calling it again resumes the run."""

    def call(job, most_launches=200, **settings):
        folder = tmp_path / "run"
        if not folder.exists():
            run = run_of(launch(2, ladder(0.1)), job=SCRIPT, repeats=None, **settings)
            save(
                dataclasses.replace(run, header=replace(run.header, command="tune"), trials={}),
                folder,
            )
        stored, writer = read_run(folder), RunWriter(folder, "")
        call.clock = types.SimpleNamespace(now_s=0.0)
        session = FakeSession(job, stored.request, writer, stored.trials, most_launches, call.clock)
        try:
            with unsynced(), suppress(KeyboardInterrupt):
                Tuner(session).run()
        finally:
            writer.close()
        call.config = folder / layout.TUNED
        return scalebench.load(folder)

    return call


def changed(tuning):
    return {change.setting: change.after for change in tuning.changes}


def outcomes(tuning):
    return {name: each.outcome for each in reversed(tuning.tried) for name in each.settings}


def test_two_faults_are_mended_in_turn_and_the_larger_first(tune):
    tuning = tune(Simulated(read=0.4, link=0.005, bucket_mb=1))
    assert changed(tuning).keys() == {"workers", "bucket_mb"}
    assert tuning.tried[0].cause == "reader"
    assert tuning.tuned_fps == pytest.approx(16 / 0.105, rel=0.01)
    assert tuning.gain == pytest.approx(tuning.tuned_fps / tuning.baseline_fps)
    assert tuning.gain_interval[0] < 0.6 / 0.105 < tuning.gain_interval[1]
    assert (tuning.loss_agrees, tuning.pairs) == (True, 5)
    assert yaml.safe_load(tune.config.read_text())["bucket-mb"] == 25
    assert "bucket_cap_mb=25" in to_markdown(document_of(tuning))


def test_a_well_set_job_is_left_alone(tune):
    tuning = tune(Simulated(read=0.1, workers=2, link=0.01))
    assert (tuning.status, tuning.changes, tuning.gain, tuning.gain_interval) == ("ok", (), 1, None)
    assert yaml.safe_load(tune.config.read_text()) == {"script": ["train.py"], "gpus": [2]}


def test_luck_in_the_search_is_not_claimed(tune):
    tuning = tune(Simulated(link=0.02, lucky_in_search="bucket_views"))
    assert outcomes(tuning)["bucket_views"] == "faster"
    assert (tuning.changes, tuning.gain) == ((), 1)
    assert "bucket-views" not in tune.config.read_text()
    assert "No gain was proved" in to_markdown(document_of(tuning))


def test_a_change_that_a_later_one_makes_needless_is_dropped(tune):
    class Both(Simulated):
        """Bucket views take away the cost of the broadcast too."""

        def launch(self, trial):
            given = dict(trial.variant)
            self.broadcast = 0.0 if "bucket_views" in given else 0.05
            self.link = 0.0 if "bucket_views" in given else 0.02
            return super().launch(trial)

    tuning = tune(Both())
    assert changed(tuning) == {"bucket_views": True} and tuning.tried[-1].outcome == "dropped"


def test_a_stream_gets_one_worker_and_no_more(tune):
    tuning = tune(Simulated(read=0.3, is_stream=True))
    assert changed(tuning) == {"workers": 1}
    assert any("iterable dataset" in note for note in tuning.notes)


@pytest.mark.parametrize("changes_by_epoch", [False, True])
def test_workers_are_kept_only_if_the_dataset_stays_as_it_is(tune, changes_by_epoch):
    tuning = tune(Simulated(read=0.4, restart=0.1, changes_by_epoch=changes_by_epoch))
    assert "workers" in changed(tuning)
    assert ("persistent_workers" in changed(tuning)) != changes_by_epoch


@pytest.mark.parametrize("has_running_statistics", [False, True])
def test_only_constant_buffers_go_without_their_broadcast(tune, has_running_statistics):
    tuning = tune(Simulated(broadcast=0.05, has_running_statistics=has_running_statistics))
    assert changed(tuning) == ({} if has_running_statistics else {"broadcast_buffers": False})


def test_a_job_that_never_repeats_itself_gets_only_what_is_safe_unchecked(tune):
    tuning = tune(Simulated(read=0.4, restart=0.1, is_erratic=True))
    assert changed(tuning).keys() == {"workers"}


@pytest.mark.parametrize("allow", [(), ("compression",)])
def test_what_alters_training_is_tried_when_allowed_and_marked(tune, allow):
    tuning = tune(Simulated(link=0.05), allow=allow)
    marked = [(change.setting, change.alters_training) for change in tuning.changes]
    assert marked == ([("grad_compression", True)] if allow else [])


def test_what_is_allowed_and_cannot_be_tried_is_named(tune):
    notes = " ".join(tune(Simulated(), allow=("batch", "precision")).notes)
    assert "No larger batch" in notes and "No other precision" in notes


def test_a_candidate_that_fails_costs_only_itself(tune):
    tuning = tune(Simulated(read=0.1, link=0.005, bucket_mb=1, fails_with="workers"))
    assert (tuning.status, outcomes(tuning)["workers"]) == ("ok", "failed")
    assert changed(tuning) == {"bucket_mb": 25}


def test_nothing_found_does_not_hide_that_candidates_failed(tune):
    tuning = tune(Simulated(read=0.1, fails_with="workers"))
    assert "failed or would alter training" in document_of(tuning).verdict.details


@pytest.mark.parametrize(("budget_s", "has_gain"), [(20, False), (70, True)])
def test_the_budget_keeps_room_for_the_proof(tune, budget_s, has_gain):
    tuning = tune(Simulated(read=0.4, link=0.005, bucket_mb=1), time_budget=budget_s, steps=12)
    assert tune.clock.now_s <= budget_s and not tuning.is_search_complete
    assert (tuning.status, bool(tuning.changes)) == ("ok", has_gain)


@pytest.mark.parametrize("made", [0, 3, 9])
def test_a_run_that_was_interrupted_claims_nothing_and_resumes(tune, made):
    job = Simulated(read=0.1)
    stopped = tune(job, most_launches=made)
    assert (stopped.status, stopped.changes, stopped.gain) == ("partial", (), None)
    assert "tune --resume" in to_markdown(document_of(stopped))
    assert changed(tune(job)) == {"workers": 2}


def test_the_interval_holds_a_rerun_nine_times_in_ten():
    noise, held = np.random.default_rng(0), 0
    for pairs in [3, 5] * 200:
        ratios, rerun = (2 * np.exp(noise.normal(0, 0.05, count)) for count in (pairs, 3))
        low, high = gain_interval(ratios.mean(), ratios)
        held += low <= rerun.mean() <= high
    assert held >= 360


def test_the_config_holds_no_secret_and_gives_up_no_protection():
    options = {"api_key": "hunter2hunter2", "depth": "no"}
    config = config_of(make_request(SHAPES, "tune", options=options, write_in_place=True))
    assert config == {"target": str(SHAPES), "set": {"depth": "no"}}
    assert config_of(make_request([str(SHAPES), "--password", "hunter2hunter2"], "tune")) == {}


def test_run_ends_with_the_command_where_tune_can_act():
    def said(real):
        launches = (launch(n, ladder(real, 0.1), repeat=r) for n in (1, 2) for r in range(3))
        return to_markdown(document_of(report_of(*launches, workers=1)))

    assert "scalebench tune tiny --gpus 2 --workers 1" in said(0.2)
    assert "scalebench tune" not in said(0.1)
