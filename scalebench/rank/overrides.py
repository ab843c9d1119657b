"""Applies settings to what the user's code builds itself: its DataLoaders, its DDP, its process.

A setting that is at its default leaves the user's own choice as it is.
"""

import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset

from scalebench.rank.runtime import Rank
from scalebench.settings.declarations import FLAGS, Settings
from scalebench.settings.flag import Argument, Call

_DEFAULTS = Settings()
# Taken on import, before the user's code can narrow it.
_CORES = sorted(os.sched_getaffinity(0))


def _arguments(settings: Settings, call: Call) -> dict[str, Any]:
    return {
        declared.in_torch.keyword: getattr(settings, name)
        for name, declared in FLAGS.items()
        if isinstance(declared.in_torch, Argument)
        and (declared.in_torch.call, declared.alters) == (call, "speed")
        and getattr(settings, name) != getattr(_DEFAULTS, name)
    }


def adjust_loader(loader: DataLoader[Any], rank: Rank) -> None:
    """Gives a loader that has not yet been iterated the request's arguments."""
    given, request = _arguments(rank.request, "DataLoader"), rank.request
    workers = given.get("num_workers", loader.num_workers)
    is_stream = isinstance(loader.dataset, IterableDataset)
    if is_stream and max(1, workers) != max(1, loader.num_workers):
        workers = loader.num_workers
        rank.note(
            f"A DataLoader of an iterable dataset keeps num_workers={workers}, as another number "
            "would change what it reads."
        )
    given["num_workers"] = workers
    if workers:
        given.setdefault("prefetch_factor", loader.prefetch_factor or _DEFAULTS.prefetch)
    else:
        given |= {"prefetch_factor": None, "persistent_workers": False, "timeout": 0}
    if request.worker_threads or request.cpu_affinity:
        given["worker_init_fn"] = functools.partial(
            _start_worker, loader.worker_init_fn, request.worker_threads, _cores_of(rank)
        )
    # A DataLoader refuses to have some of these set once it is built.
    vars(loader).update(given)


def _start_worker(
    first: Callable[[int], None] | None, threads: int | None, cores: list[int], number: int
) -> None:
    if first:
        first(number)
    if threads:
        torch.set_num_threads(threads)
        if opencv := sys.modules.get("cv2"):
            opencv.setNumThreads(threads)
    if cores:
        os.sched_setaffinity(0, cores)


def ddp_arguments(settings: Settings) -> dict[str, Any]:
    given = _arguments(settings, "DistributedDataParallel")
    if settings.no_find_unused_parameters:
        given["find_unused_parameters"] = False
    # Newer releases of torch warn of the older name.
    has_newer = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    if "broadcast_buffers" in given and has_newer:
        given["forward_sync_buffers"] = given.pop("broadcast_buffers")
    return given


def compress_gradients(wrapper: DistributedDataParallel, settings: Settings) -> None:
    if not settings.grad_compression:
        return
    compress = getattr(default_hooks, f"{settings.grad_compression}_compress_hook")

    # Under another name, as DDP refuses the bf16 hook by name wherever NCCL is absent.
    def hook(state: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        return compress(state, bucket)

    wrapper.register_comm_hook(wrapper.process_group, hook)


def _cores_of(rank: Rank) -> list[int]:
    """Empty if the request leaves them alone. A share is as large at every size."""
    if rank.request.cpu_affinity != "split":
        return _CORES if rank.request.cpu_affinity else []
    ranks, own = rank.plan.on_first_node(rank.plan.sizes[-1]), rank.launch.local(rank.index)
    first = own * len(_CORES) // ranks
    return _CORES[first : first + max(1, len(_CORES) // ranks)]


def adjust_process(rank: Rank) -> None:
    """After the first step, when the user's code has made its own choices and its objects."""
    request = rank.request
    if request.threads:
        torch.set_num_threads(request.threads)
    if cores := _cores_of(rank):
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)
    if request.gc_threshold:
        gc.set_threshold(request.gc_threshold)
    if request.gc_freeze:
        # Or what is garbage already would be kept for good.
        gc.collect()
        gc.freeze()
