"""What real accelerators lose beyond the all-reduce that backward does not hide.

NCCL's kernels take some of the card's cores, and neighbours share power and cooling. None of that
can be emulated, so it is fitted to published runs: benchmarks/allowance.py.
"""

import math
from typing import NamedTuple

# As shares of the one-device step, for each doubling of the devices: the fit, and the 5th and
# 95th percentiles of the runs that it was fitted on.
PER_DOUBLING, _LOW, _HIGH = 0.027, 0.004, 0.066
# No published run has more in one node, and further nodes bring their own power and cooling.
_MOST_DEVICES = 16


class Allowance(NamedTuple):
    share: float
    """The time added to a step, as a share of the one-device step."""
    low: float
    high: float
    fitted_on: str = "V100, A100 and T4 cards, and no H100"


def allowance(devices: int) -> Allowance:
    doublings = math.log2(min(devices, _MOST_DEVICES))
    return Allowance(PER_DOUBLING * doublings, _LOW * doublings, _HIGH * doublings)
