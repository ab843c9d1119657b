"""What a visibility variable leaves of a machine's cards, by the rules of CUDA and HIP."""

import itertools
import re
from collections.abc import Sequence

from scalebench.records import Card


def entries(value: str) -> list[str]:
    """A list ends at its first empty or negative entry."""
    parts = (part.strip() for part in value.split(","))
    return list(itertools.takewhile(lambda part: part and not part.startswith("-"), parts))


def by_uuid(value: str | None) -> bool:
    return (value or "").strip().startswith(("GPU-", "MIG-"))


def positions(uuids: Sequence[str | None], value: str | None) -> list[int]:
    """Which of the cards, given in the runtime's order, the value leaves.

    An entry is an index or the start of one UUID, and all are of the first one's kind. A wrong
    entry ends the list, and a repeated one empties it.
    """
    if value is None:
        return list(range(len(uuids)))
    left: list[int] = []
    for entry in entries(value):
        if by_uuid(value):
            found = [at for at, uuid in enumerate(uuids) if uuid and uuid.startswith(entry)]
        else:
            number = re.match(r"\+?[0-9]+", entry)
            found = [int(number.group())] if number else []
        if len(found) != 1 or found[0] >= len(uuids):
            break
        if found[0] in left:
            return []
        left += found
    return left


def unnamed(count: int) -> list[Card]:
    """Cards that can be counted but not told apart. A guess would give another card's readings."""
    return [Card(index) for index in range(count)]
