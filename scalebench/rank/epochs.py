"""Whole passes over the data, with the same number of steps on every rank."""

import itertools
from collections.abc import Iterator

from scalebench.rank.clock import DATA, OTHER, SYNC, Clock
from scalebench.rank.feed import Batch, Feed
from scalebench.rank.runtime import JoinedRank
from scalebench.records import Expect


def whole_epochs(
    feed: Feed, rank: JoinedRank, clock: Clock, epochs: int
) -> Iterator[Iterator[Iterator[Batch]]]:
    """For each epoch, the source of each step. A rank that took one step more would hang."""
    accumulate = rank.request.grad_accum
    length = int(rank.group.least(feed.batches_per_epoch() or 0))
    if length and rank.request.epochs:
        rank.out.write(Expect(length // accumulate * epochs))
    clock.restart()
    for _ in range(epochs):
        batches = feed.next_epoch()
        if length:
            yield itertools.repeat(batches, length // accumulate)
        else:
            yield _steps_of_stream(batches, rank, clock)


def _steps_of_stream(
    batches: Iterator[Batch], rank: JoinedRank, clock: Clock
) -> Iterator[Iterator[Batch]]:
    """A stream has no length, so the ranks must ask each other before every step."""
    accumulate = rank.request.grad_accum
    while True:
        clock.mark(OTHER)
        step = list(itertools.islice(batches, accumulate))
        clock.mark(DATA)
        fewest = rank.group.least(len(step))
        clock.mark(SYNC)
        if fewest < accumulate:
            return
        yield iter(step)
