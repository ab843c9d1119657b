"""Changes a script's DataLoaders and DDP from outside, as the request's settings say."""

import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader

from scalebench.rank import overrides
from scalebench.rank.patching import patch
from scalebench.rank.runtime import Rank
from scalebench.rank.script.observer import Observer


def override_arguments(rank: Rank, observer: Observer) -> None:
    @patch("__init__", DataLoader)
    def _(call: Any, loader: DataLoader[Any], *args: Any, **kwargs: Any) -> None:
        call(loader, *args, **kwargs)
        if observer.active:
            overrides.adjust_loader(loader, rank)

    @patch("__init__", DistributedDataParallel)
    def _(call: Any, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(call).bind(wrapper, *args, **kwargs)
        if rank.request.bucket_mb:
            # It would take the place of the one size.
            bound.arguments.pop("bucket_cap_mb_list", None)
        bound.arguments.update(overrides.ddp_arguments(rank.request))
        call(*bound.args, **bound.kwargs)
        overrides.compress_gradients(wrapper, rank.request)

    if rank.request.no_sync:
        _accumulate_locally(observer)


def _accumulate_locally(observer: Observer) -> None:
    """Takes each update to have as many backward passes as the one before it."""
    # In order, which must be the same on every rank.
    unsynced: dict[Any, None] = {}

    @patch("forward", DistributedDataParallel)
    def _(call: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        if not (torch.is_grad_enabled() and wrapper.require_backward_grad_sync):
            return call(wrapper, *args, **kwargs)
        last = observer.tallies[-1] if observer.tallies else None
        if last is None or last.adversarial or observer.update.backwards + 1 >= last.backwards:
            unsynced.pop(wrapper, None)
            return call(wrapper, *args, **kwargs)
        unsynced[wrapper] = None
        with wrapper.no_sync():
            return call(wrapper, *args, **kwargs)

    def catch_up(*_: Any) -> None:
        """For an update that came early, as the last of an epoch may."""
        for wrapper in unsynced:
            for parameter in wrapper.parameters():
                if parameter.grad is not None:
                    parameter.grad.div_(wrapper.process_group.size())
                    dist.all_reduce(parameter.grad, group=wrapper.process_group)
        unsynced.clear()

    register_optimizer_step_pre_hook(catch_up)
