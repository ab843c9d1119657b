"""What `doctor` learns of cards and their links, whoever made them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Slot:
    index: int
    """As the vendor's own tool numbers it."""
    name: str | None
    processes: int | None
    link_width: int | None
    max_link_width: int | None
    nvlinks: int | None = None


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    path: str | None
    peer_access: bool | None
