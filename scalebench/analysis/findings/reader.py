"""Whether the reader costs a notable share of the step, and which remedy fits."""

import math
from collections.abc import Iterator

import numpy as np

from scalebench.analysis import stats
from scalebench.analysis.findings.over_time import stalled_share
from scalebench.analysis.findings.rules import (
    HEADROOM,
    NOTABLE,
    NOTABLE_UNCONFIRMED,
    SATURATED,
    Evidence,
    Seen,
    rule,
)
from scalebench.records import Reading
from scalebench.results import Point
from scalebench.text import humanize

_MOST_WORKERS = 64
_SLOWER = 0.75
# A worker's own threads: the main one, the queue's feeder and the descriptor sharer.
_POOL_THREADS = 6


def _share(size: Evidence) -> float | None:
    waits = [real["data_s"] + real["transfer_s"] for real in size.reals]
    timed = size.share_of_step([wait.max(axis=0) for wait in waits])
    measured = size.windows.reader_share()
    if measured is None:
        # No experiment, so go by the timers: every rank waits as long as the latest.
        return min(1.0, float(timed.mean())) if timed.min() >= NOTABLE_UNCONFIRMED else None
    if measured.value < NOTABLE:
        return None
    if measured.is_resolved:
        return measured.value
    # Long waits on every rank need no experiment, but vouch for no more than their own length.
    evident = size.share_of_step(waits).min() - size.windows.disturbance >= NOTABLE_UNCONFIRMED
    return min(measured.value, float(timed.mean())) if evident else None


@rule("reader-bound", reads="both")
def reader_bound(size: Evidence) -> Iterator[Seen]:
    point, share = size.point, _share(size)
    # A wait that comes only with a stall has that finding, and that remedy.
    if share is None or share - stalled_share(size) < min(NOTABLE_UNCONFIRMED, share / 2):
        return
    if point.log:
        yield _from_log(point, share)
        return
    assert point.fps and point.phases_s
    wanted_fps = point.fps / (1 - share)
    message = f"The reader costs {humanize.percent(share)} of each step"
    if size.built.loader.kind == "none":
        message += ": that is the time before the forward pass, as no DataLoader was seen."
    elif point.reader_share is None:
        message += ", by the ranks' own timers."
    else:
        message += (
            f": on cached batches FPS goes from {humanize.number(point.fps)} to "
            f"{humanize.number(wanted_fps)}."
        )
    if point.reader_ceiling_fps:
        message += f" The reader alone gives {humanize.number(point.reader_ceiling_fps)}."
    if point is not size.baseline and (size.baseline.reader_share or 0) >= 0.75 * share:
        message += " The baseline is starved as well, so linearity does not show this loss."
    waits = np.array([rank.phases_s["data"] for rank in point.ranks])
    worst = int(waits.argmax())
    alone = len(waits) > 1 and waits[worst] > 3 * np.delete(waits, worst).max()
    alone = alone and _reads_slowly_alone(size, worst)
    node = size.node_apart(waits)
    if node is not None:
        message += f" Most of the wait is on {size.node_name(node)}."
    elif alone:
        message += f" Rank {worst} has most of the wait."
    copying = (point.phases_s["transfer"] or 0) > (point.phases_s["data"] or 0)
    yield Seen(
        message,
        _copy_advice(size) if copying else _reader_advice(size, wanted_fps),
        rank=worst if alone else None,
        node=node,
        phase="transfer" if copying else "data",
        cost=share,
    )


def _reads_slowly_alone(size: Evidence, rank: int) -> bool:
    """On a shared disk the wait falls to whoever is served last, and every reader slows."""
    rates = [r.samples / r.wall_s for own in size.launches[0].ranks for r in own.all(Reading)]
    if len(rates) < size.point.devices:
        return True
    others = float(np.median(np.delete(rates, rank)))
    at_baseline = (size.baseline.reader_ceiling_fps or 0) / size.baseline.devices
    return rates[rank] < _SLOWER * others and others >= _SLOWER * at_baseline


