"""Which rank a stalled launch was waiting for.

Under gloo a healthy rank blocks inside the collective, so its stack shows that it waits. Under NCCL
its host runs ahead and blocks later, in any line that needs a value from the device. So the
collectives' sequence numbers count for more than the stacks.
"""

import re
from collections.abc import Callable

from scalebench.analysis.advice import Advice
from scalebench.records import Asked, Ending, RankExit
from scalebench.results import Failure
from scalebench.store.reading import TrialData
from scalebench.text import humanize
from scalebench.text.stack_frames import is_users

_IN_COLLECTIVE = re.compile(r"torch/distributed|/rank/group")
# A rank in backward or in a wait for its device may be waiting for another, or be stuck itself.
_MAY_WAIT = re.compile(r"torch/(autograd|nn/parallel|_tensor|cuda)|/rank/(clock|patching|script)")


def _is_at(place: re.Pattern[str], exit_: RankExit) -> bool:
    return bool(exit_.stack and place.search(exit_.stack[0]))


def _may_wait(exit_: RankExit) -> bool:
    return _is_at(_IN_COLLECTIVE, exit_) or _is_at(_MAY_WAIT, exit_)


def _behind(answers: dict[int, Asked]) -> set[int]:
    """The ranks that have issued fewer collectives than a peer in some group, and more in none."""
    issued = {rank: each.by_group or {"": each.collectives or 0} for rank, each in answers.items()}
    behind, ahead = set(), set()
    for group in {group for counts in issued.values() for group in counts}:
        members = {rank: counts[group] for rank, counts in issued.items() if group in counts}
        fewest, most = min(members.values()), max(members.values())
        behind |= {rank for rank, count in members.items() if count < most}
        ahead |= {rank for rank, count in members.items() if count > fewest}
    return behind - ahead


def _suspects(data: TrialData, ending: Ending) -> tuple[list[int], bool]:
    """Narrows the living ranks by each sign in turn, the surest first; and do they all wait?"""
    exits = ending.ranks
    answers = {rank: answer for rank, own in enumerate(data.ranks) if (answer := own.first(Asked))}
    suspects = [rank for rank, exit_ in enumerate(exits) if exit_.code is None]
    waiting = {rank for rank, answer in answers.items() if answer.is_waiting}
    if len(suspects) > 1 and waiting.issuperset(suspects):
        # Every host has issued the collective, so the fault is in a device or a link.
        return suspects, True
    behind = _behind(answers)
    signs: list[Callable[[int], bool]] = [
        lambda rank: exits[rank].stopped,
        lambda rank: rank not in waiting,
        lambda rank: rank not in answers and not _may_wait(exits[rank]),
        lambda rank: rank in behind and not _is_at(_IN_COLLECTIVE, exits[rank]),
        lambda rank: exits[rank].idle_s > (ending.limit_s or 0) / 2,
        lambda rank: rank not in answers,
        lambda rank: bool(exits[rank].stack) and not _may_wait(exits[rank]),
        lambda rank: rank in behind,
    ]
    for sign in signs:
        suspects = list(filter(sign, suspects)) or suspects
    return suspects or [0], len(suspects) > 1 and _may_wait(exits[suspects[0]])


def hang(data: TrialData, ending: Ending, advice: Advice) -> Failure:
    suspects, all_wait = _suspects(data, ending)
    exit_ = ending.ranks[suspects[0]]
    limit = humanize.duration(ending.limit_s)
    started = ending.reason == "stalled"
    message = f"No step finished for {limit}." if started else f"No first step after {limit}."
    longer = f"If it is only slow, raise --{'stall' if started else 'start'}-timeout."
    action = f"See the stack for where it is stuck. {longer}"
    rank: int | None = suspects[0]
    if exit_.stopped:
        message += " The process was stopped (SIGSTOP, or a debugger)."
        action = "Find what stopped it, then run again."
    elif all_wait:
        rank = None
        message += f" Ranks {humanize.series(suspects)} all wait in a collective."
        action = f"Check the links with `scalebench doctor`. {longer}"
    elif any("/utils/data/dataloader.py" in frame for frame in exit_.stack):
        message += " It waits for its data loader."
        # With no workers the rank fetches, and its stack has the dataset's line already.
        if not any("/utils/data/_utils/fetch.py" in frame for frame in exit_.stack):
            in_rank = advice.change("workers", 0)
            action = f"To see the dataset's line in the stack, {in_rank}. {longer}"
        action = f"Check the storage. {action}"
    own = (f for f in exit_.stack if is_users(f.removeprefix('File "')))
    return Failure(
        rank=rank,
        kind="hang",
        message=message,
        action=action,
        where=next(own, None),
        stack=exit_.stack,
    )
