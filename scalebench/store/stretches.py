"""Makes stretches of a long run's steps: rows that hold the means of `steps` steps in a row.

Lengths are powers of two, and a stretch ends at a multiple of its length. So the stretches of all
ranks, and those of a coarser reading, end at the same steps though the ranks never agree on them.
"""

import numpy as np

from scalebench.store.steps import STEP_DTYPE

LONGEST_S = 120.0
STRETCHES_PER_DOUBLING = 512
_MOST_EPOCHS = 1024
_MEANS = [n for n in STEP_DTYPE.names or () if n not in ("window", "epoch", "end_s", "steps")]
# An outlier takes twice the usual time, and this much more.
_OUTLIER_S = 0.05
_USUAL_OF = 64
# So many steps may be kept by themselves at once, and one more for every few stretches.
_MOST_KEPT = 1024
_STRETCHES_PER_KEPT = 4


def stretch_length(steps: float) -> int:
    """In a run that has made so many steps."""
    return 1 << max(0, int(steps / STRETCHES_PER_DOUBLING).bit_length() - 1)


def regrouped(rows: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The same steps in stretches that end after `ends` steps. All sums stay as they are."""
    own_ends = np.cumsum(rows["steps"])
    cuts = np.union1d(own_ends[own_ends < ends[-1]], ends)
    sources, lengths = np.searchsorted(own_ends, cuts), np.diff(cuts, prepend=0)
    lasts = np.searchsorted(cuts, ends)
    firsts = np.append(0, lasts[:-1] + 1)
    result = rows[sources[lasts]]
    result["end_s"] -= (own_ends[sources[lasts]] - ends) * result["wall_s"]
    result["steps"] = steps = np.diff(ends, prepend=0)
    with np.errstate(over="ignore", invalid="ignore"):
        for name in _MEANS:
            result[name] = np.add.reduceat(rows[name][sources] * lengths, firsts) / steps
    return result


def even_ends(rows: np.ndarray, length: int, first: int) -> np.ndarray:
    """For reading: the `first` steps, then equal stretches, cut around each epoch's first step."""
    ends = np.cumsum(rows["steps"])
    starts = ends[1:][(np.diff(rows["epoch"]) != 0) & (rows["steps"][1:] == 1)]
    starts = starts[:: len(starts) // _MOST_EPOCHS + 1]
    even = np.arange(length, ends[-1], length)
    cuts = np.unique(np.concatenate([even, starts - 1, starts, [first, ends[-1]]]))
    return cuts[(cuts >= max(1, first)) & (cuts <= ends[-1])]


def _excess_s(seconds: np.ndarray, usual_s: float | np.ndarray) -> np.ndarray:
    return np.where(seconds > 2 * usual_s + _OUTLIER_S, seconds - usual_s, 0)


class Stretcher:
    """For writing. An epoch's first step and an outlier stay single, as far as room allows."""

    def __init__(self) -> None:
        self.steps = 0
        self.usual_s = 0.0
        self._open = np.empty(0, STEP_DTYPE)
        self._recent_s = np.empty((2, 0))
        self._epoch = 1.0
        self._room = {"epochs": float(_MOST_KEPT), "outliers": float(_MOST_KEPT)}

    def add(self, steps: np.ndarray) -> np.ndarray:
        """Takes single steps, and returns the stretches that are complete."""
        rest_s = steps["wall_s"] - steps["data_s"] - steps["validation_s"] - steps["checkpoint_s"]
        self._recent_s = np.hstack([self._recent_s[:, -_USUAL_OF:], [steps["wall_s"], rest_s]])
        middle = (self._recent_s.shape[1] - 1) // 2
        self.usual_s, usual_rest_s = np.partition(self._recent_s, middle)[:, middle].tolist()
        # From the third slow step in a row on, it is a slowdown and no stall.
        earlier_s = np.append([0, 0], self._recent_s[1])[-len(steps) - 2 : -1]
        pace_s = np.maximum(usual_rest_s, np.minimum(earlier_s[:-1], earlier_s[1:]))
        steps["stall_s"] = _excess_s(rest_s, pace_s)
        epochs = np.append(self._epoch, steps["epoch"])
        most = STRETCHES_PER_DOUBLING * LONGEST_S / max(self.usual_s, 1e-9)
        length, before = stretch_length(min(self.steps, most)), self.steps
        self.steps, self._epoch = before + len(steps), epochs[-1]
        if length == 1 and not len(self._open):
            return steps
        due = np.arange(length - before % length, len(steps) + 1, length)
        starts = self._keep("epochs", np.diff(epochs), len(due))
        slow = self._keep("outliers", _excess_s(steps["wall_s"], self.usual_s), len(due))
        complete = np.concatenate([due, starts, starts + 1, slow, slow + 1])
        ends = np.union1d(complete, len(steps)) + self._open["steps"].sum()
        rows = regrouped(np.concatenate([self._open, steps]), ends[ends > 0])
        whole = len(rows) if len(steps) in complete else len(rows) - 1
        self._open = rows[whole:]
        return rows[:whole]

    def _keep(self, kind: str, sizes: np.ndarray, stretches: int) -> np.ndarray:
        """The indices of the largest sizes above 0 for which there is room."""
        room = min(_MOST_KEPT, self._room[kind] + stretches / _STRETCHES_PER_KEPT)
        kept = np.flatnonzero(sizes)
        if len(kept) > room:
            kept = kept[np.argsort(-sizes[kept])[: int(room)]]
        self._room[kind] = room - len(kept)
        return kept

    def close(self) -> np.ndarray:
        """The stretch that was still open, if any."""
        rows, self._open = self._open, self._open[:0]
        return rows
