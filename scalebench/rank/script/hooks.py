"""Where torch tells the observer what a script does. No hook changes what is computed."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from scalebench.rank import own_costs, torch_internals
from scalebench.rank.built_at import hook_building
from scalebench.rank.clock import BACKWARD, COLLECTIVES, FORWARD, SYNC
from scalebench.rank.emulation.process_group import EmulatedWork
from scalebench.rank.script.loader_hooks import hook_loaders
from scalebench.rank.script.observer import Observer
from scalebench.rank.script.patching import patch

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

    hook_loaders(observer, hook)
    _hook_models(observer, hook)
    _hook_backward(observer, hook)
    _hook_optimizers(observer, hook)
    _hook_communication(observer, hook)
    own_costs.hook_compiling()
    hook_building()


def _hook_models(observer: Observer, hook: Any) -> None:
    observer.forwards.search()

    @hook("compile", torch)
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        is_function = args and inspect.isfunction(result)
        return observer.forwards.compiled(result) if is_function else result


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
            with observer.forwards.search_paused():
                return call(*args, **kwargs)
        finally:
            depth -= 1
            if handle:
                handle.remove()
            observer.backward_ends()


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
    def waiting(may_be_own: bool, call: Any, *args: Any, **kwargs: Any) -> Any:
        """A rank that waits for another must not look busy itself."""
        before = observer.phase
        if before in (SYNC, COLLECTIVES) or observer.lead is None:
            return call(*args, **kwargs)
        is_own = may_be_own and own_costs.is_own_collective()
        observer.enter(COLLECTIVES if is_own else SYNC)
        try:
            if is_own:
                return own_costs.noted_collective(call, *args, **kwargs)
            return call(*args, **kwargs)
        finally:
            observer.enter(before)

    def is_late() -> bool:
        return observer.update.backwards > 0 and observer.phase != FORWARD

    def wait_for_tensors(call: Any, *args: Any, **kwargs: Any) -> Any:
        # With no DDP, what is exchanged between backward and the update may be the gradients.
        return waiting(observer.has_synced or not is_late(), call, *args, **kwargs)

    def collective(call: Any, *args: Any, **kwargs: Any) -> Any:
        in_forward = observer.forwards.open is not None and observer.phase == FORWARD
        observer.traffic.note(args, kwargs, in_forward, is_late())
        return wait_for_tensors(call, *args, **kwargs)

    for name in own_costs.TENSOR_COLLECTIVES:
        hook(name, dist)(collective)
    for name in own_costs.OTHER_COLLECTIVES:
        hook(name, dist)(partial(waiting, True))
    for kind in (dist.Work, EmulatedWork):
        hook("wait", kind)(wait_for_tensors)

    @hook("recv", dist.ProcessGroup)
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        observer.traffic.has_received = True
        return call(*args, **kwargs)

    @hook(torch_internals.name_of(torch_internals.PRE_FORWARD), DistributedDataParallel)
    def _(call: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        observer.wrapper_begins(wrapper)
        if not wrapper.will_sync_module_buffers() or wrapper.process_group.size() == 1:
            return call(wrapper, *args, **kwargs)
        return waiting(False, call, wrapper, *args, **kwargs)
