"""Judges a measured link by what links of its kind give. The card's name tells the kind."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from scalebench.link_model import PRESETS, Link, Network, bus_factor
from scalebench.text import humanize

# The first that matches gives the preset, and the share of its NVLinks that this card has.
_KINDS = {
    r"V100-SXM": ("nvlink-v100", 1.0),
    r"A100-SXM": ("nvswitch-a100", 1.0),
    r"A800-SXM": ("nvswitch-a100", 8 / 12),
    r"\bH100 (80GB HBM3|SXM)|\bH100-SXM|\bH200$": ("nvswitch-h100", 1.0),
    r"\bH800$": ("nvswitch-h100", 8 / 18),
    r"\bG?B200\b": ("nvswitch-b200", 1.0),
    r"\b(T4|V100S?-PCIE|P100-PCIE|RTX 20\d0|GTX)\b": ("pcie3", 1.0),
    r"(?i)PCIe|NVL\b|RTX|\b(L4|L40S?|L20|A10G?|A30|A40)\b": ("pcie4", 1.0),
}
_TAKES_BRIDGE = re.compile(r"(?i)\b[AH][18]00\b.*PCIe|NVL\b|\bA[34]0\b|RTX (A[456]\d00|3090|2080)")
# A board of four has no switch, so two of its cards have only a third of their NVLinks.
_SLOW_SHARE, _SLOW_SHARE_OF_FEW = 1 / 2, 1 / 3
# Published curves lie this far below the slow end of their own fits.
_SOUND_SHARE = 0.9


class Usual(NamedTuple):
    """The bus bandwidth, in GB/s, of an all-reduce on such links."""

    kind: str
    low: float
    high: float
    slow_below: float

    def is_sound(self, busbw_gb_s: float) -> bool:
        return busbw_gb_s >= _SOUND_SHARE * self.low

    def __str__(self) -> str:
        low, high = humanize.number(self.low), humanize.number(self.high)
        return f"{self.kind} gives {low} to {high} GB/s at that size"


def one_name(names: Iterable[str | None]) -> str:
    """Empty unless all cards are alike."""
    distinct = set(names)
    return (distinct.pop() or "") if len(distinct) == 1 else ""


def _busbw_gb_s(link: Link, size_bytes: int, devices: int, outlook: int) -> float:
    time_s = Network(link, per_node=devices).seconds("all_reduce", size_bytes, devices, outlook)
    return size_bytes * bus_factor("all_reduce", devices) / time_s / 1e9


def usual_for(card: str, size_bytes: int, devices: int) -> Usual | None:
    """Within one node. None for a card whose link is not known."""
    found = next((kind for pattern, kind in _KINDS.items() if re.search(pattern, card)), None)
    if found is None:
        return None
    link, share = PRESETS[found[0]], found[1]
    low, high = (share * _busbw_gb_s(link, size_bytes, devices, end) for end in (-1, 1))
    slow_below = low * (_SLOW_SHARE if devices >= 4 else _SLOW_SHARE_OF_FEW)
    return Usual("NVLink" if link.kind == "nvlink" else "PCIe", low, high, slow_below)


def is_beyond_bridge(card: str, size_bytes: int, gb_s: float) -> bool:
    """Whether a pair's speed is that of PCIe, between cards that may have bridges to others."""
    usual = usual_for(card, size_bytes, 2)
    return bool(usual and _TAKES_BRIDGE.search(card) and gb_s >= usual.low * _SLOW_SHARE)
