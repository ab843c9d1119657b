"""Puts a model on its device and inside its parallel wrapper."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scalebench.rank import overrides, torch_internals
from scalebench.rank.cuda_graphs import CudaGraphs
from scalebench.rank.runtime import JoinedRank
from scalebench.workload import Workload


class Replica:
    """The plain model, as a user with one card runs it."""

    shares_gradients = False

    def __init__(self, model: nn.Module, rank: JoinedRank) -> None:
        self.plain = model
        self.model: Any = model
        self.graphs = CudaGraphs(rank.device.where) if rank.request.cuda_graphs else None
        if self.graphs:
            self.model = self.graphs.compile(model)
        elif rank.request.compile:
            self.model = torch.compile(model)

    def no_sync(self) -> AbstractContextManager[Any]:
        """Keeps gradients local. It must enclose forward too, which broadcasts buffers."""
        return nullcontext()


class _Ddp(Replica):
    shares_gradients = True

    def __init__(self, model: nn.Module, rank: JoinedRank) -> None:
        # Compiled first: the other order silently compiles nothing for an nn.Sequential.
        super().__init__(model, rank)
        # No device_ids: batches are on the device already, and DDP need not walk them again.
        self.model = DistributedDataParallel(
            self.model, gradient_as_bucket_view=True, **overrides.ddp_arguments(rank.request)
        )
        torch_internals.stop_ddp_timing(self.model)
        overrides.compress_gradients(self.model, rank.request)

    def no_sync(self) -> AbstractContextManager[Any]:
        return self.model.no_sync()


class _Fsdp(Replica):
    shares_gradients = True

    def __init__(self, model: nn.Module, rank: JoinedRank) -> None:
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        assert dist.group.WORLD
        mesh = DeviceMesh.from_group(dist.group.WORLD, rank.device.where.type)
        for block in _blocks(model):
            fully_shard(block, mesh=mesh)
        fully_shard(model, mesh=mesh)
        super().__init__(model, rank)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        sharded: Any = self.plain
        sharded.set_requires_gradient_sync(False)
        yield
        sharded.set_requires_gradient_sync(True)


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The repeated blocks, each of which FSDP gathers and frees as a unit."""
    repeated = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        callable_alone = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        if repeated and callable_alone and any(child.children()) and any(_weights(child)):
            yield child
        else:
            yield from _blocks(child)


def _weights(module: nn.Module) -> Iterator[bool]:
    return (parameter.requires_grad for parameter in module.parameters())


def uses_channels_last(workload: Workload, rank: JoinedRank) -> bool:
    # FSDP shards only contiguous parameters.
    if rank.request.strategy == "fsdp":
        return False
    return (
        workload.channels_last if rank.request.channels_last is None else rank.request.channels_last
    )


def wrap(model: nn.Module, workload: Workload, rank: JoinedRank, parallel: bool) -> Replica:
    if parallel and rank.request.sync_bn:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    model = model.to(rank.device.where)
    # Only if the whole is in eval mode: layers that the user has frozen stay so.
    if not model.training:
        model.train()
    if uses_channels_last(workload, rank):
        model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not parallel:
        return Replica(model, rank)
    return _Fsdp(model, rank) if rank.request.strategy == "fsdp" else _Ddp(model, rank)


def sync_batch_norms(model: nn.Module) -> list[nn.SyncBatchNorm]:
    return [module for module in model.modules() if isinstance(module, nn.SyncBatchNorm)]


class LocalBatchNorms:
    """no_sync() leaves SyncBatchNorm's collectives; in a group of one it has none."""

    def __init__(self, models: Iterable[nn.Module]) -> None:
        self._groups = {n: n.process_group for model in models for n in sync_batch_norms(model)}
        self._alone = dist.new_subgroups(1)[0] if self._groups else None

    def switch(self, local: bool) -> None:
        for norm, group in self._groups.items():
            norm.process_group = self._alone if local else group
