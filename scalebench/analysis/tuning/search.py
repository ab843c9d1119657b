"""The search, as a function of the launches that a run holds.

It is played from its start each time, and stops at the first launch that the run lacks. That is the
one to make next, so a resumed run and its report need no state of their own.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from scalebench.analysis import stats
from scalebench.analysis.attribution import WindowCosts
from scalebench.analysis.failures import verdict
from scalebench.analysis.findings.rules import Evidence
from scalebench.analysis.points import point_of
from scalebench.analysis.timing import timing_of
from scalebench.analysis.tuning import sameness
from scalebench.analysis.tuning.candidates import (
    ALTERS_TRAINING,
    SMALLEST_GAIN,
    Changes,
    candidates,
    crosses_epochs,
    steps_per_epoch,
    value_of,
)
from scalebench.analysis.work.changes import review
from scalebench.results.tuning import Outcome, Tried
from scalebench.settings.plan import Trial, Variant, variant
from scalebench.store.reading import RunData, TrialData

FIRST_PROOF = 1000
"""The number of the proof's first launch. Each launch has its own, and so its own shuffle."""
# Between these two ratios, one launch of each side could mislead.
_HOPELESS, _EVIDENT = 1.01, 1.3
_MOST_LAUNCHES = 4
_CHECKED_STEPS = 6
STEPS_SHARE = 1 / 24
"""The share of the time budget that one launch's steps may take."""
_WINDOW_S = 2.0
# Each comparison, with the setting that is not made unless the job lets it be compared.
_COMPARISONS = {sameness.other_batches: "persistent_workers", sameness.other_losses: "no_sync"}


class _Lacking(Exception):
    """The launch that the search cannot go on without."""


class _Rejected(Exception):
    """An outcome, and the reason for it."""


