"""What every task starts from: a device, a process group and somewhere to record."""

import importlib
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch

from scalebench.errors import UsageError
from scalebench.launch.messages import Launch
from scalebench.rank import torch_internals
from scalebench.rank.device import open_device
from scalebench.rank.emulation.emulator import Emulator
from scalebench.rank.group import Group, JoinedGroup
from scalebench.rank.loading import find_factory
from scalebench.records import Alive, Note, Started
from scalebench.settings.goal import goal_of
from scalebench.store.files import Appender
from scalebench.workload import Context, Workload


class Rank:
    """Leaves the device and the process group to a script, which opens them itself."""

    group: Group

    def __init__(self, launch: Launch, index: int, out: Appender) -> None:
        self.deadline_s = time.monotonic() + launch.allowance_s
        self.request, self.plan, self.trial = launch.request, launch.plan, launch.trial
        self.launch = launch
        self.index = index
        self.out = out
        # Last on the path: the working folder offers its modules, but hides none.
        sys.path.append(os.getcwd())
        for name in self.request.plugin:
            _import_plugin(name)
        torch.set_num_threads(self.plan.threads)
        network = self.plan.network
        self.emulator = Emulator(network) if network and launch.is_emulated else None
        self._join()
        if self.emulator:
            # Or each exchange would shrink them, and `tune` would find that fewer alter training.
            self.emulator.wire.sums_gradients = self.trial.task == "check"
            self.group.wire = self.emulator.wire
        for internal in torch_internals.missing():
            if internal.is_extra:
                self.note(internal.complaint)

    def _join(self) -> None:
        self.group = Group(self.launch, self.index, self.out)

    @property
    def left_s(self) -> float:
        return self.deadline_s - time.monotonic()

    @property
    def launch_seed(self) -> int:
        """Equal on all ranks. It differs by launch, so that none reads what the last one cached."""
        # Checks are compared with each other, and time nothing.
        repeat = 0 if self.trial.task == "check" else self.trial.repeat
        # Sizes that train to a target are to differ in nothing but their size.
        devices = 0 if goal_of(self.request) else self.trial.devices
        return _mix(self.request.seed, devices, repeat)

    def reseed(self) -> None:
        """A DataLoader derives its workers' seeds from the rank's, so they all differ too."""
        seed_all(_mix(self.launch_seed, self.index))

    def note(self, text: str) -> None:
        if self.index == 0:
            self.out.write(Note(text))

    def alive(self) -> None:
        self.out.write(Alive())


class JoinedRank(Rank):
    """Opens its device and joins scalebench's own process group."""

    group: JoinedGroup

    def _join(self) -> None:
        self.device = open_device(self.plan, self.request, self.launch.local(self.index))
        self.group = JoinedGroup(self.launch, self.index, self.out, self.device.where)
        self.out.write(Started(self.device.card()))

    def build_workload(self) -> Workload:
        factory = find_factory(self.request)
        seed = self.request.seed
        if goal_of(self.request):
            # Repeats start from other weights, to show how much of a result is luck.
            seed = (seed + self.trial.repeat) % 2**32
        seed_all(seed)
        workload = factory(
            Context(
                device=self.device.where,
                rank=self.index,
                world_size=self.trial.devices,
                batch_size=self.launch.batch_size,
                workers=self.plan.workers,
                seed=seed,
                data=Path(self.plan.data) if self.plan.data else None,
                options=self.plan.options,
            )
        )
        _check(workload, self.request.job.target)
        self.reseed()
        return workload


def _import_plugin(name: str) -> None:
    try:
        importlib.import_module(name)
    except ImportError as error:
        message = f"The plug-in {name} cannot be imported: {error}."
        raise UsageError(message, "Install it beside torch, or correct --plugin.") from error


def _check(workload: object, target: str) -> None:
    remedy = "Return scalebench.Workload(model=..., data=..., loss=...)."
    if not isinstance(workload, Workload):
        raise UsageError(f"{target} returned {type(workload).__name__}, not a Workload.", remedy)
    if not isinstance(workload.model, torch.nn.Module):
        raise UsageError("The workload's model is not a torch.nn.Module.", remedy)
    if not any(parameter.requires_grad for parameter in workload.model.parameters()):
        raise UsageError("The workload's model has nothing to train.", "Give it parameters.")
    for name, takes in (("loss", "model, batch"), ("optimizer", "parameters")):
        value = getattr(workload, name)
        if not callable(value) and (value is not None or name == "loss"):
            message = f"The workload's {name} is not a function."
            raise UsageError(message, f"Write {name}=lambda {takes}: ...")


def _mix(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
