"""What a script turns out to be, once it has taken a step: its device, its model, its habits."""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset

from scalebench.errors import UsageError
from scalebench.rank import fingerprint
from scalebench.rank.built_at import built_at, reading_line
from scalebench.rank.counting import evidence
from scalebench.rank.device import Accelerator, Device
from scalebench.rank.runtime import Rank
from scalebench.rank.script.batches import Stream
from scalebench.rank.script.observer import Observer, Update
from scalebench.rank.trained import has_sparse_gradients, parameters_of
from scalebench.rank.wrap import sync_batch_norms
from scalebench.records import Built, Fingerprint, Habit, Loader
from scalebench.records.layouts import Seen

# The script is described again at this step, as its first need not be a typical one.
DESCRIBE_AT = 3
NO_STEP = (
    "The script ended without making an optimizer step.",
    "See that its arguments make it train, with a torch.optim optimizer.",
)
# By the names of their classes, since importing them would be slow or impossible.
_WRAPPERS = {
    "DeepSpeedEngine": "DeepSpeed",
    "FullyShardedDataParallel": "FSDP",
    "FSDPModule": "FSDP",
}


def place_of(optimizer: Any) -> torch.device:
    # Optimizers that offload keep their weights on the host, whatever the model runs on.
    places = [parameter.device for parameter in parameters_of(optimizer)]
    return next((place for place in places if place.type != "cpu"), places[0])


def device_in_use(rank: Rank, optimizer: Any) -> Device:
    """Refuses a script that ignores the launch, as its figures would be those of another job."""
    ranks = rank.trial.devices
    if ranks > 1 and not dist.is_initialized():
        raise UsageError(
            f"The script ignores the launch: it trains with no process group, so {ranks} ranks "
            "would be separate jobs.",
            "Call torch.distributed.init_process_group(), and wrap the model in DDP or FSDP.",
        )
    where = place_of(optimizer)
    if where.type != rank.plan.device:
        raise UsageError(
            f"The script trains on {where.type}, and this run is of {rank.plan.device}.",
            f"Have the script use {rank.plan.device}, or pass --device {where.type}.",
        )
    if where.type == "cpu":
        return Device()
    device = Accelerator(where, torch.get_device_module(where.type))
    device.forget_peak()
    card = device.card()
    (used,) = rank.group.gather(card.uuid or card.index)
    if len(set(used)) < len(set(rank.plan.device_ids[: rank.group.size])):
        raise UsageError(
            f"The script ignores the launch: its {ranks} ranks use {len(set(used))} device(s).",
            "Choose each rank's device by LOCAL_RANK.",
        )
    return device


def _keeps_workers(stream: Stream) -> bool:
    """With `persistent_workers`, and in YOLO's loaders, the loader holds on to its iterator."""
    iterator = stream.iterator()
    is_held = iterator is not None and any(v is iterator for v in vars(stream.loader).values())
    return is_held or stream.loader.persistent_workers


def _loader(observer: Observer) -> Loader:
    stream = observer.counter.training
    loader: Any = stream.loader if stream else None
    sized = loader is not None and not isinstance(loader.dataset, IterableDataset)
    return Loader(
        kind="ready" if loader is not None else "none",
        samples=len(loader.dataset) if sized and hasattr(loader.dataset, "__len__") else None,
        batches=None,
        workers=getattr(loader, "num_workers", 0),
        prefetch=getattr(loader, "prefetch_factor", 0) or 0,
        persistent=bool(stream and _keeps_workers(stream)),
        pinned=bool(stream and stream.is_pinnable and loader.pin_memory),
        dataset_where=reading_line(getattr(loader, "dataset", None)),
        where=built_at(loader),
    )


class GradientWatch:
    """Sees whether every parameter gets a gradient in every step, while it is open."""

    def __init__(self, observer: Observer) -> None:
        self._wanted = [
            parameter
            for wrapper in observer.wrappers
            if wrapper.find_unused_parameters
            for parameter in wrapper.parameters()
            if parameter.requires_grad
        ]
        self._got: set[int] = set()
        self._handles = [p.register_post_accumulate_grad_hook(self._note) for p in self._wanted]
        self._complete: list[bool] = []

    def _note(self, parameter: torch.Tensor) -> None:
        self._got.add(id(parameter))

    def step_ended(self) -> None:
        self._complete.append(len(self._got) == len(self._wanted))
        self._got.clear()

    def close(self) -> bool:
        """Whether find_unused_parameters was on and found nothing."""
        for handle in self._handles:
            handle.remove()
        return bool(self._wanted and self._complete) and all(self._complete)


def _models(observer: Observer) -> list[torch.nn.Module]:
    """An optimizer that updates master copies holds no model's parameters, so the calls tell."""
    held = [model for ref in observer.models if (model := ref()) is not None]
    return held or observer.forwards.trained_modules()


