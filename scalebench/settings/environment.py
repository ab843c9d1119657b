"""Which environment variables matter to a measurement, and which of them spoil it."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

VISIBILITY = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ASCEND_RT_VISIBLE_DEVICES",
    "TOPS_VISIBLE_DEVICES",
)
_SELECTORS = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
    "npu": "ASCEND_RT_VISIBLE_DEVICES",
    "gcu": "TOPS_VISIBLE_DEVICES",
}
_OFF = ("", "0")

# Name: (what it does, the values at which it does no harm).
_HARMFUL: dict[str, tuple[str, tuple[str, ...]]] = {
    "CUDA_LAUNCH_BLOCKING": ("makes the host wait for every kernel", _OFF),
    "HIP_LAUNCH_BLOCKING": ("makes the host wait for every kernel", _OFF),
    "AMD_SERIALIZE_KERNEL": ("makes the host wait for every kernel", _OFF),
    "ASCEND_LAUNCH_BLOCKING": ("makes the host wait for every kernel", _OFF),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": ("turns off the caching allocator", _OFF),
    "TORCH_NCCL_BLOCKING_WAIT": ("makes the host wait for every collective", _OFF),
    "NCCL_BLOCKING_WAIT": ("makes the host wait for every collective", _OFF),
    "TORCH_DISTRIBUTED_DEBUG": ("checks every collective across ranks", ("", "OFF", "INFO")),
    "NCCL_P2P_DISABLE": ("sends traffic between cards through host memory", _OFF),
    "NCCL_SHM_DISABLE": ("sends traffic that has no peer path over the network", _OFF),
    "NCCL_IB_DISABLE": ("sends traffic between nodes over sockets", _OFF),
    "NCCL_NVLS_ENABLE": ("turns off reductions in the NVLink switch", ("", "1", "2")),
    "NCCL_P2P_LEVEL": ("overrides NCCL's choice of peer paths", ("",)),
    "NCCL_NET_GDR_LEVEL": ("overrides NCCL's use of GPUDirect", ("",)),
    "NCCL_ALGO": ("overrides NCCL's choice of algorithm", ("",)),
    "NCCL_PROTO": ("overrides NCCL's choice of protocol", ("",)),
    "NCCL_MAX_NCHANNELS": ("limits NCCL's channels", ("",)),
}
_ON_CPU_TOO = ("TORCH_DISTRIBUTED_DEBUG",)
_HARMLESS = (
    "CUDA_DEVICE_ORDER",
    "CUBLAS_WORKSPACE_CONFIG",
    "GLOO_SOCKET_IFNAME",
    "MKL_NUM_THREADS",
    "NCCL_DEBUG",
    "NCCL_SOCKET_IFNAME",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
)


@dataclass(frozen=True)
class Problem:
    message: str
    fix: str


def selector(device: str, environ: Mapping[str, str]) -> str | None:
    """The variable that has the last word on which devices of this kind are seen."""
    names = [_SELECTORS[device]] if device in _SELECTORS else []
    if device == "cuda":
        names = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]
    return next((name for name in names if name in environ), None)


def showing_only(device: str, ids: Sequence[int], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that leave just these of the visible devices, numbered from 0."""
    cuda, hip, rocr = VISIBILITY[:3]
    # Each variable to set, and the one whose list the ids count in.
    sources = {_SELECTORS[device]: _SELECTORS[device]} if device in _SELECTORS else {}
    if device in ("cuda", "cpu"):
        # Slurm sets ROCR's on any vendor's node, and a ROCm torch then ignores CUDA's.
        sources = {cuda: cuda} if cuda in environ or hip not in environ else {}
        if hip in environ or rocr in environ:
            sources[hip] = hip if hip in environ else cuda
    if device == "cpu":
        # CPU ranks must not find a card to move to.
        return dict.fromkeys((cuda, *sources), "")
    # A repeated entry would hide every device.
    chosen = list(dict.fromkeys(ids))
    if device == "npu":
        # Ascend's runtime sees no device at all unless they ascend.
        chosen.sort()
    narrowed = {}
    for name, source in sources.items():
        listed = [entry.strip() for entry in environ.get(source, "").split(",")]
        if not environ.get(source):
            narrowed[name] = ",".join(map(str, chosen))
        elif all(index < len(listed) for index in chosen):
            # One that is too short for the ids is the other vendor's, which nothing here reads.
            narrowed[name] = ",".join(listed[index] for index in chosen)
    return narrowed


def _misspelt(name: str) -> bool:
    others = (*VISIBILITY, "NVIDIA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES")
    likeness = difflib.SequenceMatcher(None, name.upper(), VISIBILITY[0]).ratio()
    return name not in others and name.upper().startswith("C") and likeness >= 0.85


def recorded(environ: Mapping[str, str]) -> dict[str, str]:
    """An allow-list, since runs get shared and environments hold secrets."""
    known = {*VISIBILITY, *_HARMFUL, *_HARMLESS}
    return {name: value for name, value in environ.items() if name in known or _misspelt(name)}


def problems(environ: Mapping[str, str], has_cards: bool = True) -> list[Problem]:
    found = []
    for name, value in sorted(environ.items()):
        if not has_cards and name not in _ON_CPU_TOO:
            continue
        if name in _HARMFUL and value.upper() not in _HARMFUL[name][1]:
            found.append(Problem(f"{name}={value} {_HARMFUL[name][0]}.", f"Run: unset {name}"))
        elif _misspelt(name):
            found.append(Problem(f"{name} is set, but nothing reads it.", f"Use {VISIBILITY[0]}."))
    return found
