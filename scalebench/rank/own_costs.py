"""Hooks that time torch.compile and the job's own collectives. None changes what is computed."""

import functools
import re
import sys
import time
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch
import torch.distributed as dist

from scalebench.rank import places, torch_internals
from scalebench.rank.clock import COLLECTIVES, FORWARD, Clock
from scalebench.rank.patching import patch
from scalebench.rank.places import PAUSES

_OF_TENSORS = (
    *("all_reduce", "all_reduce_coalesced", "reduce", "broadcast", "barrier"),
    *("all_gather", "all_gather_into_tensor", "all_gather_single"),
    *("reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single"),
    *("all_to_all", "all_to_all_single"),
)
TENSOR_COLLECTIVES = tuple(name for name in _OF_TENSORS if hasattr(dist, name))
OTHER_COLLECTIVES = (
    *("all_gather_object", "gather_object", "broadcast_object_list", "scatter_object_list"),
    *("gather", "scatter", "monitored_barrier"),
)
_OUR_HOOKS = re.compile(r"/scalebench/rank/(own_costs|patching|script/hooks)\.py$")
# These exchange gradients, weights and activations. torch.distributed.nn only passes a call on.
_PARALLEL_CODE = re.compile(
    rf"^{re.escape(torch.__path__[0])}/(?!distributed/nn/)"
    r"|/(deepspeed|apex|fairscale|megatron|scalebench/rank)/"
)
_LONGEST_REASON = 200
# The trainer's method. Below it, and outside backward, the step is in its forward phase.
_CALLS_THE_LOSS = "_forward_and_backward"


@functools.lru_cache(maxsize=1024)
def _is_job(path: str) -> bool | None:
    """None for our hooks, whose caller decides."""
    return None if _OUR_HOOKS.search(path) else not _PARALLEL_CODE.search(path)


def is_own_collective() -> bool:
    """Whether the job called the one being hooked, itself or through a library for metrics."""
    if torch_internals.BACKWARD_ID.get()() >= 0:
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if (is_job := _is_job(frame.f_code.co_filename)) is not None:
            return is_job
        frame = frame.f_back
    return False


def noted_collective(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    began_s = time.monotonic()
    result = call(*args, **kwargs)
    places.note("collectives", call.__name__, time.monotonic() - began_s)
    return result


def hook_collectives_in_loss(clock: Callable[[], Clock]) -> None:
    """For our own loop. It must precede the workload's imports."""

    def timed(call: Any, /, *args: Any, **kwargs: Any) -> Any:
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
        if not (is_own_collective() and _CALLS_THE_LOSS in callers):
            return call(*args, **kwargs)
        clock().mark(FORWARD)
        try:
            return noted_collective(call, *args, **kwargs)
        finally:
            clock().mark(COLLECTIVES)

    for name in (*TENSOR_COLLECTIVES, *OTHER_COLLECTIVES):
        patch(name, dist)(timed)
    patch("wait", dist.Work)(timed)


@functools.cache
def hook_compiling() -> None:
    if (internals := torch_internals.compiler()) is None:
        return
    home, name, guard_failures, callbacks = internals

    @patch(name, home)
    def _(call: Any, code: CodeType, *args: Any, **kwargs: Any) -> Any:
        # These also see a backward graph, which is compiled when it first runs.
        # torch.compiler.reset() drops them.
        if PAUSES.compile_begins not in callbacks.start_callbacks:
            callbacks.register_start_callback(PAUSES.compile_begins)
            callbacks.register_end_callback(PAUSES.compile_ends)
        known, began_s = len(guard_failures.get(code, ())), time.monotonic()
        PAUSES.compile_begins()
        try:
            return call(code, *args, **kwargs)
        finally:
            PAUSES.compile_ends()
            # One for each earlier compilation, of which the latest comes first.
            reason = next(iter(guard_failures.get(code, ())[known:]), "")
            reason = re.sub(r"^[\d/]+: ", "", reason).partition("\n")[0][:_LONGEST_REASON]
            places.note("compile", code.co_name, time.monotonic() - began_s, reason)
