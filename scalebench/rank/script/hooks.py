"""Where torch tells the observer what a script does. No hook changes what is computed."""

import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import DataLoader, IterableDataset

from scalebench.rank import torch_internals
from scalebench.rank.clock import BACKWARD, SYNC
from scalebench.rank.script.batches import Stream
from scalebench.rank.script.observer import Observer
from scalebench.rank.script.patching import patch

_COLLECTIVES = ("all_reduce", "all_gather", "all_gather_into_tensor", "barrier", "broadcast")
_observers: list[Observer] = []


def before_forward(model: torch.nn.Module, _: Any) -> None:
    """At the top level, so that a model which carries it can still be pickled and copied."""
    if not torch.compiler.is_dynamo_compiling() and _observers and _observers[0].active:
        _observers[0].forward_begins(model)


def install_hooks(observer: Observer) -> None:
    _observers.append(observer)
    os.register_at_fork(after_in_child=lambda: setattr(observer, "active", False))

    def hook(name: str, *homes: Any) -> Callable[[Callable[..., Any]], None]:
        """`patch`, until the observer is done; and never in a loader's worker."""
        return lambda watch: patch(name, *homes)(
            lambda call, *a, **k: watch(call, *a, **k) if observer.active else call(*a, **k)
        )

    _hook_loaders(observer, hook)
    _hook_backward(observer, hook)
    _hook_optimizers(observer, hook)
    _hook_communication(observer, hook)


def _hook_loaders(observer: Observer, hook: Any) -> None:
    opening: list[Stream] = []
    iterator_class = torch_internals.LOADER_ITERATOR.get()

    @hook("__iter__", DataLoader)
    def _(call: Any, loader: Any) -> Any:
        stream = Stream(loader)
        opening.append(stream)
        try:
            iterator = observer.read(stream, lambda: call(loader))
        finally:
            opening.pop()
        iterator.scalebench_stream, stream.iterator = stream, weakref.ref(iterator)
        return iterator

    @hook(torch_internals.name_of(torch_internals.NEXT_INDEX), iterator_class)
    def _(call: Any, iterator: Any) -> Any:
        indices = call(iterator)
        stream = opening[-1] if opening else getattr(iterator, "scalebench_stream", None)
        indexed = stream and not isinstance(stream.loader.dataset, IterableDataset)
        if stream and indexed and stream.loader.batch_sampler is not None:
            stream.asked.append(len(indices))
        return indices

    @hook("__next__", iterator_class)
    def _(call: Any, iterator: Any) -> Any:
        stream = getattr(iterator, "scalebench_stream", None)
        return observer.draw(stream, lambda: call(iterator)) if stream else call(iterator)


def _hook_backward(observer: Observer, hook: Any) -> None:
    engine = torch_internals.ENGINE.get()

    def gradients_ready() -> None:
        # On an accelerator this runs in autograd's thread, while the script's own waits.
        observer.clock.mark(observer.phase)
        observer.phase = SYNC

    def queue_marker(_: torch.Tensor) -> None:
        engine.queue_callback(gradients_ready)

    depth = 0

    @hook("backward", torch.autograd)
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        # Re-entrant checkpointing calls backward inside backward.
        if depth:
            return call(*args, **kwargs)
        loss: Any = args[0] if args else kwargs.get("tensors")
        observer.backward_begins(loss)
        observer.enter(BACKWARD)
        shared = dist.is_initialized() and dist.get_world_size() > 1
        marked = shared and isinstance(loss, torch.Tensor) and loss.requires_grad
        handle = loss.register_hook(queue_marker) if marked else None
        depth += 1
        try:
            return call(*args, **kwargs)
        finally:
            depth -= 1
            if handle:
                handle.remove()
            observer.enter(observer.resting_phase)


def _hook_optimizers(observer: Observer, hook: Any) -> None:
    stepped: list[Any] = []
    scaling = False

    def before(*_: Any) -> None:
        if observer.active:
            observer.optimizer_begins()

    def after(optimizer: Any, *_: Any) -> None:
        if scaling:
            stepped.append(optimizer)
        elif observer.active:
            observer.optimizer_ends(optimizer)

    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)

    @hook("step", torch.amp.GradScaler)
    def _(call: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal scaling
        observer.scales_loss = scaler.is_enabled()
        observer.optimizer_begins()
        scaling = True
        try:
            result = call(scaler, optimizer, *args, **kwargs)
        finally:
            scaling = False
        # A skipped update has cost its time and its samples like any other.
        observer.optimizer_ends(stepped[0] if stepped else optimizer)
        stepped.clear()
        return result


def _hook_communication(observer: Observer, hook: Any) -> None:
    def waiting(call: Any, *args: Any, **kwargs: Any) -> Any:
        """A rank that waits for another must not look busy itself."""
        before = observer.phase
        if before in (BACKWARD, SYNC) or observer.lead is None:
            return call(*args, **kwargs)
        observer.enter(SYNC)
        try:
            return call(*args, **kwargs)
        finally:
            observer.enter(before)

    for name in _COLLECTIVES:
        hook(name, dist)(waiting)

    @hook(torch_internals.name_of(torch_internals.PRE_FORWARD), DistributedDataParallel)
    def _(call: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        observer.wrapper_begins(wrapper)
        if not wrapper.will_sync_module_buffers() or wrapper.process_group.size() == 1:
            return call(wrapper, *args, **kwargs)
        return waiting(call, wrapper, *args, **kwargs)
