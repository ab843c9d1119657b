"""A rank's device: its clock, its memory and how batches get onto it."""

import os
import resource
import sys
from contextlib import suppress
from typing import Any

import torch

from scalebench.probes import host
from scalebench.rank.clock import Clock, EventClock, HostClock, Sink, events_can_time
from scalebench.rank.nests import map_tensors
from scalebench.records import Card
from scalebench.spec import Plan, Request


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

    def reserve(self, size_bytes: int) -> None:
        """Has the allocator get room for kept batches now, not in the measured steps.

        The peak starts anew, so read it first.
        """

    def free_memory_bytes(self) -> int | None:
        return host.free_memory_bytes() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def peak_memory_bytes(self) -> int | None:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def grad_scaler(self) -> Any:
        return torch.amp.GradScaler(self.where.type)


class Accelerator(Device):
    """Any device behind a module like torch.cuda. Parts that a vendor lacks read as None."""

    def __init__(self, where: torch.device, module: Any) -> None:
        self.where = where
        self._module = module
        self.pins_memory = hasattr(module, "Stream")
        self._copies = module.Stream() if self.pins_memory else None

    def card(self) -> Card:
        return describe_card(self._module, self.where.index)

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

    def reserve(self, size_bytes: int) -> None:
        if self._copies is not None:
            # A freed block serves only the stream that asked for it.
            with self._module.stream(self._copies), suppress(torch.OutOfMemoryError):
                torch.empty(size_bytes, dtype=torch.uint8, device=self.where)
            if hasattr(self._module, "reset_peak_memory_stats"):
                self._module.reset_peak_memory_stats()

    def free_memory_bytes(self) -> int | None:
        return self._module.mem_get_info()[0] if hasattr(self._module, "mem_get_info") else None

    def peak_memory_bytes(self) -> int | None:
        read = getattr(self._module, "max_memory_allocated", None)
        return read() if read else None

    def grad_scaler(self) -> Any:
        if self.where.type in ("cuda", "xpu"):
            return super().grad_scaler()
        # Plug-ins such as torch_npu bring a scaler of their own.
        own = getattr(getattr(self._module, "amp", None), "GradScaler", None)
        return own() if own else super().grad_scaler()


def describe_card(module: Any, index: int) -> Card:
    read = getattr(module, "get_device_properties", None)
    properties = read(index) if read else None
    uuid = getattr(properties, "uuid", None)
    return Card(
        index,
        getattr(properties, "name", None),
        str(uuid) if uuid else None,
        getattr(properties, "total_memory", None),
    )


def open_device(plan: Plan, request: Request, rank: int) -> Device:
    # Only the older setters: mixed with `fp32_precision`, reading either of them can raise.
    torch.backends.cuda.matmul.allow_tf32 = plan.precision != "fp32"
    torch.backends.cudnn.allow_tf32 = plan.precision != "fp32"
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