def _from_log(point: Point, share: float) -> Seen:
    """A log shows the wait, but nothing of the loader or the host that would tell the remedy."""
    message = f"Waiting for data takes {humanize.percent(share)} of each step, by the log's timer."
    if point.fps and share < 0.9:
        wanted_fps = humanize.number(point.fps / (1 - share))
        message += f" Without that wait FPS would be about {wanted_fps}."
    action = (
        "Give the reader more workers if cores are idle; if they are busy, make samples cheaper "
        "or decode on the device; and read from a local disk."
    )
    return Seen(message, action, phase="data", cost=share)


def _copy_advice(size: Evidence) -> str:
    if size.built.loader.kind == "ready" and not size.built.loader.pinned:
        return "The copy to the device is the slow part: give the DataLoader pin_memory=True."
    return (
        "The copy to the device is the slow part: send fewer bytes (uint8, converted on the "
        "device), and check the link width with `scalebench doctor`."
    )


def _reader_advice(size: Evidence, wanted_fps: float) -> str:
    point, loader, host = size.point, size.built.loader, size.point.host
    in_all = loader.workers * size.ranks_on_node
    if loader.kind == "none":
        return (
            "Read the next batch in the background, or with a DataLoader and num_workers. Logging "
            "or saving between an update and the next forward pass counts here too."
        )
    if loader.kind == "iterable" and point.devices * max(1, loader.workers) > 1:
        return (
            "scalebench shards a stream by having each rank read all of it, which causes this. "
            "Pass a DataLoader whose dataset opens only its own shards, or a map-style dataset."
        )
    if host.worker_cores == 1 and in_all > 1 and size.cores > 1:
        return (
            f"All {in_all} workers are pinned to one core. Unset KMP_AFFINITY or OMP_PROC_BIND, "
            "or reset os.sched_setaffinity in a worker_init_fn."
        )
    threads = host.worker_threads or 0
    if threads > _POOL_THREADS and threads * in_all > 2 * size.cores and size.cores_saturated:
        return (
            f"Each worker runs {threads:.0f} threads, {threads * in_all:.0f} in all on "
            f"{size.cores:g} cores. Set OMP_NUM_THREADS=1 and call cv2.setNumThreads(0)."
        )
    readings = (r for launch in size.launches for r in launch.ranks[0].all(Reading))
    busy = stats.mean(reading.cpu_busy for reading in readings)
    others = (host.other_load_cores or 0) / size.cores
    if size.cores_saturated if busy is None else busy - others >= SATURATED:
        full = f"The reader keeps all {humanize.count(size.cores, 'core')} busy"
        cheaper = "Make samples cheaper (store smaller images, augment on the device) or add cores."
        if not loader.workers and point.reader_ceiling_fps and not size.cores_saturated:
            most = humanize.number(min(point.reader_ceiling_fps, wanted_fps))
            return (
                f"Try {_setting(size, 1)} (now 0) to read during the step, for up to {most} FPS. "
                f"{full} by then. {cheaper}"
            )
        return f"{full}, so more workers will not help. {cheaper}"
    search = f" `scalebench reader` with --gpus {size.ranks_on_node} searches for the best setting."
    if not size.request.job.is_workload:
        search = ""
    ceiling, first = point.reader_ceiling_fps, size.baseline.reader_ceiling_fps
    if ceiling and first and ceiling / point.devices < _SLOWER * first / size.baseline.devices:
        return (
            "Each reader slows as readers are added while cores stay idle, so they share a limit, "
            f"most likely storage. Copy the data to a local disk or pack it into shards.{search}"
        )
    each = max(1, loader.workers)
    needed = each * HEADROOM * wanted_fps / (ceiling or point.fps or wanted_fps)
    workers = max(loader.workers + 1, min(math.ceil(needed), _MOST_WORKERS))
    return f"Try {_setting(size, workers)} (now {loader.workers}).{search}"


def _setting(size: Evidence, workers: int) -> str:
    is_own = size.built.loader.kind == "ready"
    return f"num_workers={workers} in the DataLoader" if is_own else f"--workers {workers}"
