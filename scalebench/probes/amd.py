"""AMD cards through amdsmi, which comes with ROCm. Without it there are no readings."""

import functools
import importlib
import io
import itertools
import os
import time
from contextlib import redirect_stdout
from typing import Any
from uuid import UUID

from scalebench.probes import visibility
from scalebench.probes.topology import Pair, Slot
from scalebench.records import Card, GpuSample

LIBRARY, TOOL = "amdsmi", "amd-smi"
# The library sets every bit of a field that it lacks; the bindings notice only at some widths.
_UNSET = (2**16 - 1, 2**32 - 1, 2**64 - 1)


@functools.cache
def _start() -> tuple[Any, str | None]:
    try:
        # With no libamd_smi.so the import prints, which would spoil --json.
        with redirect_stdout(io.StringIO()):
            amdsmi = importlib.import_module("amdsmi")
        amdsmi.amdsmi_init()
    except ModuleNotFoundError:
        return None, "it is not installed"
    except Exception as error:  # noqa: BLE001 - a missing or mismatched library raises anything
        return None, f"{type(error).__name__}: {' '.join(str(error).split())}"
    return amdsmi, None


def start_error() -> str | None:
    """Why amdsmi cannot be used, or None if it can."""
    return _start()[1]


def _ask(function: str, *args: Any, at: tuple[str, ...] = ()) -> Any:
    """An answer, or the part of it under these keys; None for whatever is unsupported."""
    amdsmi = _start()[0]
    if not hasattr(amdsmi, f"amdsmi_{function}"):
        return None
    try:
        value = getattr(amdsmi, f"amdsmi_{function}")(*args)
    except (amdsmi.AmdSmiException, AttributeError, ValueError):
        # The bindings may be newer than the library, and parse its text unchecked.
        return None
    for key in at:
        value = value.get(key) if isinstance(value, dict) else None
    return None if value in ("N/A", *_UNSET) else value


def _handles() -> list[Any]:
    return _ask("get_processor_handles") or []


def _serial(handle: Any) -> str | None:
    """The 16 hexadecimal digits that HIP knows a card by. Only ROCm 6.4 and later tell HIP's."""
    text = _ask("get_gpu_enumeration_info", handle, at=("hip_uuid",))
    text = text or _ask("get_gpu_asic_info", handle, at=("asic_serial",)) or ""
    try:
        number = int(text.removeprefix("GPU-"), 16)
    except ValueError:
        return None
    return None if number in (0, *_UNSET) else f"{number:016x}"


@functools.cache
def _by_uuid() -> dict[str, Any]:
    """Under torch's UUID, whose bytes are the serial's digits as text. amdsmi's own is another."""
    found = [(_serial(handle), handle) for handle in _handles()]
    serials = [serial for serial, _ in found]
    # Partitions of one card may share its serial.
    return {_uuid(s): handle for s, handle in found if s and serials.count(s) == 1}


def _uuid(serial: str) -> str:
    return str(UUID(bytes=serial.encode()))


def _name(handle: Any) -> str | None:
    return _ask("get_gpu_asic_info", handle, at=("market_name",))


def _memory_bytes(which: str, handle: Any) -> int | None:
    return _ask(f"get_gpu_memory_{which}", handle, _start()[0].AmdSmiMemoryType.VRAM)


def driver_version() -> str | None:
    handles = _handles()
    return _ask("get_gpu_driver_info", handles[0], at=("driver_version",)) if handles else None


def _processes(handle: Any) -> int | None:
    running = _ask("get_gpu_process_list", handle)
    if running is None or not all(isinstance(process, dict) for process in running):
        return None
    # One that only has the driver open holds nothing on this card.
    return sum(process.get("memory_usage", {}).get("vram_mem") != 0 for process in running)


def processes(uuid: str) -> int | None:
    handle = _by_uuid().get(uuid)
    return None if handle is None else _processes(handle)


def sample(uuid: str) -> GpuSample | None:
    handle, amdsmi = _by_uuid().get(uuid), _start()[0]
    if handle is None:
        return None
    junction = amdsmi.AmdSmiTemperatureType.JUNCTION, amdsmi.AmdSmiTemperatureMetric.CURRENT
    # A card has one of the two. The second die of an MI250 has neither, and gives 0.
    kinds = ("average_socket_power", "current_socket_power")
    powers_w = (_ask("get_power_info", handle, at=(kind,)) for kind in kinds)
    return GpuSample(
        at_s=time.monotonic(),
        uuid=uuid,
        util_pct=_ask("get_gpu_activity", handle, at=("gfx_activity",)),
        memory_bytes=_memory_bytes("usage", handle),
        power_w=next(filter(None, powers_w), None),
        # On some cards the counter stands still or runs backwards, and it would outrank power.
        energy_j=None,
        temperature_c=_ask("get_temp_metric", handle, *junction) or None,
        clock_mhz=_ask("get_clock_info", handle, amdsmi.AmdSmiClkType.GFX, at=("clk",)),
        throttle=None,
    )


def slots() -> list[Slot]:
    return [
        Slot(
            index,
            _name(handle),
            _processes(handle),
            _ask("get_pcie_info", handle, at=("pcie_metric", "pcie_width")),
            _ask("get_pcie_info", handle, at=("pcie_static", "max_pcie_width")),
        )
        for index, handle in enumerate(_handles())
    ]


def pairs() -> list[Pair]:
    return [
        Pair(first, second, None, _ask("is_P2P_accessible", one, other))
        for (first, one), (second, other) in itertools.combinations(enumerate(_handles()), 2)
    ]


def visible() -> list[Card] | None:
    """The cards as HIP would number them; None if amdsmi lists none at all."""
    places = [(_ask("get_gpu_enumeration_info", h, at=("hip_id",)), h) for h in _handles()]
    if not places:
        return None
    in_order = len(places) == 1 or all(place is not None for place, _ in places)
    left = [handle for _, handle in sorted(places, key=lambda found: found[0] or 0)]
    hip = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    # HIP's variable chooses among what ROCr's has left.
    for value in (os.environ.get("ROCR_VISIBLE_DEVICES"), hip):
        names = [f"GPU-{serial}" if (serial := _serial(handle)) else None for handle in left]
        if visibility.by_uuid(value):
            in_order = True
        left = [left[at] for at in visibility.positions(names, value)]
    if not in_order:
        return visibility.unnamed(len(left))
    return [_card(index, handle) for index, handle in enumerate(left)]


def _card(index: int, handle: Any) -> Card:
    serial = _serial(handle)
    uuid = _uuid(serial) if serial and _uuid(serial) in _by_uuid() else None
    return Card(index, _name(handle), uuid, _memory_bytes("total", handle))
