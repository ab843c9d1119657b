"""Finds what torch can train on, and refuses to pass over a card that it cannot use."""

import importlib.metadata
import inspect
import os
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from scalebench.errors import UsageError
from scalebench.probes import machine, nvidia
from scalebench.rank import torch_internals
from scalebench.rank.device import describe_card
from scalebench.rank.runtime import JoinedRank
from scalebench.records import Finished, Hardware
from scalebench.settings import environment
from scalebench.settings.request import Request

_OR_CPU = "To measure CPU ranks instead, add --device cpu."
# For plug-ins that register a backend but do not make it their device's default.
_VENDOR_BACKENDS = {"npu": "hccl", "gcu": "eccl"}


def probe(rank: JoinedRank) -> Finished:
    rank.out.write(discover(rank.request))
    return Finished(steps=0)


def discover(request: Request) -> Hardware:
    kind = _kind("cuda" if request.device == "rocm" else request.device)
    backend = request.backend or _default_backend(kind)
    if not dist.is_backend_available(backend):
        raise UsageError(
            f"This torch has no {backend} backend.",
            "Choose another with --backend, or import the one that provides it with --plugin.",
        )
    missing = tuple(internal.complaint for internal in torch_internals.missing())
    if kind == "cpu":
        return Hardware(kind, backend, (), True, _versions(), missing)
    module = torch.get_device_module(kind)
    if kind == "cuda":
        # Until then the count is NVML's, which takes in cards that CUDA cannot use, as under MIG.
        torch.cuda.init()
    cards = tuple(describe_card(module, index, kind) for index in range(module.device_count()))
    usable = [index for index in request.device_ids or (0,) if index < len(cards)]
    if usable:
        if hasattr(module, "set_device"):
            module.set_device(usable[0])
        _try_kernel(f"{kind}:{usable[0]}")
    return Hardware(kind, backend, cards, _has_bf16(kind), _versions(), missing)


def _kind(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    if wanted == "auto":
        found = torch.accelerator.current_accelerator(check_available=True)
        if found is not None:
            return found.type
        if present := machine.accelerator_present():
            message = f"This machine has {present}, but torch cannot use it: {_why_not()}."
            raise UsageError(message, f"Install a torch that fits the card and driver. {_OR_CPU}")
        return "cpu"
    is_available = getattr(getattr(torch, wanted, None), "is_available", None)
    if is_available is None:
        raise UsageError(
            f"torch knows no device named {wanted}.",
            f"Use auto, cpu, cuda or xpu, or import its plug-in: --plugin torch_{wanted}",
        )
    if not is_available():
        reason = f": {_why_not()}" if wanted == "cuda" else ""
        raise UsageError(f"torch finds no usable {wanted} device{reason}.", _OR_CPU)
    return wanted


def _why_not() -> str:
    if torch.accelerator.current_accelerator() is None:
        return f"torch {torch.__version__} is built for CPU only, and no plug-in is imported"
    built, driver = torch.version.cuda, nvidia.driver_cuda_version()
    if built and driver and driver[0] < int(built.split(".")[0]):
        return f"it is built for CUDA {built}, and the driver runs up to {driver[0]}.{driver[1]}"
    for name in environment.VISIBILITY:
        if name in os.environ:
            return f"{name}={os.environ[name]} leaves none that works"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return "it reports no device"


def _default_backend(kind: str) -> str:
    try:
        return dist.get_default_backend_for_device(kind)
    except ValueError as error:
        if kind in _VENDOR_BACKENDS:
            return _VENDOR_BACKENDS[kind]
        message = f"torch knows no distributed backend for {kind}."
        raise UsageError(message, "Name the vendor's with --backend.") from error


def _try_kernel(device: str) -> None:
    """A build without kernels for this card still reports the card as available."""
    try:
        torch.ones(2, device=device).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"torch {torch.__version__} cannot run on {device}: {cause}.",
            f"See that the card is free, and that this build supports it. {_OR_CPU}",
        ) from error


def _has_bf16(kind: str) -> bool:
    ask: Any = getattr(torch.get_device_module(kind), "is_bf16_supported", lambda: False)
    # CUDA's and Intel's count a slow emulation as support, unless they are told not to.
    with suppress(ValueError):
        if "including_emulation" in inspect.signature(ask).parameters:
            return bool(ask(including_emulation=False))
    return bool(ask())


def _versions() -> dict[str, str]:
    versions = {"torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip}
    with suppress(importlib.metadata.PackageNotFoundError):
        versions["torchvision"] = importlib.metadata.version("torchvision")
    if torch.cuda.is_initialized():
        # On ROCm these calls answer for AMD's libraries.
        convolutions, collectives = ("miopen", "rccl") if torch.version.hip else ("cudnn", "nccl")
        try:
            versions[convolutions] = str(torch.backends.cudnn.version() or "")
        except RuntimeError:
            # It raises if cuDNN does not suit the build or the card, and not every model needs it.
            versions[convolutions] = "incompatible"
        if dist.is_nccl_available():
            versions[collectives] = ".".join(map(str, torch.cuda.nccl.version()))
    return {name: str(version) for name, version in versions.items() if version}
