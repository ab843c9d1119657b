"""A reader's stages over all of its ranks, how much of it computes, and which stage grew."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from scalebench.records import Staged
from scalebench.results import ReaderStage
from scalebench.store.reading import TrialData

COMPUTING = 0.7
"""A worker that uses this much of a core needs one of its own."""


def sampled(
    launches: Iterable[TrialData], rank: int | None = None, at_start: bool = False
) -> list[Staged]:
    """Of one rank, or of all."""
    ranks = (own for data in launches for n, own in enumerate(data.ranks) if rank in (None, n))
    return [record for own in ranks for record in own.all(Staged) if record.at_start == at_start]


def stages_of(records: Sequence[Staged], with_ranks_part: bool = True) -> tuple[ReaderStage, ...]:
    """Most costly first. Each rank weighs the same, as all read the same number in training."""
    seconds: Counter[str] = Counter()
    lines = {}
    each = [(s.seconds / r.samples / len(records), s) for r in records for s in r.stages]
    for share_s, stage in sorted(each, key=lambda pair: pair[0]):
        if with_ranks_part or not stage.in_rank:
            seconds[stage.name] += share_s  # type: ignore[assignment]
            lines[stage.name] = stage.where
    return tuple(
        ReaderStage(name=name, seconds_per_sample=each_s, where=lines[name])
        for name, each_s in seconds.most_common()
    )


def grown(before: Sequence[Staged], after: Sequence[Staged]) -> tuple[ReaderStage, float] | None:
    """The stage that has most of a clear rise, and its seconds per sample before."""
    was = {s.name: s.seconds_per_sample for s in stages_of(before, with_ranks_part=False)}
    now = stages_of(after, with_ranks_part=False)
    if not (was and now):
        return None
    stage = max(now, key=lambda each: each.seconds_per_sample - was.get(each.name, 0))
    rise_s = stage.seconds_per_sample - was.get(stage.name, 0)
    all_rise_s = sum(each.seconds_per_sample for each in now) - sum(was.values())
    is_clear = all_rise_s >= 0.15 * sum(was.values()) and rise_s >= 0.6 * all_rise_s
    return (stage, was.get(stage.name, 0)) if is_clear else None


def cores_per_worker(records: Sequence[Staged]) -> float | None:
    """What a worker that has work would use: 1 if it computes, and next to 0 if it waits."""
    unhindered_s = sum(record.unhindered_s for record in records)
    return sum(record.cpu_s for record in records) / unhindered_s if unhindered_s > 0 else None


def most_workers(cores: float, ranks: int, each: float) -> int:
    """Per rank, as many as a node's cores can run if a worker uses `each` of them."""
    each = 1 if each >= COMPUTING else max(each, 0.01)
    return max(1, math.floor(cores / ranks / each))
