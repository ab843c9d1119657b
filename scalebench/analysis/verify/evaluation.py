"""Whether a script's validation scores each sample once, whatever the number of ranks."""

from scalebench.records import Evaluated
from scalebench.results import Verified
from scalebench.store.reading import TrialData
from scalebench.text import humanize

_NAME, _ID = "evaluation", "padded-evaluation"
_ACTION = (
    "Shard validation without padding, as with Subset(data, range(rank, len(data), world_size)), "
    "or gather the results and drop the repeats before you score them."
)


def padding(many: TrialData) -> list[Verified]:
    """The worst of its validation sets; nothing if none was read to its end."""
    by_rank = [rank.all(Evaluated) for rank in many.ranks]
    sets = zip(*filter(None, by_rank), strict=False)
    order = ("fail", "unchecked", "pass")
    return sorted(map(_judged, sets), key=lambda check: order.index(check.outcome))[:1]


def _judged(parts: tuple[Evaluated, ...]) -> Verified:
    length, where = parts[0].length, parts[0].made_at
    read = sum(len(part.indices) for part in parts)
    distinct = len({index for part in parts for index in part.indices})
    is_shared_out = all(part.length == length > len(part.indices) for part in parts)
    if is_shared_out and 0 < length - read < len(parts) and read == distinct:
        message = (
            f"The sampler leaves out {length - read} of the {length:,} validation samples to even "
            "out the ranks, so the score depends on the number of devices."
        )
        return Verified(_NAME, "fail", message, _ID, _ACTION, where)
    if not is_shared_out or read == distinct:
        return Verified(_NAME, "pass", f"On {len(parts)} devices no validation sample pads a rank.")
    repeats = humanize.count(read - distinct, "validation sample")
    are_counted = _are_counted(parts, read, distinct)
    if are_counted is None:
        message = (
            f"The sampler repeats {repeats}, and it cannot be seen whether the script drops that."
        )
        action = f"Check that the score is over {distinct:,} samples, and not {read:,}."
        return Verified(_NAME, "unchecked", message, action=action, where=where)
    if not are_counted:
        return Verified(_NAME, "pass", f"The sampler repeats {repeats}, which the script drops.")
    message = (
        f"The sampler repeats {repeats} to even out the ranks, so {distinct:,} are scored as "
        f"{read:,}, and the score depends on the number of devices."
    )
    return Verified(_NAME, "fail", message, _ID, _ACTION, where)


def _are_counted(parts: tuple[Evaluated, ...], read: int, distinct: int) -> bool | None:
    """Whether the repeats enter the score, by the strongest evidence that there is."""
    totals = {sum(numbers) for numbers in zip(*(part.sent for part in parts), strict=False)}
    if read in totals and not parts[0].gathers_samples:
        return True
    removed = [{before - after for before, after in part.cuts} for part in parts]
    repeats = read - distinct
    # A rank cuts all the repeats from what it gathered, or each cuts its own.
    own = sum(max((count for count in cut if count <= repeats), default=0) for cut in removed)
    is_cut = any(repeats in cut for cut in removed) or own == repeats
    if is_cut or distinct in totals or any(part.holds_exactly for part in parts):
        return False
    return None if any(part.gathers_samples and part.is_hidden for part in parts) else True
