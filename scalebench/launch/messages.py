"""What scalebench and its agent say to each other, one JSON line at a time."""

from msgspec import Struct


class AgentSettings(Struct, frozen=True):
    scratch: str
    preload: tuple[str, ...]
    start_method: str | None


class Pids(Struct, frozen=True, tag=True):
    pids: tuple[int, ...]


class Exited(Struct, frozen=True, tag=True):
    rank: int
    code: int


Event = Pids | Exited

# In the agent's scratch folder: what one launch leaves for the next.
HANDOVER = "handover"

# In a launch's scratch folder.
RENDEZVOUS = "rendezvous"
QUESTION = "question"


def stack_file(rank: int) -> str:
    return f"stack-{rank}"
