"""NVIDIA cards through NVML. Every field is read on its own, as support differs by card."""

import functools
import itertools
import os
import time
from typing import Any

import pynvml

from scalebench.probes import visibility
from scalebench.probes.topology import Pair, Slot
from scalebench.records import Card, GpuSample

LIBRARY, TOOL = "NVML", "nvidia-smi"
THROTTLE_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}
_PATHS = {
    0: "one board",
    10: "one switch",
    20: "several switches",
    30: "the host bridge",
    40: "one NUMA node",
    50: "the link between sockets",
}
_MAX_NVLINKS = 36
# pynvml's constant for this is a tuple by accident, and ctypes refuses it.
_P2P_READ = 0
_P2P_UNKNOWN = 6


@functools.cache
def start_error() -> str | None:
    """Why NVML cannot be used, or None if it can."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return str(error)
    return None


def _ask(function: str, *args: Any) -> Any:
    if start_error() or not hasattr(pynvml, function):
        return None
    try:
        return getattr(pynvml, function)(*args)
    except pynvml.NVMLError:
        return None


def _get(field: str, *args: Any) -> Any:
    return _ask(f"nvmlDeviceGet{field}", *args)


def _first_known(first: Any, second: Any) -> Any:
    return second if first is None else first


def _without_prefix(uuid: str) -> str:
    return uuid.removeprefix("GPU-").removeprefix("MIG-")


@functools.cache
def _handle(uuid: str) -> Any:
    """By UUID, since NVML's order need not be CUDA's. torch leaves the prefix out."""
    bare = _without_prefix(uuid)
    return _first_known(_get("HandleByUUID", f"GPU-{bare}"), _get("HandleByUUID", f"MIG-{bare}"))


def driver_version() -> str | None:
    return _ask("nvmlSystemGetDriverVersion")


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs."""
    version = _ask("nvmlSystemGetCudaDriverVersion")
    return None if version is None else (version // 1000, version % 1000 // 10)


def _processes(handle: Any) -> int | None:
    running = _get("ComputeRunningProcesses", handle)
    return None if running is None else len(running)


def processes(uuid: str) -> int | None:
    handle = _handle(uuid)
    return None if handle is None else _processes(handle)


def sample(uuid: str) -> GpuSample | None:
    handle = _handle(uuid)
    if handle is None:
        return None
    rates = _get("UtilizationRates", handle)
    # The first version counts what the driver reserves as used.
    memory = _get("MemoryInfo", handle, pynvml.nvmlMemory_v2) or _get("MemoryInfo", handle)
    power_mw = _get("PowerUsage", handle)
    energy_mj = _get("TotalEnergyConsumption", handle)
    sensor = pynvml.NVML_TEMPERATURE_GPU
    bits = _first_known(
        _get("CurrentClocksEventReasons", handle), _get("CurrentClocksThrottleReasons", handle)
    )
    reasons = tuple(name for bit, name in THROTTLE_REASONS.items() if (bits or 0) & bit)
    return GpuSample(
        at_s=time.monotonic(),
        uuid=uuid,
        util_pct=None if rates is None else rates.gpu,
        memory_bytes=None if memory is None else memory.used,
        power_w=None if power_mw is None else power_mw / 1000,
        energy_j=None if energy_mj is None else energy_mj / 1000,
        temperature_c=_first_known(
            _get("TemperatureV", handle, sensor), _get("Temperature", handle, sensor)
        ),
        clock_mhz=_get("ClockInfo", handle, pynvml.NVML_CLOCK_SM),
        throttle=None if bits is None else reasons,
    )


def _handles() -> dict[int, Any]:
    handles = {index: _get("HandleByIndex", index) for index in range(_get("Count") or 0)}
    return {index: handle for index, handle in handles.items() if handle is not None}


def slots() -> list[Slot]:
    return [
        Slot(
            index,
            _get("Name", handle),
            _processes(handle),
            _get("CurrPcieLinkWidth", handle),
            _get("MaxPcieLinkWidth", handle),
            sum(bool(_get("NvLinkState", handle, link)) for link in range(_MAX_NVLINKS)),
        )
        for index, handle in _handles().items()
    ]


def pairs() -> list[Pair]:
    found = []
    for (first, one), (second, other) in itertools.combinations(_handles().items(), 2):
        status = _get("P2PStatus", one, other, _P2P_READ)
        path = _PATHS.get(_get("TopologyCommonAncestor", one, other))
        found.append(
            Pair(first, second, path, None if status in (None, _P2P_UNKNOWN) else status == 0)
        )
    return found


def _bus_address(handle: Any) -> tuple[int, ...]:
    pci = _get("PciInfo", handle)
    return () if pci is None else (pci.domain, pci.bus, pci.device)


def _card(index: int, handle: Any) -> Card:
    name, uuid, memory = (_get(field, handle) for field in ("Name", "UUID", "MemoryInfo"))
    return Card(index, name, uuid and _without_prefix(uuid), memory and memory.total)


def visible() -> list[Card] | None:
    """The cards as CUDA would number them; None if NVML lists none at all."""
    handles = sorted(_handles().values(), key=_bus_address)
    if not handles:
        return None
    value = os.environ.get("CUDA_VISIBLE_DEVICES")
    if value and value.startswith("MIG-"):
        slices = (_get("HandleByUUID", entry) for entry in visibility.entries(value))
        return [_card(n, handle) for n, handle in enumerate(itertools.takewhile(bool, slices))]
    left = visibility.positions([_get("UUID", handle) for handle in handles], value)
    # By default CUDA puts the fastest card first, which keeps the bus's order only among equals.
    alike = len({_get("Name", handle) for handle in handles}) == 1
    by_bus = alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    # CUDA gives a slice in place of a card that is in MIG mode.
    sliced = any((_get("MigMode", handle) or [0])[0] for handle in handles)
    if sliced or not (by_bus or visibility.by_uuid(value)):
        return visibility.unnamed(len(left))
    return [_card(index, handles[at]) for index, at in enumerate(left)]
