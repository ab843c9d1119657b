"""One launch's cost with each cause taken away, and how far each gap between two can be trusted.

A cost is device-seconds per sample. `real` is the job as it is, `fed` is that less the reader's
cost, and the other levels are the controlled windows'.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scalebench.analysis import own_costs, stats
from scalebench.analysis.launch_noise import LAUNCH_LUCK
from scalebench.analysis.other_load import Load, load_during
from scalebench.records import CONTROLLED, WINDOW_KINDS, Finished, Started, Window
from scalebench.records.windows import FIRST_ROUNDS
from scalebench.store.reading import TrialData

# One device shares nothing, so it runs only these; the last stands for the rest.
ON_ONE_DEVICE = [name for name in CONTROLLED if WINDOW_KINDS[name].sync == "gradients"]
_STALL = 1.5
"""A real step stalled if, apart from its waits, it took this many times a cached one."""
_LEAST_OTHER_WORK = 0.02
# Every job collects some garbage.
_LEAST_OWN_COSTS = 0.01
_LIKE_BATCHES = 1.1


class Steps(NamedTuple):
    """A window's steps, each summed over the ranks."""

    seconds: np.ndarray
    own_s: np.ndarray
    """The part of `seconds` that went on the job's own work, or on waiting for a rank at it."""
    samples: np.ndarray
    rounds: np.ndarray

    def per_sample(self, seconds: np.ndarray) -> float:
        return float(seconds.sum() / self.samples.sum())


def _is_split_by_timers(data: TrialData) -> bool:
    """ZeRO's and FSDP's exchanges cannot be withheld from a script, but on the CPU they are timed.

    An accelerator runs them on streams of their own, whose waits no timer of ours sees.
    """
    built, started = data.built, data.ranks[0].first(Started)
    if data.trial.devices == 1 or not (built and started) or started.card:
        return False
    return built.wrapper in ("DeepSpeed", "FSDP") and not data.window("lockstep").size


def _window_for(data: TrialData, window: Window) -> Window:
    if WINDOW_KINDS[window].sync != "gradients" and data.ranks and _is_split_by_timers(data):
        return "cached"
    if data.added and WINDOW_KINDS[window].sync == "nothing":
        return "lockstep"
    is_alike = data.trial.devices == 1 and WINDOW_KINDS[window].sync != "gradients"
    return ON_ONE_DEVICE[-1] if is_alike else window


def _own_s(steps: np.ndarray) -> np.ndarray:
    return own_costs.local_s(steps).max(axis=0) + own_costs.held_s(steps, "collectives")


def _has_own_costs(data: TrialData) -> bool:
    real = data.window("real")
    return bool(real.size and _own_s(real).sum() >= _LEAST_OWN_COSTS * real["wall_s"][0].sum())


