"""Short tasks that measure nothing: they look at a workload, or see that something works."""

import itertools

import msgspec
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

from scalebench.errors import ScalebenchError
from scalebench.rank.feed import Feed
from scalebench.rank.loaders import make_loader
from scalebench.rank.runtime import JoinedRank
from scalebench.rank.target.validation import check_can_validate
from scalebench.rank.trained import has_sparse_gradients
from scalebench.rank.trainer import Trainer
from scalebench.rank.wrap import sync_batch_norms, uses_channels_last, wrap
from scalebench.records import Built, Finished, Listed
from scalebench.settings.goal import goal_of
from scalebench.workload import Workload

# The optimizer's state appears in the first step, and DDP's final buckets in the second.
_STEPS_TO_FIT = 3


def describe_workload(
    workload: Workload,
    model: torch.nn.Module,
    feed: Feed,
    rank: JoinedRank,
    optimizer: torch.optim.Optimizer | None = None,
) -> Built:
    parameters = list(model.parameters())
    return Built(
        parameters=sum(p.numel() for p in parameters),
        gradient_bytes=sum(p.numel() * p.element_size() for p in parameters if p.requires_grad),
        buffer_bytes=sum(b.numel() * b.element_size() for b in model.buffers()),
        loader=feed.describe(),
        unit=workload.unit if workload.count else None,
        optimizer=type(optimizer).__name__ if optimizer else None,
        fused=bool(optimizer and optimizer.defaults.get("fused")),
        channels_last=uses_channels_last(workload, rank),
        sync_bn=bool(sync_batch_norms(model)),
        passes=rank.request.grad_accum,
        habits=("sparse-gradients",) if has_sparse_gradients(model) else (),
        seen_settings={"threads": torch.get_num_threads()},
    )


def _nothing(_: object) -> int:
    return 0


def describe(rank: JoinedRank) -> Finished:
    workload = rank.build_workload()
    if goal := goal_of(rank.request):
        check_can_validate(workload, rank, goal)
    built = describe_workload(
        workload, workload.model, Feed(make_loader(workload, rank), workload, rank), rank
    )
    if built.loader.kind == "iterable":
        # A stream has no length; it only matters whether it ends within one global batch.
        needed = max(n * b for n, b in rank.plan.batch_sizes.items()) * rank.request.grad_accum
        # A stream that will be read in workers may count on being in one.
        items = workload.data
        if rank.plan.workers and isinstance(items, IterableDataset):
            items = DataLoader(items, batch_size=None, num_workers=1, collate_fn=_nothing)
        found = sum(1 for _ in itertools.islice(items, needed))
        loader = msgspec.structs.replace(built.loader, samples=found if found < needed else None)
        built = msgspec.structs.replace(built, loader=loader)
    rank.out.write(built)
    return Finished(steps=0)


def fit(rank: JoinedRank) -> Finished:
    """Whether training runs at this batch size."""
    workload = rank.build_workload()
    clock = rank.device.clock(rank.out.write)
    feed = Feed(make_loader(workload, rank), workload, rank)
    # The search stays on one node, which may hold a single rank of a larger size.
    has_buckets = rank.request.strategy == "ddp" and rank.plan.sizes[-1] > 1
    replica = wrap(workload.model, workload, rank, rank.trial.devices > 1 or has_buckets)
    trainer = Trainer(workload, replica, rank, clock)
    clock.restart()
    # All are held, as a real launch holds its last batch and at least one for replay.
    _held = [trainer.step("warmup", feed) for _ in range(_STEPS_TO_FIT)]
    clock.restart()
    feed.close()
    return Finished(steps=clock.recorded, peak_memory_bytes=rank.device.peak_memory_bytes())


def smoke(rank: JoinedRank) -> Finished:
    ranks = rank.trial.devices
    values = torch.full((1 << 18,), rank.index + 1.0, device=rank.device.where)
    dist.all_reduce(values)
    if not bool((values == ranks * (ranks + 1) / 2).all()):
        raise ScalebenchError(
            "An all-reduce gave a wrong sum.",
            "Peer access may be broken: turn off ACS and the IOMMU, and try NCCL_P2P_DISABLE=1.",
        )
    return Finished(steps=0, transports=rank.group.transports())


def list_models(rank: JoinedRank) -> Finished:
    # On use, as it imports every model.
    from scalebench.workloads import listing

    for entry, parameters in listing.list_models():
        rank.out.write(Listed(name=entry.name, parameters=parameters))
    return Finished(steps=0)
