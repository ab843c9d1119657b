import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import groupby, pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench.errors import UsageError
from scalebench.rank import pacing
from scalebench.rank.schedule import Schedule
from scalebench.records import CONTROLLED, WINDOW_KINDS
from scalebench.records.windows import FIRST_ROUNDS
from scalebench.settings.job import Job
from scalebench.settings.plan import Trial
from scalebench.settings.request import Request


class Rehearsal:
    """A rank, its group and its driver, which take the schedule's steps on paper."""

    def __init__(self, devices=2, task="train", script=False, workers=0, **settings):
        self.request = Request(job=Job("built-in", ""), **settings)
        self.trial, self.left_s, self.out, self.group = Trial(task, devices), 600, Mock(), self
        self.owns_loop, self.workers = not script, workers
        self.steps_to_empty_queue = 2 * workers if script else 0
        self.clock = SimpleNamespace(recent=[], recorded=0, unrecorded=0, restart=lambda: None)
        self.taken, self.events, self.notes, self.issued = Counter(), [], [], 0
        self.note = self.notes.append
        self.launch = SimpleNamespace(is_emulated=False)

    def run(self, step_s=0.1, epoch_steps=0, own_collectives=(), data_s=0.0, noise=0.0):
        self.schedule = Schedule(self, self)
        self.specs = []
        for spec in self.schedule:
            steps = spec.steps
            if self.request.epochs and spec.batches == "reader":
                steps = min(steps or epoch_steps, epoch_steps - self.taken.total())
            self.specs.append(spec)
            self.events += [spec.name] * steps
            self.taken[spec.name] += steps
            wall_s = step_s * (1 + noise * (spec.name == "cached") * (-1) ** spec.round)
            step = SimpleNamespace(window=spec.name, round=spec.round, wall_s=wall_s, data_s=data_s)
            self.clock.recent += [step] * steps
            if self.issued is not None:
                self.issued += steps * ((spec.sync != "nothing") + (spec.name in own_collectives))
        return self

    def gather(self, *values):
        return [[value] for value in values]

    def most(self, value):
        return value

    def collectives(self):
        return self.issued

    def equal_turns_until_all_done(self, is_done):
        return range(2)

    def watching_waits(self):
        return nullcontext()

    def empty_queue(self):
        self.events.append("queue emptied")
        return 0.0

    def size_cache(self, steps):
        assert self.taken, "no batch has been seen yet"

    def end_reading(self):
        self.events.append("reading ended")

    def prepare_local_gradients(self):
        return True


def test_the_schedule_needs_no_torch():
    code = "import sys, scalebench.rank.schedule; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.quick
