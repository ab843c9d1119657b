"""`scalebench tune`: makes the launches that the search lacks, and then those of the proof."""

import dataclasses

from msgspec.structs import replace

from scalebench.analysis.failures import verdict
from scalebench.analysis.tuning import summarise_tuning
from scalebench.analysis.tuning.candidates import COMPILING
from scalebench.analysis.tuning.search import (
    FIRST_PROOF,
    STEPS_SHARE,
    Search,
    overhead_s,
    settings_of,
)
from scalebench.launch.watchdog import Pace
from scalebench.progress import Notice, Tick
from scalebench.settings.plan import Trial, Variant
from scalebench.settings.wording import config_of, variant_in_words
from scalebench.store.reading import read_run
from scalebench.sweep.session import Session
from scalebench.text import humanize

# Two pairs can prove only a large gain, so they are the last resort.
_PAIRS, _ENOUGH_PAIRS, _FEWEST_PAIRS = 5, 3, 2
# Kept back for ending the last launch and writing the report.
_RESERVE_SHARE = 0.05
# A candidate hangs if it is silent for this many of the baseline's whole launches.
_PATIENCE, _LEAST_PATIENCE_S = 3, 15.0


class Tuner:
    def __init__(self, session: Session) -> None:
        self._session, self._request = session, session.request
        self._stored = read_run(session.writer.folder)
        spent_s = sum(data.ending.wall_s for data in session.launches.values() if data.ending)
        budget_s = self._request.time_budget
        self._deadline_s = session.began_s + budget_s * (1 - _RESERVE_SHARE) - spent_s
        self._steps_s = budget_s * STEPS_SHARE
        self._search = Search(self._stored)

    def run(self) -> None:
        is_proving = any(trial.repeat >= FIRST_PROOF for trial in self._session.launches)
        if not (is_proving or self._run_search()):
            return
        self._prove(self._stored.cut.repeats if is_proving and self._stored.cut else self._pairs())
        has_gain = summarise_tuning(read_run(self._stored.folder)).changes
        tuned = replace(self._request, **dict(self._search.best if has_gain else ()))
        self._session.writer.write_tuned(config_of(replace(tuned, gpus=(self._search.devices,))))

    @property
    def _left_s(self) -> float:
        return self._deadline_s - self._session.now_s()

    def _run_search(self) -> bool:
        """False if the job as it was given could not be measured."""
        while not self._search.launches(()):
            assert self._search.lacking
            allowance_s = self._request.time_budget / 6
            if not self._launch(self._search.lacking, "the job as it is", allowance_s):
                return False
        while trial := self._search.lacking:
            best, told = self._search.best, len(self._search.tried)
            # A candidate is of no use without its check, nor a winner without its proof.
            needed_s = self._expected_s(best) * (1 if trial.task == "check" else 2)
            room_s = self._left_s - self._pairs_to_keep() * self._pair_s()
            if room_s < needed_s:
                break
            self._try(trial, room_s)
            for each in self._search.tried[told:]:
                changes = variant_in_words(each.settings.items())
                self._session.progress(Notice(f"{changes}: {each.outcome}"))
        return True

    def _try(self, trial: Trial, room_s: float) -> None:
        best, own = self._search.best, settings_of(trial)
        added, dropped = (
            variant_in_words(sorted({*a} - {*b})) for a, b in ((own, best), (best, own))
        )
        what = f"trying {added}" if added else f"trying without {dropped}"
        if trial.task == "check" or own == best:
            what = "checking the loss" if trial.task == "check" else "measuring it again"
        label = f"best so far {humanize.number(self._search.size(best).point.fps)} FPS; {what}"
        if any(name in COMPILING for name, _ in trial.variant):
            # How long compiling takes is not known beforehand.
            self._launch(trial, label, room_s, room_s / 2)
        else:
            self._launch(trial, label, self._allowance_s(best), min(room_s, self._patience_s(best)))

    def _pairs_to_keep(self) -> int:
        if _PAIRS * self._pair_s() < self._request.time_budget / 3:
            return self._request.repeats or _PAIRS
        return self._request.repeats or (_ENOUGH_PAIRS if self._search.best else _FEWEST_PAIRS)

    def _pairs(self) -> int:
        """Chosen before any of them is seen."""
        if not self._search.best:
            return 0
        affordable = int(self._left_s / self._pair_s())
        return self._request.repeats or max(_FEWEST_PAIRS, min(_PAIRS, affordable))

    def _prove(self, pairs: int) -> None:
        self._session.writer.write_cut(pairs)
        for number, trial in enumerate(self._search.proof(self._search.best, pairs)):
            if trial in self._search.failures and not self._search.failures[trial]:
                continue
            done, is_midway = divmod(number, 2)
            may_stop = done >= _ENOUGH_PAIRS and not (is_midway or self._request.repeats)
            if may_stop and self._left_s < self._pair_s():
                self._session.writer.write_cut(done)
                return
            label = f"proving the gain, launch {number + 1} of {2 * pairs}"
            side = settings_of(trial)
            limit_s = self._patience_s(side) if side else None
            if not self._launch(trial, label, self._allowance_s(side), limit_s):
                return

    def _allowance_s(self, settings: Variant) -> float:
        return overhead_s(self._search.launches(settings)[0]) + self._steps_s

    def _took_s(self, settings: Variant) -> float:
        ending = self._search.launches(settings)[0].ending
        assert ending
        return ending.wall_s

    def _expected_s(self, settings: Variant) -> float:
        asked = replace(self._request, **dict(self._search.launches(settings)[0].trial.variant))
        if asked.steps or asked.epochs:
            return self._took_s(settings)
        return min(self._took_s(settings), self._allowance_s(settings))

    def _pair_s(self) -> float:
        return self._expected_s(()) + self._expected_s(self._search.best)

    def _patience_s(self, settings: Variant) -> float:
        return max(_LEAST_PATIENCE_S, _PATIENCE * self._took_s(settings))

    def _launch(
        self, trial: Trial, label: str, allowance_s: float, limit_s: float | None = None
    ) -> bool:
        """Whether it succeeded. `limit_s` shortens the wait for its start and for each step."""
        session, request = self._session, self._request
        if limit_s:
            start_s, stall_s = request.start_timeout, request.stall_timeout or limit_s
            limits = {"start_timeout": min(start_s, limit_s), "stall_timeout": stall_s}
            session = dataclasses.replace(session, request=replace(request, **limits))

        def on_pace(pace: Pace | None) -> None:
            session.progress(Tick(label, pace.fps if pace else None))

        data = session.launch(trial, allowance_s, on_pace)
        self._search = Search(dataclasses.replace(self._stored, trials=dict(session.launches)))
        return verdict(data, request) is None