class Search:
    def __init__(self, run: RunData) -> None:
        assert run.setup
        self.run, self.plan = run, run.setup.plan
        self.devices = self.plan.sizes[-1]
        failures = {trial: verdict(data, run.request) for trial, data in run.trials.items()}
        failures |= review(run.trials.values(), run.request).changed
        self.failures = {t: f for t, f in failures.items() if not f or f.kind != "interrupted"}
        """For each launch that came to its own end; None if it succeeded."""
        self.best: Variant = ()
        self.tried: list[Tried] = []
        self.lacking: Trial | None = None
        self._window: Changes = {}
        self._evidence: dict[tuple[Trial, ...], Evidence] = {}
        try:
            self._window = _whole_epochs(self.size(()))
            # A job whose samples cannot be counted has no speed to raise.
            if self.size(()).point.fps:
                self._climb()
                self._drop_needless()
        except _Lacking as lacking:
            self.lacking = lacking.args[0]

    def _trial(self, settings: Variant, number: int) -> Trial:
        return Trial("train", self.devices, number, variant(**dict(settings), **self._window))

    def proof(self, winner: Variant, pairs: int) -> list[Trial]:
        """The baseline and the winner take turns to go first, so that drift favours neither."""
        sides = (side for n in range(pairs) for side in ((winner, ()) if n % 2 else ((), winner)))
        return [self._trial(side, number) for number, side in enumerate(sides, FIRST_PROOF)]

    def launches(self, settings: Variant) -> list[TrialData]:
        """The search's own, in their order. A failure of the baseline is tried again."""
        own = (t for t in self.failures if t == self._trial(settings, t.repeat))
        kept = (t for t in own if t.repeat < FIRST_PROOF and (settings or not self.failures[t]))
        return [self.run.trials[trial] for trial in sorted(kept, key=lambda trial: trial.repeat)]

    def size(self, settings: Variant, count: int = 1) -> Evidence:
        """From the first `count` launches under these settings."""
        launches = self.launches(settings)[:count]
        for data in launches:
            if failure := self.failures[data.trial]:
                raise _Rejected("failed", failure.message)
        if len(launches) < count:
            raise _Lacking(self._trial(settings, len(self.run.trials)))
        return self.evidence(launches)

    def evidence(self, launches: list[TrialData]) -> Evidence:
        key = tuple(data.trial for data in launches)
        if key not in self._evidence:
            self._evidence[key] = self._evidence_of(launches)
        return self._evidence[key]

    def _evidence_of(self, launches: list[TrialData]) -> Evidence:
        trial = launches[0].trial
        request = replace(self.run.request, **dict(trial.variant))
        timings = [timing_of(data, request) for data in launches]
        point, run = point_of(timings, request), dataclasses.replace(self.run, request=request)
        windows = WindowCosts([], [])
        return Evidence(run, self.plan.for_trial(trial), point, [point], timings, windows)

    def _climb(self) -> None:
        """Takes the first candidate that is faster and trains the same, and then looks again."""
        rejected: list[Changes] = []
        visited = {self.best}
        while found := next(self._untried(rejected, visited), None):
            cause, changes, settings = found
            visited.add(settings)
            try:
                if self._is_faster(settings, self.best):
                    self._require_same_training(settings)
                    self.best = settings
                    self._note(cause, changes, settings, "faster")
                else:
                    self._note(cause, changes, settings, "no gain")
            except _Rejected as rejection:
                rejected.append(changes)
                self._note(cause, changes, settings, *rejection.args)

    def _untried(
        self, rejected: list[Changes], visited: set[Variant]
    ) -> Iterator[tuple[str, Changes, Variant]]:
        size, given = self.size(self.best), self.size(())
        is_constant = False
        if size.built.buffer_bytes and size.point.wrapper == "DDP":
            is_constant = sameness.has_constant_buffers(self._check(()))
        may_keep_workers = not any(
            each.outcome == "alters training" and each.cause == "reader" for each in self.tried
        )
        for cause, changes in candidates(size, is_constant, may_keep_workers):
            merged = {**dict(self.best), **changes}.items()
            settings = variant(**{name: it for name, it in merged if it != value_of(given, name)})
            if changes not in rejected and settings not in visited:
                yield cause, changes, settings

    def _drop_needless(self) -> None:
        """A later change may have made an earlier one needless."""
        for name, value in self.best:
            without = tuple(pair for pair in self.best if pair[0] != name)
            try:
                if not self._is_faster(self.best, without):
                    self._require_same_training(without)
                    self.best = without
                    self._note("", {name: value}, without, "dropped")
            except _Rejected:
                continue  # The others need it.

    def _note(
        self,
        cause: str,
        changes: Changes,
        settings: Variant,
        outcome: Outcome,
        reason: str | None = None,
    ) -> None:
        good = [data for data in self.launches(settings) if not self.failures[data.trial]]
        fps = self.evidence(good).point.fps if good else None
        self.tried.append(
            Tried(cause=cause, settings=changes, fps=fps, outcome=outcome, reason=reason)
        )

    def _is_faster(self, settings: Variant, other: Variant) -> bool:
        """Launches both again, in turn, while a small gain can be neither shown nor ruled out."""
        for count in range(1, _MOST_LAUNCHES + 1):
            new, old = (self.size(each, count) for each in (settings, other))
            if _overflows(new) and not _overflows(old):
                raise _Rejected("failed", "The loss is no longer finite.")
            ratio = new.point.fps / old.point.fps if new.point.fps and old.point.fps else 0.0
            if ratio < (_HOPELESS if count == 1 else 1 + SMALLEST_GAIN):
                return False
            costs = [1 / np.array(each.point.launch_fps) for each in (new, old)]
            bounds = stats.ratio_interval(ratio, costs)
            if ratio >= _EVIDENT or (bounds and bounds[0] > 1):
                return True
        return False

    def _check(self, settings: Variant, repeat: int = 0) -> TrialData:
        """As long as the baseline, if that passed an epoch's end, where a dataset may change."""
        baseline = self.size(())
        taken = len(baseline.launches[0].ranks[0].steps)
        steps = taken if crosses_epochs(baseline) else _CHECKED_STEPS
        same = {name: value for name, value in settings if name not in ALTERS_TRAINING}
        fixed = variant(**same, steps=steps, warmup=0, epochs=None)
        trial = Trial("check", self.devices, repeat, fixed)
        if trial not in self.failures:
            raise _Lacking(trial)
        return self.run.trials[trial]

    def _require_same_training(self, settings: Variant) -> None:
        before, after = self._check(()), self._check(settings)
        for data in (before, after):
            if failure := self.failures[data.trial]:
                raise _Rejected("failed", f"It could not be checked: {failure.message}")
        for compare, guarded in _COMPARISONS.items():
            if difference := compare(before, after):
                # Only a job that repeats itself can show what a setting alters.
                again = self._check((), repeat=1)
                is_erratic = not self.failures[again.trial] and compare(before, again)
                if not is_erratic or guarded in dict(settings):
                    raise _Rejected("alters training", difference)

    def loss_agrees(self, settings: Variant) -> bool | None:
        try:
            before, after = self._check(()), self._check(settings)
        except _Lacking:
            return None
        is_seen = before is not after and len(sameness.losses_of(before.ranks[0])) > 0
        return True if is_seen and not sameness.other_losses(before, after) else None


def _whole_epochs(size: Evidence) -> Changes:
    """Where epochs are short. Otherwise one side's window could hold more of their ends."""
    request, steps, step_s = size.request, steps_per_epoch(size), size.point.step_s
    if request.steps or request.epochs or not (steps and step_s):
        return {}
    affordable = int(STEPS_SHARE * request.time_budget / (steps * step_s))
    # Long enough also once the reader keeps up.
    wanted = _WINDOW_S / (steps * (step_s - size.timings[0].mean_s("data").mean()))
    return {"steps": steps * min(math.ceil(wanted), affordable)} if affordable else {}


def settings_of(trial: Trial) -> Variant:
    return tuple(pair for pair in trial.variant if pair[0] != "steps")


def _overflows(size: Evidence) -> bool:
    return any(real["nonfinite"].any() for real in size.reals)


def overhead_s(data: TrialData) -> float:
    """What a launch took beyond its steps at their measured pace: mostly its start."""
    assert data.ending
    steps_s = len(data.ranks[0].steps) * data.window("real")["wall_s"].mean()
    return max(0.0, data.ending.wall_s - float(steps_s))
