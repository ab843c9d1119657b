"""How long to warm up and how many steps to measure, when the user has not said."""

import math
from collections.abc import Sequence

WINDOW_S = 2.0
MIN_STEPS = 10
MAX_STEPS = 1000
FEWEST_STEPS = 2

# DDP times its first ten steps, and makes the host wait for the device to do so.
MIN_WARMUP = 11
MIN_WARMUP_S = 0.5
MAX_WARMUP = 200
# The second forward rebuilds DDP's buckets, so no budget shrinks warm-up below this.
FEWEST_WARMUP = 2
WARMUP_SHARE = 0.2

_RUN = 3
_STILL_FALLING = 0.95


def is_steady(step_s: Sequence[float]) -> bool:
    """Whether steps have stopped getting faster."""
    if len(step_s) < MIN_WARMUP:
        return False
    if len(step_s) >= MAX_WARMUP:
        return True
    earlier, later = step_s[-2 * _RUN : -_RUN], step_s[-_RUN:]
    return sum(step_s[1:]) >= MIN_WARMUP_S and sum(later) >= _STILL_FALLING * sum(earlier)


def warmup_is_over(step_s: Sequence[float], left_s: float) -> bool:
    # The first step is lazy set-up, which no budget can shorten and which says nothing of the rest.
    spent_s = sum(step_s[1:])
    out_of_time = spent_s + step_s[-1] > WARMUP_SHARE * (spent_s + left_s)
    return is_steady(step_s) or (len(step_s) >= FEWEST_WARMUP and out_of_time)


def window_steps(step_s: float, workers: int, affordable_s: float) -> int:
    """A few seconds of steps, in whole rounds of the workers, who deliver in bursts."""
    step_s = max(step_s, 1e-6)
    round_of = max(workers, 1)
    wanted = min(max(MIN_STEPS, 2 * round_of, math.ceil(WINDOW_S / step_s)), MAX_STEPS)
    affordable = int(affordable_s / step_s)
    rounds = min(math.ceil(wanted / round_of), affordable // round_of)
    return max(rounds * round_of, round_of, FEWEST_STEPS)
