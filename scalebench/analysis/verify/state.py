"""Whether the ranks agree in the buffers and frozen parameters that their loss rests on."""

from collections import defaultdict

from scalebench.records import Held, State
from scalebench.results import Verified
from scalebench.store.reading import TrialData
from scalebench.text import humanize

# Ranks that each compute the same thing may round it differently.
_ROUNDING = 1e-6


def _by_name(state: State) -> dict[tuple[str, int], list[Held]]:
    """Two models of one class have the same names, in no order that ranks share."""
    named = defaultdict(list)
    for held in sorted(state.held, key=lambda each: each.sums):
        named[held.name, held.size].append(held)
    return named


def _differ(a: Held, b: Held) -> bool:
    return any(abs(x - y) > _ROUNDING * a.sums[1] for x, y in zip(a.sums, b.sums, strict=True))


def shared_state(many: TrialData) -> list[Verified]:
    """Nothing to say where the loss was seen to rest on none."""
    first, *others = (_by_name(own.first(State) or State(())) for own in many.ranks)
    for rank, other in enumerate(others, 1):
        pairs = (
            pair for key in first for pair in zip(first[key], other.get(key, ()), strict=False)
        )
        if apart := [(a, b) for a, b in pairs if _differ(a, b)]:
            return [_apart(*apart[0], rank, len(apart) - 1)]
    if not (first and others):
        return []
    message = "The buffers and frozen parameters that the loss rests on are the same on every rank."
    return [Verified("state", "pass", message)]


def _apart(ours: Held, theirs: Held, rank: int, more: int) -> Verified:
    message = f"The loss rests on {ours.name}, which differs between ranks 0 and {rank}"
    message += f", like {humanize.count(more, 'other tensor')}." if more else "."
    if ours.changes or theirs.changes:
        message += " Each rank updates it from its own batch."
        action = (
            "All-reduce the statistics that update it. DDP's broadcast of buffers only replaces "
            "the other ranks' updates with rank 0's."
        )
    else:
        message += " It is not trained, so each rank keeps the values that it began with."
        action = (
            "Broadcast it from rank 0 once, or build it under a seed that all ranks share. DDP "
            "does that only for the module that it wraps."
        )
    return Verified("state", "fail", message, "replicas-diverge", action, ours.where)
