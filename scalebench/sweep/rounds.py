"""Runs the sizes in rounds, smallest first, within the time budget."""

from msgspec.structs import replace

from scalebench.analysis.failures import verdict
from scalebench.analysis.summary import summarise
from scalebench.launch.watchdog import Pace
from scalebench.progress import FirstRound, Notice, Tick
from scalebench.records import WINDOW_KINDS, GaveUp
from scalebench.settings.goal import goal_of
from scalebench.settings.plan import Trial, round_of_trials
from scalebench.store.reading import read_run
from scalebench.sweep.session import Session
from scalebench.text import humanize

_REFERENCE_WEIGHT = 0.4
# Kept back from the budget for ending the last launch and writing the report.
_RESERVE_SHARE = 0.03


class Rounds:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._request, self._plan = session.request, session.setup.plan
        self._stored = read_run(session.writer.folder)
        self._repeats = self._stored.repeats
        left_out = set(session.left_out())
        if self._request.time_budget > self._stored.request.time_budget:
            # With more time, training that the budget ended may reach its target.
            left_out |= {
                trial
                for trial, data in self._stored.trials.items()
                if any(GaveUp("time-budget") in rank.records for rank in data.ranks)
            }
        self._took_s = {
            trial: data.ending.wall_s
            for trial, data in self._stored.trials.items()
            if data.ending and not verdict(data, self._request) and trial not in left_out
        }
        budget_s = self._request.time_budget * (1 - _RESERVE_SHARE) - sum(self._took_s.values())
        self._deadline_s = session.began_s + budget_s
        self._failed: set[Trial] = set()
        """As of the first round."""

    def run(self) -> None:
        for repeat in range(self._repeats):
            if not self._to_do(repeat):
                continue
            if repeat and not self._affordable(repeat):
                self._session.writer.write_cut(repeat)
                return
            if repeat == 1:
                self._session.progress(FirstRound(summarise(read_run(self._stored.folder))))
            while to_do := self._to_do(repeat):
                self._launch(to_do[0])

    def _to_do(self, repeat: int) -> list[Trial]:
        """A size that has failed is not tried again: the next hang would cost as much."""
        return [
            trial
            for trial in round_of_trials(self._request, self._plan, repeat)
            if trial not in self._took_s and replace(trial, repeat=0) not in self._failed
        ]

    def _affordable(self, repeat: int) -> bool:
        begun = any(trial.repeat >= repeat for trial in self._took_s)
        if self._request.repeats or self._stored.cut or begun:
            return True
        # Two launches give intervals too wide to be worth their time: it is all of them or one.
        to_do = [trial for later in range(repeat, self._repeats) for trial in self._to_do(later)]
        return sum(map(self._expected_s, to_do)) <= self._deadline_s - self._session.now_s()

    def _weight(self, trial: Trial) -> float:
        """How long a launch takes, relative to others: CPU ranks take turns on the cores."""
        if trial.task == "reference":
            return _REFERENCE_WEIGHT
        if goal_of(self._request):
            # The work is about the same at every size, and accelerators share it out.
            return 1.0 if self._plan.device == "cpu" else 1 / trial.devices
        if self._plan.device != "cpu" or self._request.global_batch_size:
            return 1.0
        machine, ranks = self._stored.header.machine, len(self._plan.ranks_on(0, trial.devices))
        return max(1.0, ranks * self._plan.threads / machine.cores) if machine else 1.0

    def _expected_s(self, trial: Trial, per_weight_s: float = 0.0) -> float:
        earlier = replace(trial, repeat=0)
        return self._took_s.get(earlier, per_weight_s * self._weight(trial))

    def _launch(self, trial: Trial) -> None:
        later = [t for r in range(self._repeats) for t in self._to_do(r) if t != trial]
        # Repeats give way first, so by default one round may take all that is left.
        sharing = [t for t in later if self._request.repeats or t.repeat == trial.repeat]
        weight, began_s = self._weight(trial), self._session.now_s()
        allowance_s = (self._deadline_s - began_s) * weight
        allowance_s /= weight + sum(map(self._weight, sharing))
        label = humanize.devices(trial.devices, self._plan.emulates(trial.devices))
        if trial.task == "reference":
            label += f" at batch {self._plan.batch_size(trial)}"
        label += f", launch {trial.repeat + 1}"

        def on_pace(pace: Pace | None) -> None:
            left_s = None
            if pace and pace.left_s is not None:
                per_weight_s = (self._session.now_s() - began_s + pace.left_s) / weight
                left_s = pace.left_s + sum(self._expected_s(t, per_weight_s) for t in later)
                if not (self._request.repeats or self._request.steps or self._request.epochs):
                    room_s = self._deadline_s - self._session.now_s()
                    if left_s > room_s and not trial.repeat:
                        # The repeats will not fit, so the sweep ends with this round.
                        left_s = pace.left_s + sum(
                            self._expected_s(t, per_weight_s) for t in sharing
                        )
                    left_s = max(pace.left_s, min(left_s, room_s))
            activity = f"{label}: {WINDOW_KINDS[pace.window].label if pace else 'starting'}"
            is_prelude = pace is None or pace.window == "warmup"
            self._session.progress(Tick(activity, pace.fps if pace else None, left_s, is_prelude))

        data = self._session.launch(trial, allowance_s, on_pace)
        if failure := verdict(data, self._request):
            self._failed.add(replace(trial, repeat=0))
            self._session.progress(Notice(f"{label} failed: {failure.message}"))
        else:
            self._took_s[trial] = self._session.now_s() - began_s
