"""What a rule may look at, and the one test of whether a cost is worth a finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scalebench.records import Built, Machine
from scalebench.results import Finding, Interval, Point
from scalebench.settings.plan import Plan
from scalebench.settings.request import Request
from scalebench.store.reading import RunData, TrialData

NOTABLE = 0.05
NOTABLE_UNCONFIRMED = 0.10
SATURATED = 0.8
HEADROOM = 1.25
"""How much faster than the model a reader should be."""


def notable(share: float, interval: Interval | None) -> bool:
    """A cause inside its own noise is not blamed; one launch must clear a higher bar."""
    if interval is None:
        return share >= NOTABLE_UNCONFIRMED
    return share >= NOTABLE and interval[0] > 0


@dataclass(frozen=True)
class Evidence:
    run: RunData
    plan: Plan
    point: Point
    points: Sequence[Point]
    launches: Sequence[TrialData]

    @property
    def request(self) -> Request:
        return self.run.request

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

    @cached_property
    def reals(self) -> list[np.ndarray]:
        return [launch.window("real") for launch in self.launches]

    def share_of_step(self, seconds: Sequence[np.ndarray]) -> np.ndarray:
        """Per launch, from an array of seconds for each."""
        pairs = zip(seconds, self.reals, strict=True)
        return np.array([part.mean() / real["wall_s"].mean() for part, real in pairs])

    def finding(self, id: str, message: str, action: str, **details: Any) -> Finding:
        details.setdefault("confirmed", len(self.launches) > 1)
        return Finding(id=id, devices=self.point.devices, message=message, action=action, **details)
