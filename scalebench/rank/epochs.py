"""Whole passes over the data, with the same number of steps on every rank."""

import itertools
from collections.abc import Iterator

from scalebench.rank.clock import DATA, OTHER, SYNC, Clock
from scalebench.rank.feed import Batch, Feed
from scalebench.rank.runtime import JoinedRank
from scalebench.records import Expect


def whole_epochs(feed: Feed, rank: JoinedRank, clock: Clock) -> Iterator[Iterator[Batch]]:
    """Yields the source of each step. A rank that took one step more would hang."""
    epochs, accumulate = rank.request.epochs or 0, rank.request.grad_accum
    length = int(rank.group.least(feed.batches_per_epoch() or 0))
    if length:
        rank.out.write(Expect(length // accumulate * epochs))
    clock.restart()
    for _ in range(epochs):
        batches = feed.next_epoch()
        if length:
            yield from itertools.repeat(batches, length // accumulate)
            continue
        # A stream has no length, so the ranks must ask each other before every step.
        while True:
            clock.mark(OTHER)
            step = list(itertools.islice(batches, accumulate))
            clock.mark(DATA)
            fewest = rank.group.least(len(step))
            clock.mark(SYNC)
            if fewest < accumulate:
                break
            yield iter(step)
