"""A rank's device: its clock, its memory and how batches get onto it."""

import functools
import os
import resource
from contextlib import suppress
from typing import Any

import torch

from scalebench.probes import cards, host
from scalebench.rank.clock import Clock, EventClock, HostClock, Sink, events_can_time
from scalebench.rank.nested_tensors import map_tensors
from scalebench.records import Card
from scalebench.settings.plan import Plan
from scalebench.settings.request import Request


class Device:
    """The CPU, where work is done by the time a call returns."""

    pins_memory = False

    def __init__(self) -> None:
        self.where = torch.device("cpu")

    def card(self) -> Card | None:
        return None

    def clock(self, sink: Sink) -> Clock:
        return HostClock(sink)

    def put(self, batch: Any) -> Any:
        return batch

    def synchronize(self) -> None:
        """Waits for the work that is queued."""

    def reserve(self, size_bytes: int) -> None:
        """Has the allocator get room for kept batches now, not in the measured steps.

        The peak starts anew, so read it first.
        """

    def forget_peak(self) -> None:
        """After the first step, in which cuDNN's autotuning tries workspaces of any size."""

    def free_memory_bytes(self) -> int | None:
        return host.free_memory_bytes() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def peak_memory_bytes(self) -> int | None:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def grad_scaler(self) -> Any:
        return torch.amp.GradScaler(self.where.type)


class _OnCard:
    """A device module whose calls go to one card. A script need never make its card current."""

    _PER_CARD = (
        "Stream",
        "current_stream",
        "synchronize",
        "max_memory_allocated",
        "mem_get_info",
        "reset_peak_memory_stats",
    )

    def __init__(self, module: Any, index: int) -> None:
        self._module, self._index = module, index

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return functools.partial(found, self._index) if name in self._PER_CARD else found


class Accelerator(Device):
    """Any device behind a module like torch.cuda. Parts that a vendor lacks read as None."""

    def __init__(self, where: torch.device, module: Any) -> None:
        self.where = where
        # A module for a single device, such as torch.mps, takes no index.
        self._module = _OnCard(module, where.index) if hasattr(module, "set_device") else module
        self.pins_memory = hasattr(module, "Stream")
        self._copies = self._module.Stream() if self.pins_memory else None

    def card(self) -> Card:
        return describe_card(self._module, self.where.index, self.where.type)

    def clock(self, sink: Sink) -> Clock:
        if events_can_time(self._module):
            return EventClock(sink, self._module)
        return HostClock(sink, self._module.synchronize)

    def put(self, batch: Any) -> Any:
        """Copies on a second stream: while the host runs ahead, that overlaps the last step."""
        if self._copies is None:
            return map_tensors(lambda tensor: tensor.to(self.where), batch)
        compute = self._module.current_stream()

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.device == self.where:
                return tensor
            placed = tensor.to(self.where, non_blocking=True)
            # Or the allocator would hand the block to the next copy while compute still reads it.
            placed.record_stream(compute)
            return placed

        with self._module.stream(self._copies):
            batch = map_tensors(copy, batch)
        compute.wait_stream(self._copies)
        return batch

    def synchronize(self) -> None:
        self._module.synchronize()

    def reserve(self, size_bytes: int) -> None:
        if self._copies is not None:
            # A freed block serves only the stream that asked for it.
            with self._module.stream(self._copies), suppress(torch.OutOfMemoryError):
                torch.empty(size_bytes, dtype=torch.uint8, device=self.where)
            self.forget_peak()

    def forget_peak(self) -> None:
        if hasattr(self._module, "reset_peak_memory_stats"):
            self._module.reset_peak_memory_stats()

    def free_memory_bytes(self) -> int | None:
        try:
            return self._module.mem_get_info()[0]
        except (AttributeError, RuntimeError):
            # Some Intel cards have the call and refuse it.
            return None

    def peak_memory_bytes(self) -> int | None:
        read = getattr(self._module, "max_memory_allocated", None)
        return read() if read else None

    def grad_scaler(self) -> Any:
        if self.where.type in ("cuda", "xpu"):
            return super().grad_scaler()
        # Plug-ins such as torch_npu bring a scaler of their own.
        own = getattr(getattr(self._module, "amp", None), "GradScaler", None)
        return own() if own else super().grad_scaler()


def _properties(module: Any, index: int) -> Any:
    read = getattr(module, "get_device_properties", None)
    return read(index) if read else None


def _uuid(module: Any, index: int) -> str:
    return str(getattr(_properties(module, index), "uuid", None) or "")


def describe_card(module: Any, index: int, kind: str = "") -> Card:
    properties, uuid = _properties(module, index), _uuid(module, index)
    # AMD cards with no serial number share one UUID, and would pass for a single card.
    count = module.device_count() if hasattr(module, "device_count") else 0
    shared = any(_uuid(module, other) == uuid for other in range(count) if other != index)
    return Card(
        index,
        getattr(properties, "name", None),
        uuid if uuid and not shared else cards.plugged_uuid(kind, index),
        getattr(properties, "total_memory", None),
    )


def open_device(plan: Plan, request: Request, rank: int) -> Device:
    # Only the older setters: mixed with `fp32_precision`, reading either of them can raise.
    torch.backends.cuda.matmul.allow_tf32 = plan.precision != "fp32"
    torch.backends.cudnn.allow_tf32 = plan.precision != "fp32"
    if plan.device == "xpu":
        torch.backends.mkldnn.allow_tf32 = plan.precision != "fp32"  # type: ignore[assignment]
    torch.backends.cudnn.benchmark = not request.deterministic
    if request.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if plan.device == "cpu":
        return Device()
    module = torch.get_device_module(plan.device)
    index = plan.device_ids[rank]
    if hasattr(module, "set_device"):
        module.set_device(index)
    return Accelerator(torch.device(plan.device, index), module)
