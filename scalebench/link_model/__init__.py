"""How long a collective takes on a link, for `--emulate`, `predict` and the verdict on a link."""

from scalebench.link_model.allowance import Allowance, allowance
from scalebench.link_model.links import GUESSED_BUS, Curve, Link, Network, at_speed, bus_factor
from scalebench.link_model.presets import PRESETS

__all__ = [
    "GUESSED_BUS", "PRESETS", "Allowance", "Curve", "Link", "Network",
    "allowance", "at_speed", "bus_factor",
]  # fmt: skip
