"""Links by name. Each is a least-squares fit, on relative error, to a published all-reduce curve.

docs/links.md has the sources and the errors of the fits.
"""

import math

from scalebench.link_model.links import Curve, Link, LinkKind

# How far other machines with the same link may lie from the one that was published.
_RANGES = {"nvlink": (0.8, 1.15), "bridged": (0.8, 1.15), "network": (0.6, 1.15)}
# Among PCIe hosts the bus bandwidth is anywhere from this slow host's, in GB/s, up to the slot's.
_SLOW_HOST = {2: 20.2, 4: 5.6, 8: 1.5}
_PCIE_4_SLOT = 24.7


def _fitted(
    name: str, kind: LinkKind, latency_us: float, ramp_mb: float, gb_s: dict[int, float]
) -> Link:
    """The latency is that of the fewest devices, and grows as the root of their neighbours."""
    fewest, curves = min(gb_s), []
    for devices, bandwidth in gb_s.items():
        latency_s = 1e-6 * latency_us * math.sqrt((devices - 1) / (fewest - 1))
        slowest, fastest = _RANGES[kind]
        if kind == "bridged" and devices > 2:
            slowest = _SLOW_HOST[devices] / bandwidth
        curves.append(Curve(devices, latency_s, 1e9 * bandwidth, 1e6 * ramp_mb, slowest, fastest))
    if kind == "bridged":
        # Nothing is published on eight such cards, which may meet the slow host's limit.
        four = curves[-1]
        slowest = 1e9 * _SLOW_HOST[8] / four.bandwidth
        curves.append(Curve(8, 1.5 * four.latency_s, four.bandwidth, 0.0, slowest, four.fastest))
    return Link(name, kind, tuple(curves))


def _pcie(generation: int, gb_s: dict[int, float] | None = None) -> Link:
    """Each generation doubles the slot's speed, but does not mend a slow host."""
    slot = _PCIE_4_SLOT * 2 ** (generation - 4)
    curves = []
    for devices, slow in _SLOW_HOST.items():
        slow *= min(1.0, slot / _PCIE_4_SLOT)
        middle = gb_s[devices] if gb_s else math.sqrt(slow * slot)
        latency_s = 6.6e-6 * math.sqrt(devices - 1)
        curves.append(Curve(devices, latency_s, 1e9 * middle, 5e4, slow / middle, slot / middle))
    return Link(f"pcie{generation}", "pcie", tuple(curves))


PRESETS = {
    link.name: link
    for link in (
        _fitted("nvlink-v100", "nvlink", 28.5, 0.0, {2: 22.8, 4: 85.9, 8: 138}),
        _fitted("nvswitch-a100", "nvlink", 8.4, 9.7, {2: 220, 4: 255, 8: 255}),
        _fitted("nvswitch-h100", "nvlink", 5.6, 5.7, {2: 348, 4: 399, 8: 443}),
        _fitted("nvswitch-h200", "nvlink", 6.1, 4.1, {2: 345, 4: 394, 8: 442}),
        _fitted("nvswitch-b200", "nvlink", 9.0, 17.7, {2: 687, 4: 762, 8: 723}),
        _fitted("pcie-bridged-a100", "bridged", 47.5, 0.0, {2: 202, 4: 24.7}),
        _fitted("pcie-bridged-h100", "bridged", 21.7, 0.0, {2: 212, 4: 47.7}),
        _pcie(3),
        _pcie(4),
        _pcie(5, {2: 38.4, 4: 26.8, 8: 23.2}),
        _fitted("ib-h100", "network", 31.8, 240, {16: 651}),
        _fitted("efa-p5", "network", 86.6, 352, {16: 645}),
        _fitted("efa-p4de", "network", 169, 106, {16: 98.8}),
        _fitted("efa-p4d-1nic", "network", 148, 83, {16: 27.7}),
        _fitted("tcp-p4d-vm", "network", 317, 11.6, {16: 9.43}),
        _fitted("tcp-p4d-k8s", "network", 397, 1.4, {16: 4.18}),
    )
}
