"""Whether a cause is to be blamed: by the experiment, or failing that by the timers."""

from collections.abc import Sequence

import numpy as np

from scalebench.analysis.findings.evidence import NOTABLE_UNCONFIRMED, Evidence, notable
from scalebench.text import humanize


def by_experiment(size: Evidence, cause: str) -> tuple[float, str] | None:
    """The cause's share and the words for it, if the split supports blaming it."""
    lost, intervals = size.point.lost, size.point.lost_intervals
    if not lost or not intervals or not notable(lost[cause], intervals[cause]):
        return None
    bounds = intervals[cause]
    spread = f" ({humanize.points(bounds[0])} to {humanize.points(bounds[1])})" if bounds else ""
    return lost[cause], f"costs {humanize.points(lost[cause])} points{spread} of linearity"


def by_timers(size: Evidence, seconds: Sequence[np.ndarray]) -> tuple[float, str] | None:
    """With no split, the ranks' timers are weaker evidence that is still worth having."""
    shares = size.share_of_step(seconds)
    split = size.point.lost and size.point is not size.baseline
    if split or size.point.devices == 1 or shares.min() < NOTABLE_UNCONFIRMED:
        return None
    return float(
        shares.mean()
    ), f"takes {humanize.percent(shares.mean())} of the step, by the timers"
