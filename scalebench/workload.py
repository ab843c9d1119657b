"""The contract between scalebench and a workload. Built-in models use it too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Context:
    """What one rank knows when it builds its workload. The process group already exists."""

    device: torch.device
    rank: int
    world_size: int
    batch_size: int
    """Samples per device in one forward pass."""
    workers: int
    seed: int
    """The same on every rank. scalebench reseeds each rank and worker after the build."""
    data: Path | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    """The `--set` pairs."""


@dataclass(frozen=True)
class Workload:
    """What to train. scalebench owns the device, the wrapper, autocast, backward and the step."""

    model: torch.nn.Module
    data: Any
    """A map-style or iterable dataset to shard and batch, or a DataLoader to use as it is."""
    loss: Callable[[Any, Any], torch.Tensor]
    """Takes the wrapped model and a batch that is already on the device."""
    optimizer: Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer] | None = None
    """Takes the parameters once they are on the device. The default is SGD with momentum."""
    _: KW_ONLY
    collate: Callable[[list[Any]], Any] | None = None
    schedule: Callable[[torch.optim.Optimizer], Any] | None = None
    """Builds a learning-rate scheduler, which is stepped after every update."""
    count: Callable[[Any], int] | None = None
    """Counts a batch, still on the host, in `unit`s; they are reported beside samples."""
    unit: str = "tokens"
    pool: bool = False
    """Make a few batches beforehand and cycle through them, so that no loader is measured."""
    channels_last: bool = False
    """Whether the model is safe, and faster, in channels-last layout."""
    validation: Any = None
    """A dataset of held-out samples, the same on every rank, for training to a target."""
    score: Callable[[Any, Any], torch.Tensor] | None = None
    """Takes the model and a batch of `validation`, and gives one score per sample."""
