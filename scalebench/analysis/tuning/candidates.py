"""What is worth trying next, given where a launch's time went."""

import math
from collections.abc import Iterator

import numpy as np

from scalebench.analysis.findings.rules import HEADROOM, NOTABLE, SATURATED, Evidence
from scalebench.analysis.telemetry import within
from scalebench.records import Fingerprint, HostSample, Queued
from scalebench.settings.declarations import FLAGS, MAX_BATCH
from scalebench.settings.plan import Value

Changes = dict[str, Value]

SMALLEST_GAIN = 0.03
ALTERS_TRAINING = {
    "batch_size": "batch",
    "precision": "precision",
    "grad_compression": "compression",
}
"""Each with the word of --allow that lets it be tried."""
COMPILING = ("compile", "cuda_graphs")

_MIB = 1 << 20
_DDP_BUCKET_MB = 25
_MOST_WORKERS = 32
_MOST_BATCH_GROWTH = 8
_MORE_PREFETCH = 8
_RARE_COLLECTIONS = 100_000
# A worker's own threads: the main one, the queue's feeder and the descriptor sharer.
_WORKERS_OWN_THREADS = 3
# A CPU rank that keeps less of a core busy than this mostly waits.
_COMPUTING_CORES = 0.4


def candidates(
    size: Evidence, has_constant_buffers: bool, may_keep_workers: bool
) -> Iterator[tuple[str, Changes]]:
    """The largest cause first. The device is last, as its time is not lost time."""
    real, step_s = size.reals[0], size.timings[0].step_s.mean()
    queued = [each for each in size.launches[0].ranks[0].all(Queued) if each.window == "real"]
    shares = {
        # Every rank waits for whichever is held up.
        "reader": (real["data_s"] + real["transfer_s"]).max(axis=0).mean() / step_s,
        "collector": real["gc_s"].max(axis=0).mean() / step_s,
        # The rank that arrives last waits for no one, so its sync is the exchange itself.
        "communication": real["sync_s"].min(axis=0).mean() / step_s,
        "host": sum(each.all_s / each.wall_s for each in queued[:1]) / _threads(size),
    }
    proposals = {
        "reader": _reader(size, shares["reader"], may_keep_workers),
        "collector": _collector(shares["collector"]),
        "communication": _communication(size, shares["communication"], has_constant_buffers),
        "host": _host(size),
        "device": _device(size),
    }
    for cause in (*sorted(shares, key=lambda cause: -shares[cause]), "device"):
        for proposal in proposals[cause]:
            changes = {name: new for name, new in proposal.items() if value_of(size, name) != new}
            if changes and all(_is_allowed(size, name) for name in changes):
                yield cause, changes


def value_of(size: Evidence, name: str) -> Value:
    """What the job has: as it was seen, or else as it was asked for."""
    built, request = size.built, size.request
    seen: dict[str, Value] = {
        "threads": size.plan.threads,
        "precision": size.plan.precision,
        "batch_size": size.plan.batch_sizes[size.point.devices],
        "workers": built.loader.workers,
        "prefetch": built.loader.prefetch,
        "persistent_workers": built.loader.persistent,
        "pin_memory": built.loader.pinned,
        "channels_last": built.channels_last,
        **built.seen_settings,
    }
    if built.loader.kind != "ready":
        seen["persistent_workers"] = request.persistent_workers is not False
    if request.threads:
        seen["threads"] = request.threads
    return seen.get(name, getattr(request, name))


def _is_allowed(size: Evidence, name: str) -> bool:
    request, declared = size.request, FLAGS[name]
    if name in ALTERS_TRAINING and ALTERS_TRAINING[name] not in request.allow:
        return False
    return request.job.kind in declared.jobs and not (
        declared.ddp_only and request.strategy != "ddp"
    )


def crosses_epochs(size: Evidence) -> bool:
    return len(np.unique(size.launches[0].ranks[0].steps["epoch"])) > 1


