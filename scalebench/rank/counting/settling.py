"""Chooses one rank's count from its sources: what was fed, what was drawn, and what was stated.

It looks at all the steps at once, since a loader that reads ahead or in blocks agrees with the
forward passes only over many of them.
"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from scalebench.rank.counting.tallies import Tally
from scalebench.records import Candidate
from scalebench.settings import placeholders
from scalebench.settings.request import Request

# Frameworks fetch this many batches ahead at most.
LOOKAHEAD = 2
# The two counts agree if no more of the drawn samples than this have not been fed.
_UNFED_SHARE = 0.2
_AXES = ("the inputs' first dimension", "the inputs' second dimension", "the inputs' list")


class Stated(NamedTuple):
    """What the flags say of one rank."""

    batch: int
    passes: int
    ranks: int
    fixes_update: bool

    @classmethod
    def of(cls, request: Request, batch: int, ranks: int) -> "Stated | None":
        is_given = request.batch_size or request.global_batch_size
        if not is_given and not placeholders.names_batch(request.job.words):
            return None
        fixes_update = bool(request.global_batch_size) or request.grad_accum > 1
        return cls(batch, request.grad_accum, ranks, fixes_update)


class Reading(NamedTuple):
    """One way to count every step."""

    source: str
    samples: list[int]
    passes: list[int]
    rule: Callable[[Tally], tuple[int, int]]
    """A step's samples and passes."""

    def of(self, tallies: Sequence[Tally]) -> "Reading":
        """Other steps, counted in the same way."""
        return _reading(self.source, tallies, self.rule)

    def candidate(self) -> Candidate:
        """The first step is often unlike the rest."""
        pairs = list(zip(self.samples, self.passes, strict=True))
        pairs = pairs[1:] or pairs
        return Candidate(
            source=self.source,
            batch=_usual([round(samples / max(1, passes)) for samples, passes in pairs]),
            update=_usual([samples for samples, _ in pairs]),
        )


def _usual(values: Sequence[int]) -> int:
    """Of equally common ones the largest: an epoch's last batch may be short."""
    return max(statistics.multimode(values))


def settle(tallies: Sequence[Tally], stated: Stated | None) -> Reading | list[Candidate]:
    """The count, or else the candidates that nothing chose between."""
    later = tallies[1:] or tallies
    has_loader = any(tally.drawn.samples for tally in tallies)
    if not all(tally.calls for tally in later):
        return _without_forwards(tallies, has_loader, stated)
    if all(tally.whole for tally in later):
        return _of_whole_batches(tallies)
    axes = [axis for axis in range(len(_AXES)) if all(tally.totals[axis] for tally in later)]
    known = {tally.axis for tally in later}
    likely = [axis for axis in axes if known == {axis}] or axes
    are_rows = all(tally.are_rows for tally in later)
    # The layout of token ids may be a guess. That an image's channels match a flag means nothing.
    possible = _readings(tallies, axes if later[0].tokens and not are_rows else likely)
    if has_loader:
        drawn = sum(tally.drawn.samples + tally.drawn.beside for tally in tallies)
        unfed = {axis: drawn - sum(tally.totals[axis] for tally in tallies) for axis in axes}
        for axis in likely if are_rows else likely + axes:
            if 0 <= unfed[axis] <= _UNFED_SHARE * drawn:
                return _fed(tallies, axis)
        # A loader that reads in blocks has given what the loop has yet to cut up.
        has_blocks = not all(tally.drawn.batches for tally in later)
        block = max(tally.drawn.samples for tally in tallies)
        most = drawn if are_rows else LOOKAHEAD * block if has_blocks else -1
        fitting = [axis for axis in likely if 0 <= unfed[axis] <= most]
        if not fitting:
            shown = _readings(tallies, likely)
            shown = shown if has_blocks else [_drawn(tallies), *shown]
            return (stated and _by_flags(shown + possible, stated)) or _candidates(shown)
        likely = fitting
    readings = _readings(tallies, likely)
    # Where the loader shows what a sample is, a flag that names another batch raises no doubt.
    if len(_candidates(readings)) == 1 and (stated is None or are_rows):
        return readings[0]
    if stated is None:
        return _candidates(readings)
    flags = Candidate(source="the flags", batch=stated.batch, update=stated.batch * stated.passes)
    return _by_flags(readings + possible, stated) or [*_candidates(readings), flags]


