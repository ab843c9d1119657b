"""How long to warm up, how many steps to measure, and how to split them into rounds."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, stdev

from scalebench.records.windows import FIRST_ROUNDS

WINDOW_S = 2.0
MIN_STEPS = 10
MAX_STEPS = 1000
FEWEST_STEPS = 2
# Long steps average their own noise, so a window of them stops at this time, or at so many steps.
LONG_WINDOW_S = 6.0
MIN_LONG_STEPS = 4
SATURATED_TIMES = 4
"""How many times longer the real window becomes if the reader cannot keep up."""
_SATURATED_S = 8.0
_DRIFT_S = 0.4
LONG_STEP_S = 0.5
"""Beside a step this long, the ranks' unequal start from a barrier needs no step to settle it."""

# Fewer rounds than three give an interval too wide to use.
_FEWEST_ROUNDS = 3
_MIN_ROUNDS = 4
MAX_ROUNDS = 2 * FIRST_ROUNDS
_ROUNDS_S = 20.0
# A standard error of this share of the step gives an interval of about one point either way.
_WANTED_ERROR = 0.004

# DDP times its first ten steps, and makes the host wait for the device to do so.
MIN_WARMUP = 11
MIN_WARMUP_S = 0.5
MAX_WARMUP = 200
# DDP's timing is nothing beside a long step, so such a warm-up may end after this time.
LONG_WARMUP_S = 3.0
# The second forward rebuilds DDP's buckets, so no budget shrinks warm-up below this.
FEWEST_WARMUP = 2
WARMUP_SHARE = 0.2

_RUN = 3
_STILL_FALLING = 0.95


def is_steady(step_s: Sequence[float]) -> bool:
    """Whether steps have stopped getting faster."""
    if len(step_s) < MIN_WARMUP:
        is_long = len(step_s) > FEWEST_WARMUP and sum(step_s[1:]) >= LONG_WARMUP_S
        return is_long and step_s[-1] >= _STILL_FALLING * step_s[-2]
    if len(step_s) >= MAX_WARMUP:
        return True
    earlier, later = step_s[-2 * _RUN : -_RUN], step_s[-_RUN:]
    return sum(step_s[1:]) >= MIN_WARMUP_S and sum(later) >= _STILL_FALLING * sum(earlier)


def warmup_is_over(step_s: Sequence[float], left_s: float) -> bool:
    # The first step is lazy set-up, which no budget can shorten and which says nothing of the rest.
    spent_s = sum(step_s[1:])
    out_of_time = spent_s + step_s[-1] > WARMUP_SHARE * (spent_s + left_s)
    return is_steady(step_s) or (len(step_s) >= FEWEST_WARMUP and out_of_time)


def enough_steps(step_s: float) -> int:
    return min(MIN_STEPS, max(MIN_LONG_STEPS, round(LONG_WINDOW_S / max(step_s, 1e-6))))


def window_steps(step_s: float, workers: int, affordable_s: float) -> int:
    """A few seconds of steps, in whole rounds of the workers, who deliver in bursts."""
    step_s = max(step_s, 1e-6)
    round_of = max(workers, 1)
    wanted = min(max(enough_steps(step_s), 2 * round_of, math.ceil(WINDOW_S / step_s)), MAX_STEPS)
    affordable = int(affordable_s / step_s)
    rounds = min(math.ceil(wanted / round_of), affordable // round_of)
    return max(rounds * round_of, round_of, FEWEST_STEPS)


def saturated_steps(steps: int, step_s: float, workers: int, affordable_s: float) -> int:
    """How many steps to add to a real window that waited for its workers."""
    room_s = min(_SATURATED_S - steps * step_s, affordable_s)
    more = min((SATURATED_TIMES - 1) * steps, int(room_s / step_s))
    return max(0, more // workers * workers)


def drift_steps(step_s: float, given_steps: int | None) -> int:
    return max(1, min(int(_DRIFT_S / max(step_s, 1e-6)), (given_steps or MAX_STEPS) // 4))


def given_rounds(steps: int) -> list[int]:
    """The steps of each round, where their sum is given."""
    rounds = min(steps, max(_FEWEST_ROUNDS, min(steps // 2, FIRST_ROUNDS)))
    return [(steps + later) // rounds for later in range(rounds)]


def first_rounds(steps: int, step_s: float, windows: int) -> list[int]:
    """The steps of each round, for windows about as long as a real window of `steps`."""
    each = max(1, steps // FIRST_ROUNDS)
    # A change of window costs about one more step.
    round_s = windows * (each + 1) * max(step_s, 1e-6)
    rounds = max(_MIN_ROUNDS, min(FIRST_ROUNDS, int(_ROUNDS_S / round_s)))
    return [each] * min(steps, rounds)


def more_rounds(step_s: Sequence[Sequence[float]], spent_s: float, left_s: float) -> int:
    """How many rounds to add, given each window's mean step in each of the first rounds.

    This is the second stage of Stein's design. It looks at the rounds' spread and never at the
    size of a share: to stop when a share looks clear of zero would make chance look like a cause.
    """
    done = len(step_s[0])
    if done < FIRST_ROUNDS:
        return 0
    gaps = [[a - b for a, b in zip(*pair, strict=True)] for pair in pairwise(step_s)]
    spread = max(map(stdev, [step_s[0], *gaps])) / fmean(step_s[0])
    wanted = min(MAX_ROUNDS, math.ceil((spread / _WANTED_ERROR) ** 2)) - done
    affordable = int(min(_ROUNDS_S - spent_s, left_s) / (spent_s / done))
    return max(0, min(wanted, affordable))