def steps_of(data: TrialData, window: Window) -> Steps | None:
    asked, window = window, _window_for(data, window)
    sync, steps, ranks = WINDOW_KINDS[window].sync, data.window(window), len(data.ranks)
    if not steps.size:
        return None
    wall_s, timed = steps["wall_s"], steps
    if data.trial.devices > 1 and asked != window:
        # The last rank to arrive waits only for the transfer, and the others for it as well.
        sync = WINDOW_KINDS[asked].sync
        if sync == "nothing":
            wall_s = wall_s - steps["sync_s"] + steps["collectives_s"]
    built = data.built
    if window in CONTROLLED and built and built.loader.kind == "none":
        # A script with no DataLoader cannot be given cached batches, so its timers must do.
        waits_s = steps["data_s"]
        wall_s = wall_s - (waits_s if sync == "nothing" else waits_s.max(axis=0))
    if sync == "nothing":
        if any(done.free_is_void for done in data.all(Finished)):
            return None
        median = np.argsort(wall_s.sum(axis=1))[(ranks - 1) // 2]
        wall_s, timed = wall_s[median : median + 1], steps[median : median + 1]
    seconds = wall_s.mean(axis=0)
    if sync == "steps":
        # The collective that holds the ranks has a latency, which is communication and no
        # straggler's fault. The last rank to arrive waits for nothing else, so it measures that.
        seconds = seconds - own_costs.exchange_s(steps, data.lag_s)
    own_s = _own_s(timed) if _has_own_costs(data) else timed["validation_s"].max(axis=0)
    samples, rounds = steps["samples"].sum(axis=0), steps["round"][0].astype(int)
    return Steps(ranks * seconds, ranks * own_s, samples, rounds)


class OtherWork(NamedTuple):
    """What the real steps did besides reading and training, such as validating or recompiling."""

    cost: float
    in_steps_s: np.ndarray
    has_stalls: bool = False


class Levels:
    def __init__(self, data: TrialData, cores: float) -> None:
        self.data, self._cores = data, cores
        found = {name: steps_of(data, name) for name in ("real", *CONTROLLED)}
        self._steps = {name: steps for name, steps in found.items() if steps}
        self.has_rounds = "cached" in self._steps and bool(self._steps["cached"].rounds.any())
        self.costs = {"nothing": 0.0}
        for name, steps in self._steps.items():
            self.costs[name] = steps.per_sample(self._training_s(name))
        if {"real", "cached"} <= self._steps.keys():
            self.costs["fed"] = self.costs["cached"] + self._other_work.cost

    def _training_s(self, name: Window) -> np.ndarray:
        """The job's own work may fall into some rounds only, so it counts as other work alone."""
        steps = self._steps[name]
        is_apart = self.has_rounds and name != "real"
        return steps.seconds - steps.own_s if is_apart else steps.seconds

    @property
    def has_like_steps(self) -> bool:
        """False if the batch changed between windows, as when accumulation ramps up."""
        # The largest, since an epoch's last batch may be short.
        batches = [steps.samples.max() for steps in self._steps.values()]
        return bool(max(batches) <= _LIKE_BATCHES * min(batches))

    @cached_property
    def workers(self) -> int:
        built = self.data.built
        return built.loader.workers if built else 0

    @cached_property
    def _load(self) -> Load:
        return load_during(self.data, "real", self._cores)

    @cached_property
    def _waits_s(self) -> np.ndarray:
        """Every rank waits as long as the one whose batch is latest."""
        real = self.data.window("real")
        return len(real) * own_costs.waits_for_data_s(real).max(axis=0)

    @property
    def _workers_crowd(self) -> bool:
        """Workers that take the ranks' cores slow the step with no wait for data."""
        return self.workers > 0 and self._load.fills_cores

    @cached_property
    def _other_work(self) -> OtherWork:
        real = self._steps["real"]
        if not self.has_rounds:
            return OtherWork(0.0, np.zeros_like(real.seconds))
        own_s, usual_s = real.own_s, self.costs["cached"] * real.samples
        extra_s = real.seconds - own_s - self._waits_s - usual_s
        stalls_s = np.where(extra_s > (_STALL - 1) * usual_s, extra_s, 0)
        # Replayed steps skip such work. It comes in stalls, where drift is spread over all steps.
        is_notable = extra_s.sum() >= _LEAST_OTHER_WORK * real.seconds.sum()
        if is_notable and 2 * stalls_s.sum() >= extra_s.sum() and not self._workers_crowd:
            return OtherWork(real.per_sample(own_s + extra_s), own_s + stalls_s, True)
        return OtherWork(real.per_sample(own_s), own_s)

    def unwitnessed(self) -> float:
        """The part of the reader's cost that no wait for data bears out."""
        cost = self.costs["real"] - self.costs["fed"]
        most = math.inf if self._workers_crowd else self._steps["real"].per_sample(self._waits_s)
        return cost - min(max(cost, 0.0), most)

    def inflation(self, level: str) -> float:
        """How much of a level's cost may be due to other load."""
        if level == "nothing":
            return 0.0
        if level == "real":
            waited = self._steps["real"].per_sample(self._waits_s)
            return self._load.delay * self.costs[level] + self._load.reader_delay * waited
        if level == "fed":
            if self._other_work.has_stalls:
                # The stalls were worked out from the real window, and a burst of load is one too.
                return self._load.delay * self.costs["real"]
            return self.inflation("cached")
        load = load_during(self.data, _window_for(self.data, level), self._cores)
        return load.delay * self.costs[level]

    def noise(self, upper: str, lower: str) -> float | None:
        """Half of a 95% interval for upper - lower, from this launch alone."""
        if not self.has_rounds:
            return None
        if upper == "real":
            return self._real_noise() if lower == "nothing" else self._reader_noise()
        if upper == "fed":
            return self._other_work_noise()
        if lower == "nothing":
            # This is set against another launch, whose luck no round of this one can show.
            return _combined(self._between_rounds(upper), LAUNCH_LUCK * self.costs[upper])
        return self._between_rounds(upper, lower)

    def _by_round(self, name: Window) -> dict[int, float]:
        steps = self._steps[name]
        seconds, samples = (
            np.bincount(steps.rounds, each) for each in (self._training_s(name), steps.samples)
        )
        return {int(round): seconds[round] / samples[round] for round in np.flatnonzero(samples)}

    def _between_rounds(self, upper: Window, lower: Window | None = None) -> float | None:
        gaps = self._by_round(upper)
        if lower:
            lows = self._by_round(lower)
            gaps = {round: cost - lows[round] for round, cost in gaps.items() if round in lows}
        first_stage = sum(round < FIRST_ROUNDS for round in gaps)
        return stats.two_stage_margin(np.array(list(gaps.values())), first_stage)

    def _between_parts(self, seconds: np.ndarray) -> float | None:
        """The real window is in one piece, so parts of it stand in for rounds."""
        samples = self._steps["real"].samples
        # Workers deliver in bursts, so a part holds whole rounds of them where it can.
        unit = self.workers if 0 < 3 * self.workers <= len(samples) else 1
        units = len(samples) // unit
        starts = unit * np.linspace(0, units, min(units, FIRST_ROUNDS), endpoint=False).astype(int)
        parts = np.add.reduceat(seconds, starts) / np.add.reduceat(samples, starts)
        return stats.two_stage_margin(parts, len(parts))

    def _real_noise(self) -> float | None:
        return self._between_parts(self._steps["real"].seconds - self._other_work.in_steps_s)

    def _drift(self) -> float:
        before, after = (steps_of(self.data, name) for name in ("before", "after"))
        if not (before and after):
            return 0.0
        return abs(after.per_sample(after.seconds) - before.per_sample(before.seconds))

    def _reader_noise(self) -> float | None:
        if self._other_work.has_stalls:
            return self._between_parts(self._waits_s)
        return _combined(self._real_noise(), self._between_rounds("cached"), self._drift())

    def _other_work_noise(self) -> float | None:
        """Such work recurs, so the window might have held one spell of it more, or one fewer."""
        seconds = self._other_work.in_steps_s
        real = self._steps["real"]
        stalls_s = seconds - real.own_s
        spells = np.cumsum(np.diff(stalls_s > 0, prepend=False))
        longest: float | None = real.per_sample(
            max(np.bincount(spells, stalls_s).max(), seconds.max())
        )
        if seconds.min() > seconds.mean() / 4:
            # It is in every step, and varies as they do.
            longest = self._between_parts(seconds)
        if not self._other_work.has_stalls:
            return longest
        return _combined(longest, self._real_noise(), self._between_rounds("cached"), self._drift())


def _combined(*margins: float | None) -> float | None:
    known = [margin for margin in margins if margin is not None]
    return math.hypot(*known) if len(known) == len(margins) else None
