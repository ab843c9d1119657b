"""Whether two launches under fixed seeds read the same batches and reached the same losses."""

import math
from itertools import zip_longest

import numpy as np

from scalebench.records import Fingerprint, Started, Summed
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


def other_batches(before: TrialData, after: TrialData) -> str | None:
    """The first difference, as a sentence."""
    for ranks in zip(before.ranks, after.ranks, strict=True):
        for number, pair in enumerate(zip(*(_sums(r, "batch") for r in ranks), strict=False), 1):
            if any(
                abs(a - b) > _BATCH_TOLERANCE for a, b in zip_longest(*pair, fillvalue=math.inf)
            ):
                return f"Under fixed seeds, batch {number} is not the one that was read before."
    return None


def other_losses(before: TrialData, after: TrialData) -> str | None:
    seen, started = before.ranks[0].first(Fingerprint), before.ranks[0].first(Started)
    is_exact = seen and seen.precision in ("fp32", "fp64") and not (started and started.card)
    tolerance = _EXACT_TOLERANCE if is_exact else _MIXED_TOLERANCE
    for ranks in zip(before.ranks, after.ranks, strict=True):
        old, new = map(losses_of, ranks)
        for step, (a, b) in enumerate(zip_longest(old, new[: len(old)], fillvalue=math.inf), 1):
            if abs(a - b) > tolerance * np.abs(old).max():
                return f"On fixed batches, the loss of step {step} goes from {a:.6g} to {b:.6g}."
    return None


def has_constant_buffers(check: TrialData) -> bool:
    """Broadcasting them then changes nothing. Batch norm's running statistics are not constant."""
    return len({sums for rank in check.ranks for sums in _sums(rank, "buffers")}) == 1
