"""Where torch tells the observer what a script does. No hook changes what is computed."""

import inspect
import os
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
from scalebench.rank.clock import BACKWARD, CHECKPOINT, COLLECTIVES, FORWARD, SYNC
from scalebench.rank.emulation.process_group import EmulatedWork
from scalebench.rank.patching import contained, patch
from scalebench.rank.script.inspection import DESCRIBE_AT
from scalebench.rank.script.loader_hooks import hook_loaders
from scalebench.rank.script.observer import Observer
from scalebench.text.stack_frames import users_line


def install_hooks(observer: Observer) -> None:
    install_idle_hooks(observer)
    follow_training(observer)


def install_idle_hooks(observer: Observer) -> None:
    """Those that cost a process next to nothing if it never trains."""
    # Never in a loader's worker.
    os.register_at_fork(after_in_child=lambda: setattr(observer, "active", False))
    hook = partial(patch, switch=observer.forwards)
    hook_loaders(observer, hook)
    _hook_models(observer, hook)
    _hook_backward(observer, hook)
    _hook_optimizers(observer, hook)
    _hook_communication(observer, hook)
    hook_saving(observer, [torch, torch.serialization], "save")
    hook_building()


def follow_training(observer: Observer) -> None:
    observer.forwards.search()
    own_costs.hook_compiling()


def hook_saving(observer: Observer, homes: list[Any], *names: str) -> None:
    def saving(call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if observer.lead is None or not observer.is_in_own_thread():
            return call(*args, **kwargs)
        before = observer.phase
        observer.enter(CHECKPOINT)
        try:
            return call(*args, **kwargs)
        finally:
            observer.enter(before)

    for name in names:
        patch(name, *homes, switch=observer.forwards)(saving)


def _hook_models(observer: Observer, hook: Any) -> None:
    @hook("compile", torch)
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        is_function = args and inspect.isfunction(result)
        return observer.forwards.compiled(result) if is_function else result


def _hook_backward(observer: Observer, hook: Any) -> None:
    engine = torch_internals.ENGINE.get()

    @contained
    def gradients_ready() -> None:
        # On an accelerator this runs in autograd's thread, while the script's own waits.
        observer.clock.mark(observer.phase)
        observer.phase = SYNC

    def queue_marker(_: Any) -> None:
        engine.queue_callback(gradients_ready)

    depth = 0

    @hook("backward", torch.autograd)
    def _(call: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        # Re-entrant checkpointing calls backward inside backward.
        if depth:
            return call(*args, **kwargs)
        loss: Any = args[0] if args else kwargs.get("tensors")
        if observer.steps <= 1:
            observer.is_shared = dist.is_initialized() and dist.get_world_size() > 1
        observer.backward_begins(loss)
        observer.enter(BACKWARD)
        if observer.is_shared and (node := getattr(loss, "grad_fn", None)) is not None:
            node.register_prehook(queue_marker)
        depth += 1
        try:
            if not observer.forwards.is_searching:
                return call(*args, **kwargs)
            with observer.forwards.search_paused():
                return call(*args, **kwargs)
        finally:
            depth -= 1
            observer.backward_ends()


def _hook_optimizers(observer: Observer, hook: Any) -> None:
    stepped: list[Any] = []
    scaling = False

    def before(*_: Any) -> None:
        if observer.forwards.active:
            observer.optimizer_begins()

    def after(optimizer: Any, *_: Any) -> None:
        if scaling:
            stepped.append(optimizer)
        elif observer.forwards.active:
            observer.optimizer_ends(optimizer)

    register_optimizer_step_pre_hook(contained(before))
    register_optimizer_step_post_hook(contained(after))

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
        if before in (SYNC, COLLECTIVES, CHECKPOINT) or observer.lead is None:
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
        is_described = observer.steps + 1 == DESCRIBE_AT
        if is_described and is_late() and not observer.has_synced and own_costs.is_own_collective():
            observer.traffic.late_lines[users_line()] += 1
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