def _parameters(observer: Observer) -> list[Any]:
    weights = {id(p): p for m in (*_models(observer), *observer.wrappers) for p in m.parameters()}
    return list(weights.values()) or parameters_of(observer.lead())


def _size(parameter: Any) -> int:
    """ZeRO 3 leaves its parameters empty between uses, and notes their size on them."""
    return getattr(parameter, "ds_numel", parameter.numel())


def _wrapper(observer: Observer) -> str:
    if observer.wrappers:
        return "DDP"
    modules = (module for model in _models(observer) for module in model.modules())
    names = {kind.__name__ for module in modules for kind in type(module).__mro__}
    return next((_WRAPPERS[name] for name in _WRAPPERS if name in names), "none")


def fingerprint_of(observer: Observer, first: Update) -> Fingerprint:
    inputs = inputs_of(observer, first)
    parameters, models = _parameters(observer), _models(observer)
    return fingerprint.take(parameters, inputs, first.first_loss, observer.lead(), models)


def inputs_of(observer: Observer, update: Update) -> tuple[str, ...] | None:
    stream = observer.counter.training
    return update.inputs or (stream.inputs if stream else None)


def layout_evidence(observer: Observer, issued: int | None) -> Seen:
    """`issued` counts the collectives since the first step. It reads the device."""
    fed, traffic = observer.fed, observer.traffic
    parameters = _parameters(observer)
    trained = sum(_size(p) for p in parameters if p.requires_grad)
    drawn_shape, drawn = observer.first_batch or ((), None)
    pieces = 1
    if fed and len(fed.shape) == len(drawn_shape) > 1 and observer.last_tally.whole:
        pieces = round(math.prod(drawn_shape) / max(1, math.prod(fed.shape)))
    synced = [w for w in observer.wrappers if observer.has_synced]
    values = fed.excerpt.tolist() if fed and fed.excerpt is not None else []
    steps = max(1, observer.steps - 1)
    is_wrapped = bool(synced) or _wrapper(observer) in ("FSDP", "DeepSpeed")
    return Seen(
        fed=evidence.digest_of([fed.excerpt if fed else None]),
        drawn=evidence.digest_of([drawn]),
        is_constant=len(set(values)) <= 1,
        pieces=pieces,
        mesh_peers=evidence.mesh_peers(parameters, _wrapper(observer) == "FSDP"),
        activation_peers=traffic.activation_peers,
        is_later_stage=traffic.has_received and not observer.last_tally.is_data,
        is_wrapped=is_wrapped,
        ddp_peers=evidence.peers_in(synced[0].process_group) if synced else (),
        sent_gradients=traffic.carried(trained),
        has_collectives=issued is None or issued >= steps,
        has_unseen_collectives=issued is None or issued - traffic.calls >= steps,
        weights=None if is_wrapped else evidence.weights_digest(parameters),
    )


def _settings(observer: Observer) -> dict[str, Any]:
    seen: dict[str, Any] = {"threads": torch.get_num_threads()}
    if stream := observer.counter.training:
        seen["pin_memory"] = bool(stream.loader.pin_memory)
    if wrapper := next(iter(observer.wrappers), None):
        seen |= {
            "broadcast_buffers": bool(wrapper.broadcast_buffers),
            "find_unused_parameters": bool(wrapper.find_unused_parameters),
            "bucket_views": bool(wrapper.gradient_as_bucket_view),
            "bucket_mb": wrapper.bucket_bytes_cap / 2**20,
        }
    return seen


def describe(observer: Observer, update: Update) -> Built:
    optimizer, parameters, wrappers = observer.lead(), _parameters(observer), observer.wrappers
    seen: dict[Habit, bool] = {
        "anomaly-detection": torch.is_anomaly_enabled(),
        "sync-every-batch": update.synced_backwards >= update.passes > 1 and not update.adversarial,
        "sparse-gradients": any(map(has_sparse_gradients, _models(observer))),
    }
    late = observer.traffic.late_lines
    return Built(
        parameters=sum(map(_size, parameters)),
        gradient_bytes=sum(_size(p) * p.element_size() for p in parameters if p.requires_grad),
        buffer_bytes=sum(b.numel() * b.element_size() for w in wrappers for b in w.buffers()),
        loader=_loader(observer),
        unit=None,
        optimizer=type(optimizer).__name__,
        fused=bool(optimizer.defaults.get("fused")),
        channels_last=False,
        sync_bn=any(sync_batch_norms(model) for model in _models(observer)),
        passes=max(1, update.passes),
        habits=tuple(habit for habit, present in seen.items() if present),
        wrapper=_wrapper(observer),
        wrapper_where=next(map(built_at, wrappers), None),
        own_exchanges=late.total(),
        exchange_where=max(late, key=late.__getitem__, default=None),
        seen_settings=_settings(observer),
    )
