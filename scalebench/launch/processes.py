"""What the supervisor needs from one node's share of a launch, whatever kind of process it is."""

from abc import ABC, abstractmethod
from typing import Literal

from scalebench.launch.agent import AgentDied
from scalebench.launch.pauses import PauseWatch
from scalebench.probes import host
from scalebench.records import LostNode, RankExit

POLL_S = 0.1
REAP_S = 30.0
State = Literal["running", "exited", "failed"]


def unkillable(who: str) -> AgentDied:
    return AgentDied(
        f"{who} is still there {REAP_S:.0f} s after it was killed.",
        "It is probably stuck in a driver or a file system; see the kernel's log.",
    )


class Processes(ABC):
    def __init__(self, ranks: range) -> None:
        self.ranks = ranks
        self.codes: dict[int, int] = {}
        """The exit codes of the ranks that have ended."""
        self.pauses = PauseWatch()
        self._oom_kills_before = host.oom_kills()

    @abstractmethod
    def listen(self, timeout_s: float) -> None:
        """Takes in what has happened since the last call."""

    @abstractmethod
    def kill(self) -> None:
        """Ends every process. It may be called again."""

    def reap(self) -> None:  # noqa: B027
        """Waits until the processes are gone, unless `kill` has: the next launch needs devices."""

    @property
    def alive(self) -> set[int]:
        return set(self.ranks) - self.codes.keys()

    def state(self, finished: set[int]) -> State:
        """`finished` holds the ranks that have written their last record."""
        if any(code or rank not in finished for rank, code in self.codes.items()):
            return "failed"
        if not self.alive:
            return "exited"
        return "failed" if self.lost() else "running"

    def stacks(self) -> dict[int, RankExit]:
        """Before a stalled launch is killed, has each rank say where it is."""
        return {}

    def oom_kills(self) -> int | None:
        return host.oom_kills_since(self._oom_kills_before)

    def lost(self) -> LostNode | None:
        return None

    def last_words(self) -> str | None:
        """The printed line that best explains a failure, where there are no ranks' records."""
        return None
