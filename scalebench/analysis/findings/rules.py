"""What a rule is, what it may look at, and the tests of whether a cost is worth a finding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from scalebench.analysis.advice import Advice
from scalebench.analysis.attribution import WindowCosts
from scalebench.analysis.other_load import SATURATED
from scalebench.analysis.timing import Timing
from scalebench.records import Built, Machine
from scalebench.results import Finding, Point
from scalebench.settings.plan import Plan
from scalebench.settings.request import Request
from scalebench.store.reading import RunData, TrialData
from scalebench.text import humanize

NOTABLE = 0.05
NOTABLE_UNCONFIRMED = 0.10
LIVE = ("slowdown", "straggler", "memory-growth", "throttling")
"""`watch` raises these while its job runs. They need no count of the samples."""
HEADROOM = 1.25
"""How much faster than the model a reader should be."""


@dataclass(frozen=True)
class Evidence:
    """One measured size of a run."""

    run: RunData
    plan: Plan
    point: Point
    points: Sequence[Point]
    timings: Sequence[Timing]
    windows: WindowCosts
    baseline_timings: Sequence[Timing] = ()

    @property
    def launches(self) -> list[TrialData]:
        return [timing.data for timing in self.timings]

    @property
    def request(self) -> Request:
        return self.run.request

    @property
    def is_watched(self) -> bool:
        return self.run.header.command == "watch"

    @property
    def baseline(self) -> Point:
        return self.points[0]

    @property
    def cores(self) -> float:
        """Of the smallest node."""
        return min(machine.cores for machine in self.machines)

    @property
    def machines(self) -> list[Machine]:
        nodes = self.run.setup.nodes if self.run.setup else ()
        return [node.machine for node in nodes] or list(filter(None, [self.run.header.machine]))

    @property
    def ranks_on_node(self) -> int:
        return self.plan.on_first_node(self.point.devices)

    def node_apart(self, excess: np.ndarray) -> int | None:
        """The node whose ranks all have much of this excess, if no other rank has."""
        high = {rank.rank for rank in self.point.ranks if excess[rank.rank] >= excess.max() / 2}
        node = self.point.ranks[int(excess.argmax())].node
        is_whole = high == set(self.plan.ranks_on(node, self.point.devices))
        return node if is_whole and (self.point.nodes or 1) > 1 else None

    def node_name(self, node: int) -> str:
        return f"node {node} ({self.machines[node].host})"

    @property
    def own_cores(self) -> float | None:
        """The cores that the job itself kept busy. Others' load has a finding of its own."""
        host = self.point.host
        busy = host.cpu_busy_cores
        return None if busy is None else busy - (host.other_load_cores or 0)

    @property
    def cores_saturated(self) -> bool:
        return (self.own_cores or 0) >= SATURATED * self.cores

    @cached_property
    def built(self) -> Built:
        return self.launches[0].ranks[0].all(Built)[0]

    @property
    def advice(self) -> Advice:
        return Advice(self.request, None if self.request.job.is_logged else self.built)

    @property
    def may_have_cards(self) -> bool:
        """An imported log does not say what it ran on."""
        return self.plan.device != "cpu" or self.request.job.kind == "logs"

    @property
    def reals(self) -> list[np.ndarray]:
        return [timing.by_rank for timing in self.timings]

    def share_of_step(self, seconds: Sequence[np.ndarray]) -> np.ndarray:
        """Per launch, from an array of seconds per step for each."""
        pairs = zip(seconds, self.timings, strict=True)
        return np.array([np.mean(part @ timing.steps) / timing.total_s for part, timing in pairs])

    def cost_by_experiment(self, cause: str) -> "Cost | None":
        """None unless the controlled windows show that this cause is notable."""
        share = self.point.resolved.get(cause, 0.0)
        if share < NOTABLE:
            return None
        spread = ""
        if bounds := (self.point.lost_intervals or {}).get(cause):
            spread = f" ({humanize.points(bounds[0])} to {humanize.points(bounds[1])})"
            if bounds[1] > 1:
                spread = f" (at least {humanize.points(bounds[0])})"
        return Cost(share, f"costs {humanize.points(share)} points{spread} of linearity")

    def cost_by_timers(self, seconds: Sequence[np.ndarray]) -> "Cost | None":
        """With no controlled windows, the ranks' timers are weaker evidence, but worth having."""
        shares = self.share_of_step(seconds)
        is_split = self.point.lost and self.point is not self.baseline
        if is_split or self.point.devices == 1 or shares.min() < NOTABLE_UNCONFIRMED:
            return None
        if shares.min() - self.windows.disturbance < NOTABLE:
            return None
        share = float(shares.mean())
        return Cost(share, f"takes {humanize.percent(share)} of the step, by the timers")


class Cost(NamedTuple):
    share: float
    phrase: str
    """Such as "costs 12 points of linearity"."""


class Seen(NamedTuple):
    """What a rule yields: the fields of a `Finding` that only the rule knows."""

    message: str
    action: str
    cost: float | None = None
    phase: str | None = None
    rank: int | None = None
    node: int | None = None
    where: str | None = None


Check = Callable[[Evidence], Iterator[Seen]]
Reads = Literal["ranks", "logs", "both"]


@dataclass(frozen=True)
class Rule:
    id: str
    check: Check
    reads: Reads
    certain: bool

    def findings(self, size: Evidence) -> Iterator[Finding]:
        if self.reads not in ("both", "logs" if size.request.job.is_logged else "ranks"):
            return
        is_live = size.is_watched and self.id in LIVE
        if not (size.point.fps or size.point.log or self.certain or is_live):
            # Costs are per sample, and the samples are not known.
            return
        # A watched run is the job itself, and no sample of it.
        confirmed = self.certain or size.is_watched or len(size.timings) > 1
        devices = size.point.devices
        for seen in self.check(size):
            found = Finding(id=self.id, devices=devices, confirmed=confirmed, **seen._asdict())
            # No rank of an emulated size differs from the others.
            yield replace(found, emulated=True, rank=None) if size.point.emulated else found


RULES: list[Rule] = []


def rule(id: str, reads: Reads = "ranks", certain: bool = False) -> Callable[[Check], Check]:
    """Registers a finding. `certain` means that one launch is enough to confirm it."""

    def register(check: Check) -> Check:
        RULES.append(Rule(id, check, reads, certain))
        return check

    return register
