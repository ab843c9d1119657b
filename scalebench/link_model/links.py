"""A link as a latency and a bandwidth at each device count, and a network as two links.

An `outlook` of -1 asks for the slow end of what such a link gives, and 1 for the fast end.
"""

import math
from typing import Literal

from msgspec import Struct

LinkKind = Literal["nvlink", "bridged", "pcie", "network", "measured"]
"""A `bridged` link is PCIe with NVLink between pairs. A `measured` one is inside a node."""

# Frames' headers take the rest of a link's rated speed.
_PAYLOAD = 0.95
_LATENCY_S = 30e-6


def bus_factor(collective: str, devices: int) -> float:
    """How many times the array crosses the slowest link, so that busbw is that link's speed."""
    share = (devices - 1) / devices
    if collective in ("broadcast", "reduce", "sendrecv"):
        return 1.0
    return 2 * share if collective == "all_reduce" else share


class Curve(Struct, frozen=True, omit_defaults=True):
    """The all-reduce among one number of devices."""

    devices: int
    latency_s: float
    bandwidth: float
    """The bus bandwidth that the largest messages approach, in bytes a second."""
    ramp_bytes: float = 0.0
    """Latency apart, sending this much reaches half of the bandwidth."""
    slowest: float = 1.0
    fastest: float = 1.0
    """The bandwidths of other machines with such a link, as multiples of this one."""

    def transfer_s(self, sent_bytes: float, outlook: int = 0) -> float:
        speed = self.bandwidth * (self.slowest, 1.0, self.fastest)[outlook + 1]
        return (sent_bytes + math.sqrt(sent_bytes * self.ramp_bytes)) / speed


class Link(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: LinkKind
    curves: tuple[Curve, ...]
    """By ascending device count."""
    sharing: float = 0.0
    """Beyond the last curve: 1 if each further device divides the bandwidth, 0 if none does."""
    is_ring: bool = False
    """gloo always sends around a ring. Other backends change to a tree where latency counts."""

    def latency_s(self, devices: int) -> float:
        power = 1.0 if self.is_ring else 0.5
        return sum(
            weight * curve.latency_s * ((devices - 1) / (curve.devices - 1)) ** power
            for weight, curve in self._around(devices)
        )

    def transfer_s(self, sent_bytes: float, devices: int, outlook: int = 0) -> float:
        """`sent_bytes` cross the link, which so many devices use at once."""
        around = self._around(devices)
        time_s = sum(weight * curve.transfer_s(sent_bytes, outlook) for weight, curve in around)
        beyond = max(1.0, devices / self.curves[-1].devices)
        # Only a measured link's sharing is in doubt; the others have theirs in their ranges.
        doubt = 0.25 * outlook if self.kind == "measured" else 0.0
        return time_s * beyond ** min(1.0, max(0.0, self.sharing - doubt))

    def _around(self, devices: int) -> list[tuple[float, Curve]]:
        """The curves on either side of this count with their weights, or the nearest alone."""
        below = [curve for curve in self.curves if curve.devices <= devices]
        if len(below) in (0, len(self.curves)):
            return [(1.0, self.curves[max(0, len(below) - 1)])]
        low, high = below[-1], self.curves[len(below)]
        if self.kind == "bridged" and devices > low.devices:
            # A third card is already beyond the bridge.
            return [(1.0, high)]
        weight = math.log(devices / low.devices, high.devices / low.devices)
        return [(1 - weight, low), (weight, high)]


def at_speed(name: str, bytes_per_s: float) -> Link:
    """A duplex link of which only the rated speed is known."""
    curve = Curve(2, _LATENCY_S, _PAYLOAD * bytes_per_s, 0.0, 0.8 / _PAYLOAD, 1 / _PAYLOAD)
    return Link(name, "network", (curve,))


GUESSED_NETWORK = Link(
    "100 Gbit/s, with 10 and 400 for the range",
    "network",
    (Curve(2, _LATENCY_S, _PAYLOAD * 12.5e9, slowest=0.1, fastest=4.0),),
)
GUESSED_BUS = Link(
    "12 GB/s, with 1.5 and 400 for the range",
    "pcie",
    (Curve(2, _LATENCY_S, 12e9, slowest=1.5 / 12, fastest=400 / 12),),
)


class Network(Struct, frozen=True, omit_defaults=True):
    """Ranks fill nodes in order, `per_node` to each."""

    inside: Link
    between: Link | None = None
    per_node: int = 8

    @property
    def across(self) -> Link:
        """The link between nodes: the one given, the only one if it is a network, or a guess."""
        return self.between or (self.inside if self.inside.kind == "network" else GUESSED_NETWORK)

    def is_guess(self, devices: int) -> bool:
        return devices > self.per_node and self.across is GUESSED_NETWORK

    def seconds(self, collective: str, size_bytes: float, devices: int, outlook: int = 0) -> float:
        """`size_bytes` is the whole buffer, as in nccl-tests: 0 for a barrier."""
        if devices == 1:
            return 0.0
        sent_bytes, on_node = size_bytes * bus_factor(collective, devices), self.per_node
        # An all-reduce goes around twice, to reduce and to gather; the others go around once.
        rounds = 1.0 if collective in ("all_reduce", "barrier") or devices == 2 else 0.5
        if devices <= on_node:
            latency_s = self.inside.latency_s(devices)
            return rounds * latency_s + self.inside.transfer_s(sent_bytes, devices, outlook)
        across_bytes = sent_bytes
        if collective == "all_to_all":
            # Every device's share for the other nodes leaves through the node's one link.
            across_bytes = size_bytes * on_node * (1 - on_node / devices)
        latency_s = self.across.latency_s(devices)
        transfer_s = self.across.transfer_s(across_bytes, devices, outlook)
        if on_node > 1:
            # Data streams through both links at once, at the slower one's speed.
            latency_s = max(latency_s, self.inside.latency_s(on_node))
            transfer_s = max(transfer_s, self.inside.transfer_s(sent_bytes, on_node, outlook))
        return rounds * latency_s + transfer_s
