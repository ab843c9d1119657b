"""Whether the ranks read different samples, in new orders, with different random draws."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, combinations, takewhile
from math import comb

from scalebench.records import Contents, Fetched, Pass, RanOut
from scalebench.results import Verified
from scalebench.store.reading import TrialData
from scalebench.text import humanize

_NO_LOADER = "No DataLoader was seen in training."
_SHARD = "Give the DataLoader a DistributedSampler, or shard a stream by rank and by worker."
_EVEN = "Give every rank as many batches, or train inside DDP's join()."
_RARE, _BY_CHANCE = 0.01, 0.001
Reader = tuple[int, int]


def _firsts(many: TrialData) -> list[Pass]:
    """Empty unless every rank has one."""
    passes = [seen for rank in many.ranks if (seen := rank.first(Pass))]
    return passes if len(passes) == len(many.ranks) else []


def _fetches(many: TrialData) -> dict[Reader, list[Fetched]]:
    by_reader = defaultdict(list)
    for number, rank in enumerate(many.ranks):
        training = {seen.dataset for seen in rank.all(Pass)}
        for fetched in rank.all(Fetched):
            if fetched.dataset in training:
                by_reader[number, fetched.worker].append(fetched)
    return by_reader


def _readers(first: Reader, second: Reader) -> str:
    if first[0] == second[0]:
        return f"Workers {first[1]} and {second[1]} of rank {first[0]}"
    return f"Ranks {first[0]} and {second[0]}"


def shared_samples(many: TrialData) -> Verified:
    name, firsts = "samples", _firsts(many)
    if not firsts:
        return Verified(name, "unchecked", _NO_LOADER)
    if any(seen.indices is None for seen in firsts):
        return _shared_in_streams(many, firsts[0].made_at)
    lists = [seen.indices or () for seen in firsts]
    contents = [rank.first(Contents) for rank in many.ranks]
    # Ranks that hold different datasets share no sample, whatever their indices.
    owners = Counter(
        key for held, own in zip(contents, lists, strict=True) for key in {(held, i) for i in own}
    )
    repeats, total = sum(owners.values()) - len(owners), sum(map(len, lists))
    if not repeats:
        return Verified(name, "pass", f"None of {total:,} samples went to two ranks.")
    batch = -(-len(lists[0]) // (firsts[0].batches or len(lists[0])))
    pads = repeats < len(lists) or (repeats < batch * len(lists) and 4 * repeats < total)
    if pads:
        message = f"The sampler repeats {humanize.count(repeats, 'sample')} to even out the ranks."
        return Verified(name, "note", message)
    replaces = all(len(set(own)) < 0.95 * len(own) for own in lists)
    if replaces and len(set(lists)) == len(lists):
        return Verified(name, "pass", "Ranks sample with replacement, each in its own way.")
    message = f"{repeats:,} of the {total:,} samples read in an epoch are another rank's as well."
    return Verified(name, "fail", message, "duplicate-samples", _SHARD, firsts[0].made_at)


def _shared_in_streams(many: TrialData, where: str | None) -> Verified:
    name = "samples"
    seen = {reader: fetches[0].samples for reader, fetches in _fetches(many).items()}
    distinct = {sample for samples in seen.values() for sample in samples}
    if len(distinct) == 1 and max(map(len, seen.values())) > 1:
        return Verified(name, "unchecked", "The stream's samples are all alike.")
    for first, second in combinations(sorted(seen), 2):
        if seen[first] == seen[second]:
            message = f"{_readers(first, second)} begin with the same batch of the stream."
            return Verified(name, "fail", message, "duplicate-samples", _SHARD, where)
    if shared := _shared_rows(_fetches(many)):
        action = "Shard the stream before you shuffle it, or shuffle it alike on every reader."
        return Verified(name, "fail", shared, "duplicate-samples", action, where)
    if len(seen) < 2 or any(fetches[0].draws for fetches in _fetches(many).values()):
        reason = "A stream has no indices, and its random draws would hide equal samples."
        return Verified(name, "unchecked", reason)
    total = sum(len(_first_pass(fetches)) for fetches in _fetches(many).values())
    return Verified(
        name, "pass", f"In the stream's first {total:,} samples, readers do not overlap."
    )


def _first_pass(fetches: list[Fetched]) -> list[str]:
    in_order = takewhile(lambda pair: pair[0] == pair[1].number, enumerate(fetches))
    return [sample for _, fetched in in_order for sample in fetched.samples]


def _shared_rows(by_reader: dict[Reader, list[Fetched]]) -> str | None:
    """Readers that split different orders of one stream share single samples, and no batch."""
    read = {reader: _first_pass(fetches) for reader, fetches in by_reader.items()}
    ranks = sorted({rank for rank, _ in read})
    # A stream that starts again within a pass hides the fault, so its beginning is tried too.
    for most in (None, 1024, 256, 64):
        workers = [[own[:most] for (r, _), own in read.items() if r == rank] for rank in ranks]
        groups = {"rank": [list(chain.from_iterable(own)) for own in workers], "worker": workers[0]}
        for name, parts in groups.items():
            if repeats := overlap(parts):
                return (
                    f"{repeats:,} of the stream's first {sum(map(len, parts)):,} samples went to "
                    f"more than one {name}, so others are never read."
                )
    return None


def overlap(parts: list[list[str]]) -> int:
    """The samples that parts share; 0 if equal samples are as common within a part as between."""
    from scipy.stats import binom

    def equal_pairs(samples: Iterable[str]) -> int:
        return sum(comb(count, 2) for count in Counter(samples).values())

    total, everything = sum(map(len, parts)), list(chain.from_iterable(parts))
    repeats = sum(len(set(own)) for own in parts) - len(set(everything))
    if repeats <= _RARE * total:
        return 0
    equal, within = equal_pairs(everything), sum(map(equal_pairs, parts))
    chance_within = sum(comb(len(own), 2) for own in parts) / comb(total, 2)
    is_lopsided = within < chance_within * equal / 2
    return repeats if is_lopsided and binom.cdf(within, equal, chance_within) < _BY_CHANCE else 0


def augmentation(many: TrialData) -> Verified:
    name, fetches = "augmentation", _fetches(many)
    if not fetches:
        return Verified(name, "unchecked", _NO_LOADER)
    users: dict[tuple[str, str], Reader] = {}
    for reader in sorted(fetches):
        for fetched in fetches[reader]:
            for draw in fetched.draws.items():
                if (other := users.setdefault(draw, reader)) != reader:
                    message = f"{_readers(other, reader)} draw the same numbers from {draw[0]}."
                    action = (
                        "Add the rank to the seed, the DataLoader's generator included; in a "
                        "worker, seed from torch.initial_seed(), which differs by worker."
                    )
                    where = fetched.seeded_at or next(iter(_firsts(many)), Pass(0)).made_at
                    return Verified(name, "fail", message, "duplicate-augmentation", action, where)
    if not users:
        return Verified(name, "pass", "The dataset draws nothing at random.")
    used = humanize.series(sorted({generator for generator, _ in users}))
    return Verified(name, "pass", f"{len(fetches)} readers draw differently from {used}.")


def order(many: TrialData) -> Verified:
    name, epochs = "order", [rank.all(Pass)[:2] for rank in many.ranks]
    if not _firsts(many):
        return Verified(name, "unchecked", _NO_LOADER)
    if any(seen.indices is None for own in epochs for seen in own):
        reason = "A stream has no indices, and need not be shuffled."
        return Verified(name, "unchecked", reason, applies=False)
    if any(len(own) < 2 for own in epochs):
        return Verified(name, "unchecked", "The script did not begin a second epoch.")
    # A handful of samples can fall in the same order by chance.
    if sum(len(own[0].indices or ()) for own in epochs) < 8:
        return Verified(name, "unchecked", "An epoch has too few samples to tell.")
    if any(first.indices != second.indices for first, second in epochs):
        return Verified(name, "pass", "The second epoch has an order of its own.")
    message = "Every rank reads the same samples in the same order in the first two epochs."
    action = "Shuffle, and call sampler.set_epoch(epoch) before each epoch."
    return Verified(name, "fail", message, "same-order-every-epoch", action, epochs[0][0].made_at)


def step_counts(many: TrialData) -> Verified:
    name, firsts = "step counts", _firsts(many)
    counts = [seen.batches for seen in firsts]
    if firsts and all(seen.is_endless for seen in firsts):
        return Verified(name, "unchecked", "The sampler never ends.", applies=False)
    ends = [seen for rank in many.ranks if (seen := rank.first(RanOut))]
    if None in counts and len(ends) == len(counts):
        if any(end.has_more for end in ends):
            rank, end = next(pair for pair in enumerate(ends) if not pair[1].has_more)
            message = (
                f"Rank {rank}'s stream ends after {end.batches:,} batches; the others would hang."
            )
            return Verified(name, "fail", message, "uneven-steps", _EVEN, firsts[0].made_at)
        counts = [end.batches for end in ends]
    if not counts or None in counts:
        reason = "The end of the stream was not reached." if counts else _NO_LOADER
        return Verified(name, "unchecked", reason)
    if len(set(counts)) == 1:
        return Verified(name, "pass", f"Every rank has {counts[0]:,} batches in an epoch.")
    message = (
        f"The ranks have {humanize.series(counts)} batches in an epoch; the longest would hang."
    )
    return Verified(name, "fail", message, "uneven-steps", _EVEN, firsts[0].made_at)