def _reading(
    source: str, tallies: Sequence[Tally], count: Callable[[Tally], tuple[int, int]]
) -> Reading:
    samples, passes = zip(*map(count, tallies), strict=True)
    return Reading(source, list(samples), list(passes), count)


def _fed(tallies: Sequence[Tally], axis: int) -> Reading:
    return _reading(_AXES[axis], tallies, lambda t: (t.totals[axis] or t.drawn.samples, t.passes))


def _drawn(tallies: Sequence[Tally]) -> Reading:
    def count(tally: Tally) -> tuple[int, int]:
        drawn = tally.drawn
        beside = min(drawn.beside, max(0, tally.whole - drawn.samples))
        return drawn.samples + beside, min(drawn.batches, tally.backwards)

    return _reading("the DataLoader", tallies, count)


def _of_whole_batches(tallies: Sequence[Tally]) -> Reading:
    """A batch counts once if it is fed several times, and not at all if it is skipped."""
    later = tallies[1:] or tallies
    more_calls = sum(tally.calls - tally.drawn.batches for tally in later)
    is_fed_again = more_calls > LOOKAHEAD or later[-1].calls > later[-1].drawn.batches
    # Other modules took the other batches, as when tasks take turns.
    is_partial = any(tally.calls < tally.backwards for tally in later)
    if is_fed_again or is_partial or any(tally.adversarial for tally in later):
        return _drawn(tallies)
    return _reading("the DataLoader", tallies, lambda t: (t.whole or t.drawn.samples, t.passes))


def _readings(tallies: Sequence[Tally], axes: Sequence[int]) -> list[Reading]:
    """Several calls in an update may be new samples, or further views of the same ones."""
    later = tallies[1:] or tallies
    is_adversarial = any(tally.adversarial for tally in later)
    readings = []
    for axis in axes:

        def once(tally: Tally, passes: int = 0, axis: int = axis) -> tuple[int, int]:
            passes = passes or tally.passes
            return round(tally.totals[axis] / max(1, tally.calls)) * passes, passes

        per_update = _reading(f"{_AXES[axis]}, once per update", tallies, partial(once, passes=1))
        per_pass = _reading(f"{_AXES[axis]}, once per pass", tallies, once)
        if is_adversarial and any(tally.is_paired for tally in later):
            readings.append(per_update)
        elif is_adversarial:
            readings += [per_update, per_pass, _fed(tallies, axis)]
        else:
            readings.append(_fed(tallies, axis))
            if any(tally.calls > tally.passes for tally in later):
                readings.append(per_pass)
            if any(tally.repeats for tally in later):
                readings.append(per_update)
    return readings


def _candidates(readings: Sequence[Reading]) -> list[Candidate]:
    distinct: dict[tuple[int, ...], Candidate] = {}
    for reading in readings:
        distinct.setdefault(tuple(reading.samples[1:] or reading.samples), reading.candidate())
    return list(distinct.values())


def _by_flags(readings: Sequence[Reading], stated: Stated) -> Reading | None:
    """A script may take the stated batch for a pass, for an update, or for all ranks together."""
    update = stated.batch * stated.passes
    tests: list[Callable[[Candidate], bool]] = [
        lambda seen: stated.fixes_update and (seen.batch, seen.update) == (stated.batch, update),
        lambda seen: stated.fixes_update and seen.update == update,
        lambda seen: seen.batch == stated.batch,
        lambda seen: seen.update == update,
        lambda seen: stated.batch in (seen.batch * stated.ranks, seen.update * stated.ranks),
        # The ranks of a model-parallel group each take the group's share of a global batch.
        lambda seen: stated.fixes_update and seen.update % update == 0
        and stated.ranks % (seen.update // update or 1) == 0,
    ]  # fmt: skip
    seen = [reading.candidate() for reading in readings]
    fitting = (r for test in tests for r, each in zip(readings, seen, strict=True) if test(each))
    return next(fitting, None)


def _without_forwards(
    tallies: Sequence[Tally], has_loader: bool, stated: Stated | None
) -> Reading | list[Candidate]:
    """The model is not called as a module, or takes its batch in a class of its own."""
    if has_loader and not any(tally.drawn.is_guess for tally in tallies):
        return _drawn(tallies)
    if stated is None:
        return []

    def count(tally: Tally) -> tuple[int, int]:
        is_stated = stated.fixes_update or tally.adversarial
        passes = stated.passes if is_stated else max(1, tally.backwards)
        return stated.batch * passes, passes

    return _reading("the flags", tallies, count)
