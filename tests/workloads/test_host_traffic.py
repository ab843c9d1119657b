"""In a whole step of our own loop, only the batch and the loss cross between host and device."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from scalebench import Workload
from scalebench.rank.device import Accelerator, Device
from scalebench.rank.feed import Batch
from scalebench.rank.trainer import Trainer
from scalebench.rank.wrap import Replica
from scalebench.settings.plan import Plan
from scalebench.sweep.requests import make_request
from scalebench.workloads import catalog, optimizers
from tests.doubles.device import SimulatedDevice
from tests.workloads.harness import build_without_weights, first_batch
from tests.workloads.test_training import LESSONS

aten = torch.ops.aten


class Crossings(TorchDispatchMode):
    """Operations between the host and the meta device, which raises if it is read."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.overloadpacket in (aten._fused_sgd_, aten._fused_adamw_):
            result = None
        elif kwargs.get("non_blocking") and kwargs.get("device") == torch.device("cpu"):
            self.seen.append("a read that does not wait")
            return torch.zeros(())
        else:
            result = func(*args, **kwargs)
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        if len({tensor.device.type for tensor in tensors if tensor.numel()}) > 1:
            self.seen.append(str(func))
        return result


class PythonData(TorchFunctionMode):
    """On a card these copy from the host and wait. On meta they reach no operator."""

    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        is_literal = name in ("tensor", "as_tensor", "asarray", "new_tensor")
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        parts = index if isinstance(index, tuple) else (index,)
        if name == "__setitem__" and any(map(torch.is_tensor, parts)):
            is_literal = not torch.is_tensor(args[2])
        if is_literal or any(isinstance(part, list) for part in parts):
            self.seen.append(name)
        return func(*args, **(kwargs or {}))


def trainer_of(workload, device, precision="fp32"):
    rank = SimpleNamespace(
        device=device, group=None, request=make_request("tiny"), plan=Plan(precision=precision)
    )
    # The clock of a card, whatever the tensors are on.
    clock = Accelerator(device.where, SimulatedDevice()).clock(lambda step: None)
    return Trainer(workload, Replica(workload.model, rank), rank, clock)


def crossings_in_a_step(workload, batch):
    trainer = trainer_of(workload, Accelerator(torch.device("meta"), SimulatedDevice()))
    placed = tree_map(lambda tensor: tensor.to("meta"), batch)
    source = itertools.repeat(Batch(placed, 2, 0, placed=True))
    with Crossings() as crossings, PythonData(crossings.seen):
        trainer.step("warmup", source)
        # The first step may build what later ones use.
        crossings.seen.clear()
        trainer.step("real", source)
    return crossings.seen


@pytest.fixture(autouse=True)
def optimizers_as_on_a_card(monkeypatch):
    monkeypatch.setattr(optimizers, "FUSED_DEVICES", ("meta", "cpu"))
    home = torch.optim.Optimizer.step.__globals__
    monkeypatch.setitem(home, "_get_fused_kernels_supported_devices", lambda: ["meta", "cpu"])


@pytest.mark.parametrize("name", sorted(set(catalog.BUILTINS) - {"yolov5s"}))
def test_only_the_loss_crosses_in_a_step(name):
    workload = build_without_weights(name, **LESSONS[name][0])
    assert crossings_in_a_step(workload, first_batch(workload)) == ["a read that does not wait"]


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (lambda x: x * torch.tensor([2.0], device=x.device), "tensor"),
        (lambda x: x[:, [0]], "__getitem__"),
        (lambda x: x + torch.ones(1).to(x.device), "aten._to_copy.default"),
    ],
)
def test_a_copy_from_the_host_would_be_noticed(fault, seen):
    model = torch.nn.Linear(1, 1, device="meta")
    workload = Workload(model, None, lambda model, batch: fault(model(batch)).sum())
    assert seen in crossings_in_a_step(workload, torch.ones(2, 1))


class Reads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func is aten._local_scalar_dense.default
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("optimizer", "reads"),
    [
        (optimizers.sgd(0.1, 0.0), 0),
        (optimizers.adamw(0.1, 0.0), 0),
        (lambda parameters: torch.optim.SGD(parameters, 0.1), 1),
    ],
)
def test_loss_scaling_waits_only_for_an_optimizer_that_is_not_fused(optimizer, reads):
    workload = Workload(torch.nn.Linear(1, 1), None, lambda m, batch: m(batch).sum(), optimizer)
    trainer = trainer_of(workload, Device(), "fp16")
    trainer.clock.end_step = lambda facts, loss: None
    source = itertools.repeat(Batch(torch.ones(2, 1), 2, 0))
    trainer.step("warmup", source)
    with Reads() as seen:
        trainer.step("real", source)
    assert seen.count == reads
