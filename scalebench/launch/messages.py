"""What scalebench and its agent say to each other, one JSON line at a time."""

from msgspec import Struct

from scalebench.protection.inside import Entrance
from scalebench.records import Record
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request


class AgentSettings(Struct, frozen=True):
    scratch: str
    preload: tuple[str, ...]
    start_method: str | None


class Launch(Struct, frozen=True, kw_only=True):
    """All that the processes of one launch are told."""

    trial: Trial
    request: Request
    plan: Plan
    """Both with the trial's variant applied."""
    folder: str
    allowance_s: float
    """The share of the time budget that default step counts shrink to fit."""
    words: tuple[str, ...] = ()
    """The command line of a script or a command, filled in and without leading variables."""
    cwd: str
    environ: dict[str, str | None]
    """Variables to set, or to remove."""
    scratch: str
    """A private folder for the rendezvous file and the FIFOs."""
    node: int = 0
    store: tuple[str, int] | None = None
    """Where rank 0 listens for the others, if they are on several nodes."""
    protection: Entrance | None = None
    notes: tuple[str, ...] = ()
    """What the report is to say of how the ranks were started."""

    @property
    def ranks(self) -> range:
        """Those on this node."""
        return self.plan.ranks_on(self.node, self.trial.devices)

    @property
    def is_emulated(self) -> bool:
        return self.plan.emulates(self.trial.devices)

    @property
    def local_world_size(self) -> int:
        """With the ranks that are only emulated."""
        return self.plan.on_first_node(self.trial.devices) if self.is_emulated else len(self.ranks)

    @property
    def batch_size(self) -> int:
        return self.plan.batch_size(self.trial)

    def local(self, rank: int) -> int:
        return rank - self.ranks.start


class Spawned(Record, tag="spawned", frozen=True):
    rank: int
    pid: int


class Exited(Record, tag="exited", frozen=True):
    rank: int
    code: int


Event = Spawned | Exited

# In the agent's scratch folder: what one launch leaves for the next.
HANDOVER = "handover"

# In a launch's scratch folder.
RENDEZVOUS = "rendezvous"
QUESTION = "question"
LAUNCH = "launch.json"
EVENTS = "events.jsonl"


def printed_file(rank: int) -> str:
    """What a rank prints, before its secrets are masked."""
    return f"printed-{rank}"


def stack_file(rank: int) -> str:
    return f"stack-{rank}"