def steps_per_epoch(size: Evidence) -> int | None:
    loader, starts = size.built.loader, np.diff(size.launches[0].ranks[0].steps["epoch"])
    if loader.kind in ("pool", "none"):
        return None
    if loader.batches:
        return max(1, loader.batches // size.built.passes)
    if starts.any():
        return int(np.diff([-1, *np.flatnonzero(starts)])[-1])
    if loader.samples and size.point.global_batch:
        return math.ceil(loader.samples / size.point.global_batch)
    return None


def is_stream(size: Evidence) -> bool:
    """Whether the dataset has no length, which is how an iterable one shows."""
    return size.built.loader.kind in ("iterable", "ready") and size.built.loader.samples is None


def can_grow_batch(size: Evidence) -> bool:
    return size.advice.takes_flag("batch_size") and not size.request.global_batch_size


def _threads(size: Evidence) -> int:
    return int(value_of(size, "threads") or 1)


def _cores_each(size: Evidence) -> int:
    # An emulated CPU rank has cores of its own.
    is_alone = size.point.emulated and size.plan.device == "cpu"
    return max(1, int(size.cores // (1 if is_alone else size.ranks_on_node)))


def _narrow_type(size: Evidence) -> str:
    hardware = size.run.setup and size.run.setup.hardware
    return "bf16" if hardware and hardware.bf16 else "fp16"


def _busy_cores(size: Evidence) -> float:
    """By the job's own CPU time. A window too short to show it counts as busy."""
    samples = within(size.timings[0], 0, HostSample)
    if len(samples) < 2:
        return size.cores
    first, last = samples[0], samples[-1]
    return (last.cpu_own_s - first.cpu_own_s) / (last.at_s - first.at_s)


def _computes(size: Evidence) -> bool:
    needed = _COMPUTING_CORES * min(len(size.point.ranks), size.cores)
    return size.plan.device != "cpu" or _busy_cores(size) >= needed


def _reader(size: Evidence, share: float, may_keep_workers: bool) -> Iterator[Changes]:
    loader, host = size.built.loader, size.point.host
    if share < SMALLEST_GAIN or loader.kind in ("pool", "none"):
        return
    if size.plan.device != "cpu":
        yield {"pin_memory": True}
    if loader.workers:
        if crosses_epochs(size):
            yield {"persistent_workers": True}
        if (host.worker_threads or 0) > _WORKERS_OWN_THREADS + 1:
            yield {"worker_threads": 1}
        if (host.worker_cores or size.cores) < size.cores:
            yield {"cpu_affinity": "all"}
    # How many batches are read in the time that one is trained on.
    needed = (loader.workers or share) / max(1 - share, 0.01)
    wanted = min(math.ceil(HEADROOM * needed), max(8, 4 * loader.workers), _MOST_WORKERS)
    # Each worker of a stream reads all of it, or its share in another order.
    counts = [1] if is_stream(size) else [wanted, min(wanted, _cores_each(size))]
    for workers in counts:
        if workers > loader.workers:
            # Workers that restart with every short epoch may cost more than they bring.
            lifetime = {"persistent_workers": may_keep_workers} if crosses_epochs(size) else {}
            yield {"workers": workers, **lifetime}
    if 0 < loader.prefetch < _MORE_PREFETCH:
        yield {"prefetch": _MORE_PREFETCH}


def _collector(share: float) -> Iterator[Changes]:
    if share >= SMALLEST_GAIN:
        yield {"gc_freeze": True}
        yield {"gc_threshold": _RARE_COLLECTIONS}


def _communication(size: Evidence, share: float, has_constant_buffers: bool) -> Iterator[Changes]:
    """Several of these cost time in forward or backward, so a short wait does not rule them out."""
    built, gradients_mb = size.built, size.built.gradient_bytes / _MIB
    if size.point.wrapper != "DDP":
        return
    if "sync-every-batch" in built.habits and size.point.devices > 1:
        yield {"no_sync": True}
    if "needless-find-unused" in built.habits:
        yield {"no_find_unused_parameters": True}
    if size.request.job.is_workload:
        yield {"find_unused_parameters": False}
    if built.buffer_bytes and has_constant_buffers:
        yield {"broadcast_buffers": False}
    bucket_mb = float(value_of(size, "bucket_mb") or _DDP_BUCKET_MB)
    if bucket_mb < min(gradients_mb, _DDP_BUCKET_MB):
        yield {"bucket_mb": _DDP_BUCKET_MB}
    if share < NOTABLE:
        return
    # Fewer buckets pay less latency, and more of them overlap with more of backward.
    for other_mb in (_DDP_BUCKET_MB, 4 * _DDP_BUCKET_MB, _DDP_BUCKET_MB // 5):
        if other_mb != bucket_mb and gradients_mb > min(other_mb, bucket_mb):
            yield {"bucket_mb": other_mb}
    if gradients_mb > 1:
        yield {"bucket_views": True}
        yield {"grad_compression": size.request.grad_compression or _narrow_type(size)}


def _host(size: Evidence) -> Iterator[Changes]:
    threads, workers, cores = _threads(size), size.built.loader.workers, _cores_each(size)
    if threads > cores or (size.plan.device == "cpu" and _computes(size)):
        yield {"threads": cores}
    if threads > 1 and _computes(size):
        yield {"threads": max(1, min(threads, cores) // 2)}
    if workers > 2 * cores and _busy_cores(size) >= SATURATED * size.cores and not is_stream(size):
        yield {"workers": cores}
    if 1 < len(size.point.ranks) <= size.cores and _computes(size):
        yield {"cpu_affinity": "split"}


def _device(size: Evidence) -> Iterator[Changes]:
    plan, seen = size.plan, size.launches[0].ranks[0].first(Fingerprint)
    if can_grow_batch(size):
        assert size.run.setup
        given, now = (each.batch_sizes[size.point.devices] for each in (size.run.setup.plan, plan))
        yield {"batch_size": min(2 * now, _MOST_BATCH_GROWTH * given, MAX_BATCH)}
    if not _computes(size):
        return
    if seen and any(shape.count(",") == 3 for shape in seen.inputs or ()):
        yield {"channels_last": not size.built.channels_last}
    if plan.precision in ("fp32", "tf32"):
        yield {"precision": _narrow_type(size)}
    yield {"compile": True}
    if plan.device == "cuda":
        yield {"compile": True, "cuda_graphs": True}
