"""What a request became on this machine: a plan, and the trials that carry it out."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from scalebench.link_model import Network
from scalebench.settings import masking
from scalebench.settings.declarations import Precision
from scalebench.settings.request import Request

Task = Literal[
    "probe", "describe", "fit", "smoke", "models",
    "train", "reference", "logged", "reader", "verify", "alone", "comm", "check",
]  # fmt: skip
Value = bool | int | float | str | None
Variant = tuple[tuple[str, Value], ...]
"""Settings by name, as pairs so that a trial can be a key."""

MAX_CPU_RANKS = 64


class Layout(Struct, frozen=True, omit_defaults=True):
    """Which of a trial's ranks train, and which only read."""

    readers: int = 0
    """The last ranks, this many, only read their share of the data. They need no device."""


class Trial(Struct, frozen=True, omit_defaults=True):
    """One launch of fresh processes."""

    task: Task
    devices: int
    repeat: int = 0
    variant: Variant = ()
    """The settings in which it differs from the request."""
    layout: Layout = Layout()


def variant(**settings: Value) -> Variant:
    return tuple(sorted(settings.items()))


class Plan(Struct, frozen=True, kw_only=True):
    """The choices that a request left open. They hold at every size, so that only N changes."""

    sizes: tuple[int, ...] = (1,)
    device: str = "cpu"
    backend: str = "gloo"
    device_ids: tuple[int, ...] = ()
    batch_sizes: dict[int, int] = {}
    """Samples per device in one forward pass, by device count."""
    workers: int = 0
    threads: int = 1
    precision: Precision = "fp32"
    data: str | None = None
    options: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    per_node: int | None = None
    """Ranks fill nodes in order, this many to each. None: there is one node."""
    network: Network | None = None
    """That on which the sizes beyond the devices at hand are emulated."""

    def masked(self) -> "Plan":
        return replace(self, options=masking.masked_options(self.options))

    def emulates(self, devices: int) -> bool:
        """Whether one real rank stands for all the ranks of this size."""
        at_hand = 1 if self.device == "cpu" else len(self.device_ids)
        return self.network is not None and devices > at_hand

    def node_of(self, rank: int) -> int:
        return rank // self.per_node if self.per_node else 0

    def nodes_for(self, devices: int) -> int:
        return self.node_of(devices - 1) + 1

    def ranks_on(self, node: int, devices: int) -> range:
        """Those that are really started."""
        each = 1 if self.emulates(devices) else self.per_node or devices
        return range(node * each, min(devices, (node + 1) * each))

    def on_first_node(self, devices: int) -> int:
        """No node has more. Emulated ranks count."""
        if self.network and self.emulates(devices):
            return min(devices, self.network.per_node)
        return len(self.ranks_on(0, devices))

    def on_one_node(self, devices: int) -> int:
        """As much of this size as can be launched without the other nodes."""
        return devices if self.emulates(devices) else self.on_first_node(devices)

    def for_trial(self, trial: Trial) -> "Plan":
        """With the trial's variant in place of the choices that it names."""
        changes: dict[str, object] = {
            name: value for name, value in trial.variant if name in self.__struct_fields__
        }
        if batch_size := dict(trial.variant).get("batch_size"):
            changes["batch_sizes"] = {**self.batch_sizes, trial.devices: batch_size}
        if trial.layout.readers == trial.devices:
            changes |= {"device": "cpu", "backend": "gloo"}
        return replace(self, **changes)

    def batch_size(self, trial: Trial) -> int:
        """0 for a trial that has no batches, or whose batch is not scalebench's to choose."""
        return self.for_trial(trial).batch_sizes.get(trial.devices, 0)


def reference(batch_size: int, repeat: int = 0) -> Trial:
    """One device at a larger size's batch per device, on cached data.

    It tells the cost of the smaller batch from the cost of having neighbours.
    """
    return Trial("reference", 1, repeat, variant(batch_size=batch_size))


def round_of_trials(request: Request, plan: Plan, repeat: int) -> list[Trial]:
    """One launch per size, smallest first, and the references that a fixed global batch needs."""
    trials = []
    for devices in plan.sizes:
        trials.append(Trial("logged" if request.job.is_logged else "train", devices, repeat))
        if request.explain and request.global_batch_size and devices > 1 and len(plan.sizes) > 1:
            trials.append(reference(plan.batch_sizes[devices], repeat))
    return trials
