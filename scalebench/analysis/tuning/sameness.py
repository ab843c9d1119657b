"""Whether two launches under fixed seeds read the same batches and reached the same losses."""

import math
from itertools import zip_longest

import numpy as np

from scalebench.records import Fingerprint, Summed
from scalebench.store.reading import RankData, TrialData

# Rounding grows from step to step, until any two ways of computing a loss part.
_LOSSES_COMPARED = 4
_BATCH_TOLERANCE = 1e-4
_EXACT_TOLERANCE = 1e-3
# For 16-bit types, and for an accelerator, whose kernels differ from launch to launch.
_MIXED_TOLERANCE = 0.02


def _sums(rank: RankData, of: str) -> list[tuple[float, ...]]:
    return [each.values for each in rank.all(Summed) if each.of == of]


def losses_of(rank: RankData) -> np.ndarray:
    """Empty if the first steps did not all give a finite loss."""
    losses = np.array([loss for (loss,) in _sums(rank, "loss")] or rank.steps["loss"])
    losses = losses[:_LOSSES_COMPARED]
    return losses if np.isfinite(losses).all() else losses[:0]


def difference(before: TrialData, after: TrialData, device: str) -> str | None:
    """The first way in which they differ, as a sentence."""
    seen = before.ranks[0].first(Fingerprint)
    is_exact = device == "cpu" and seen is not None and seen.precision in ("fp32", "fp64")
    tolerance = _EXACT_TOLERANCE if is_exact else _MIXED_TOLERANCE
    for one, other in zip(before.ranks, after.ranks, strict=True):
        batches = zip(_sums(one, "batch"), _sums(other, "batch"), strict=False)
        for number, pair in enumerate(batches, 1):
            values = zip_longest(*pair, fillvalue=math.inf)
            if any(abs(a - b) > _BATCH_TOLERANCE for a, b in values):
                return f"Under fixed seeds, batch {number} is not the one that was read before."
        old, new = losses_of(one), losses_of(other)
        for step, (a, b) in enumerate(zip_longest(old, new[: len(old)], fillvalue=math.inf), 1):
            if abs(a - b) > tolerance * np.abs(old).max():
                return f"On fixed batches, the loss of step {step} goes from {a:.6g} to {b:.6g}."
    return None


def has_constant_buffers(check: TrialData) -> bool:
    """Broadcasting them then changes nothing. Batch norm's running statistics are not constant."""
    return len({sums for rank in check.ranks for sums in _sums(rank, "buffers")}) == 1
