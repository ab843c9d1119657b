"""The machine as a run records it, and the accelerators that it holds whatever torch says."""

import os
import platform
from pathlib import Path

from scalebench.probes import cards, host, visibility
from scalebench.records import Hardware, Machine
from scalebench.settings import environment

_DEVICE_FILES = {
    "nvidia[0-9]*": "an NVIDIA GPU",
    "kfd": "an AMD GPU",
    "davinci[0-9]*": "an Ascend NPU",
    "gcu[0-9]*": "an Enflame GCU",
}


def describe() -> Machine:
    return Machine(
        host=platform.node(),
        system=platform.platform(),
        python=platform.python_version(),
        cpu=host.cpu_name(),
        cores=host.usable_cores(),
        memory_bytes=host.usable_memory_bytes(),
        driver=cards.driver_version(),
        environ=environment.recorded(os.environ),
    )


def hardware_without_torch(device: str) -> Hardware:
    """The visible cards by the vendors' own libraries. Only torch can tell a backend or bf16."""
    kind = "cuda" if device == "rocm" else device
    if kind == "auto":
        kind = next(filter(cards.visible, cards.kinds()), "cpu")
    found = cards.visible(kind)
    if found is None:
        listed = os.environ.get(environment.selector(kind, os.environ) or "", "")
        found = visibility.unnamed(len(visibility.entries(listed)))
    return Hardware(kind, "", tuple(found), False, {})


def accelerator_present(root: Path = Path("/")) -> str | None:
    """An accelerator that is installed and not hidden on purpose, in words."""
    if any(os.environ.get(name) in ("", "-1") for name in environment.VISIBILITY):
        return None
    if vendor := cards.vendor():
        return f"a GPU ({vendor.slots()[0].name or f'seen by {vendor.LIBRARY}'})"
    for pattern, name in _DEVICE_FILES.items():
        if any((root / "dev").glob(pattern)):
            return name
    for device in root.glob("sys/bus/pci/devices/*"):
        try:
            maker, kind = (device / "vendor").read_text(), (device / "class").read_text()
        except OSError:
            continue
        if maker.strip() == "0x10de" and kind.startswith("0x03"):
            return "an NVIDIA GPU (on the PCI bus, with no working driver)"
    return None