class TestSchedule:
    @pytest.mark.parametrize("script", [False, True])
    def test_rounds_rotate_and_give_each_window_the_same_batches(self, script):
        specs = Rehearsal(script=script, steps=7, warmup=1).run().specs
        measured = [s for s in specs if s.name in CONTROLLED]
        assert [s.name for s in measured] == [
            *("cached", "lockstep", "free"),
            *("lockstep", "free", "cached"),
            *("free", "cached", "lockstep"),
        ]
        assert {(s.round, s.first, s.steps) for s in measured} == {(0, 0, 2), (1, 2, 2), (2, 4, 3)}
        for earlier, later in pairwise(specs):
            if later in measured:
                assert earlier == later._replace(name="between", steps=1)
        assert [s.name for s in specs if s.keep][-1] == "real"

    def test_long_steps_settle_only_where_the_exchange_of_gradients_changes(self):
        specs = [s for s in Rehearsal(steps=3).run(step_s=2).specs if s.batches == "cache"]
        exchanging = [(s.sync == "gradients", s.name) for s in specs]
        for earlier, later in pairwise(exchanging):
            assert earlier[0] == later[0] or later[1] == "between"
        assert ("lockstep", "free") in pairwise(s.name for s in specs)

    def test_one_batch_runs_on_either_side_of_a_real_window_that_stays_in_one_piece(self):
        done = Rehearsal(workers=2).run()
        order = [name for name, _ in groupby(done.events) if name != "between"]
        assert order[:6] == ["warmup", "before", "queue emptied", "warmup", "real", "after"]
        assert {s.first for s in done.specs if s.name in ("before", "after")} == {None}
        assert "before" not in Rehearsal(script=True).run().taken

    def test_only_rounds_that_disagree_are_followed_by_more(self):
        def rounds(**how):
            return 1 + max(
                s.round for s in Rehearsal(steps=how.pop("steps", None)).run(**how).specs
            )

        assert rounds() == rounds(noise=0.1, steps=40) == FIRST_ROUNDS
        assert FIRST_ROUNDS < rounds(noise=0.01) < rounds(noise=0.1) == pacing.MAX_ROUNDS

    def test_a_saturated_reader_gets_a_longer_real_window(self):
        def real(data_s, **settings):
            return Rehearsal(**settings).run(data_s=data_s).taken["real"]

        assert real(0.03, workers=2) == pacing.SATURATED_TIMES * real(0.0, workers=2)
        assert real(0.03, workers=0) == real(0.0, workers=0)
        assert real(0.03, workers=2, steps=10) == 10

    def test_long_steps_do_not_fill_the_budget(self):
        assert Rehearsal(devices=8).run(step_s=2).taken.total() <= 37

    @given(st.integers(0, 30), st.integers(1, 9), st.integers(0, 4), st.booleans(), st.booleans())
    def test_given_counts_are_obeyed(self, warmup, steps, workers, script, explain):
        given = {"warmup": warmup, "steps": steps, "explain": explain}
        taken = Rehearsal(script=script, workers=workers, **given).run().taken
        assert (taken["warmup"], taken["real"]) == (max(warmup, int(script)), steps)
        assert [taken[name] for name in CONTROLLED] == [steps if explain else 0] * len(CONTROLLED)

    @pytest.mark.parametrize(("script", "settling"), [(False, 3), (True, 9)])
    @pytest.mark.parametrize("step_s", [0.049, 0.1])
    def test_a_steady_job_warms_up_then_empties_its_queue(self, script, settling, step_s):
        events = Rehearsal(script=script, workers=3).run(step_s).events
        emptied = events.index("queue emptied")
        assert events[:emptied].count("warmup") == (pacing.MIN_WARMUP if step_s == 0.1 else 14)
        assert events[emptied + 1 : events.index("real")] == ["warmup"] * settling
        assert events.count("real") % 3 == 0

    def test_a_queue_that_the_given_warm_up_cannot_empty_is_left_alone(self):
        assert "queue emptied" not in Rehearsal(script=True, workers=3, warmup=6).run().events

    @pytest.mark.parametrize("script", [False, True])
    def test_a_short_budget_cuts_the_warm_up_and_says_so(self, script):
        done = Rehearsal(script=script).run(step_s=200)
        assert (done.taken["warmup"], done.taken["real"]) == (3, pacing.FEWEST_STEPS)
        assert "cut the warm-up short" in done.notes[0]

    def test_one_device_runs_only_what_differs_on_one_device(self):
        assert Rehearsal(devices=1).run().taken.keys() == {
            "warmup",
            "before",
            "real",
            "after",
            "between",
            "cached",
        }

    def test_a_reference_reads_its_batches_without_training(self):
        done = Rehearsal(1, "reference", explain=False, steps=4).run()
        assert (done.taken["real"], done.taken["reader"], done.taken["cached"]) == (0, 4, 4)

    def test_epochs_hold_their_own_warm_up(self):
        taken = Rehearsal(epochs=2, warmup=3).run(epoch_steps=8).taken
        assert (taken["warmup"], taken["real"], taken["free"]) == (3, 5, 5)
        with pytest.raises(UsageError, match="held 2 steps"):
            Rehearsal(epochs=2, warmup=3).run(epoch_steps=2)

    def test_a_jobs_own_collectives_cost_it_the_free_window(self):
        assert "free" not in Rehearsal().run(own_collectives=CONTROLLED).taken
        assert Rehearsal().run(own_collectives=["free"]).schedule.free_is_void
        assert not Rehearsal().run().schedule.free_is_void

    def test_collectives_that_cannot_be_counted_are_not_taken_for_none(self):
        rehearsal = Rehearsal()
        rehearsal.issued = None
        assert "free" not in rehearsal.run().taken and "cannot be counted" in rehearsal.notes[0]

    def test_a_new_window_is_one_entry(self, monkeypatch):
        monkeypatch.setitem(WINDOW_KINDS, "again", WINDOW_KINDS["cached"])
        monkeypatch.setattr("scalebench.rank.schedule.CONTROLLED", (*CONTROLLED, "again"))
        assert Rehearsal(steps=4).run().taken["again"] == 4
