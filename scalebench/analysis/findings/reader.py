"""Whether the reader costs a notable share of the step, and which remedy fits."""

import math
from collections.abc import Iterator

import numpy as np

from scalebench.analysis import stages, stats
from scalebench.analysis.advice import cheaper_samples, sentence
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
from scalebench.analysis.own_costs import waits_for_data_s
from scalebench.records import Built, Counted, Reading
from scalebench.records.stages import DECODING, HAND_OVER, READING, READING_AND_DECODING
from scalebench.results import ReaderStage
from scalebench.text import humanize

_MOST_WORKERS = 64
_SLOWER = 0.75
# A worker's own threads: the main one, the queue's feeder and the descriptor sharer.
_POOL_THREADS = 6


def _share(size: Evidence) -> float | None:
    waits = [waits_for_data_s(real) for real in size.reals]
    timed = size.share_of_step([wait.max(axis=0) for wait in waits])
    measured = size.windows.reader_share()
    if measured is None:
        # No experiment, so go by the timers: every rank waits as long as the latest.
        # A log says nothing of other load.
        disturbance = 0.0 if size.point.log else size.windows.disturbance
        least = max(NOTABLE_UNCONFIRMED, NOTABLE + disturbance)
        return min(1.0, float(timed.mean())) if timed.min() >= least else None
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
        yield _from_log(size, share)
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
    stage = None
    if not copying and (found := _costliest_stage(size, worst if alone else None)):
        stage, part = found
        message += (
            f" Its costliest stage is {stage.name}: {humanize.duration(stage.seconds_per_sample)} "
            f"a sample, {humanize.percent(part)} of the reader's time."
        )
    yield Seen(
        message,
        _copy_advice(size) if copying else _reader_advice(size, wanted_fps, stage),
        rank=worst if alone else None,
        node=node,
        phase="transfer" if copying else "data",
        cost=share,
        where=(stage.where or size.built.loader.where) if stage else None,
    )


def _costliest_stage(size: Evidence, rank: int | None) -> tuple[ReaderStage, float] | None:
    """With its share of all. None if they are too short to be what the ranks wait for."""
    sampled, point = stages.sampled(size.launches, rank), size.point
    if not (found := stages.stages_of(sampled)):
        return None
    total_s = sum(stage.seconds_per_sample for stage in found)
    fetch_s = max(record.wall_s / record.samples for record in sampled)
    assert point.fps and point.step_s and point.phases_s
    samples = point.fps * point.step_s / point.devices
    step_s = max(total_s, fetch_s) * samples / max(1, size.built.loader.workers)
    if step_s < (point.phases_s["data"] or 0) / 3:
        return None
    return found[0], found[0].seconds_per_sample / total_s


def _reads_slowly_alone(size: Evidence, rank: int) -> bool:
    """On a shared disk the wait falls to whoever is served last, and every reader slows."""
    rates = [r.samples / r.wall_s for own in size.launches[0].ranks for r in own.all(Reading)]
    if len(rates) < size.point.devices:
        return True
    others = float(np.median(np.delete(rates, rank)))
    at_baseline = (size.baseline.reader_ceiling_fps or 0) / size.baseline.devices
    return rates[rank] < _SLOWER * others and others >= _SLOWER * at_baseline


def _from_log(size: Evidence, share: float) -> Seen:
    """A log shows the wait, but nothing of the loader or the host that would tell the remedy."""
    point = size.point
    message = f"Waiting for data takes {humanize.percent(share)} of each step, by the log's timer."
    if point.fps and share < 0.9:
        wanted_fps = humanize.number(point.fps / (1 - share))
        message += f" Without that wait FPS would be about {wanted_fps}."
    action = (
        "Give the reader more workers if cores are idle; if they are busy, "
        f"{cheaper_samples(size.may_have_cards)}; and read from a local disk."
    )
    return Seen(message, action, phase="data", cost=share)


def _copy_advice(size: Evidence) -> str:
    cure = (
        "send fewer bytes (uint8, converted on the device), and check the link width with "
        "`scalebench doctor`"
    )
    if size.built.loader.kind == "ready" and not size.built.loader.pinned:
        cure = size.advice.change("pin_memory", True)
        if size.advice.now("pin_memory"):
            cure = "torch pins no dataclass, so give the batch's class a pin_memory() method"
    return f"The copy to the device is the slow part: {cure}."


def _reads_for_all(size: Evidence) -> bool:
    _, *others = (own.first(Built) for own in size.launches[0].ranks)
    # A pipeline's later stages, or the rest of a tensor-parallel group, have nothing to read.
    counted = size.launches[0].ranks[0].first(Counted)
    if counted and counted.layout and counted.layout.data < size.point.devices:
        return False
    return bool(others) and all(seen and seen.loader.kind == "none" for seen in others)


def _stream_cost_growth(size: Evidence) -> float | None:
    """For the job's own stream, if the time to read a sample grows about as the ranks do."""
    loader, more_ranks = size.built.loader, size.point.devices / size.baseline.devices
    if loader.kind != "ready" or loader.samples is not None or more_ranks < 2:
        return None
    first = [timing.data for timing in size.baseline_timings]
    # A reader that keeps up is sampled only as it starts.
    before = stages.sampled(first) or stages.sampled(first, at_start=True)
    before_s, now_s = (
        sum(stage.seconds_per_sample for stage in stages.stages_of(each, with_ranks_part=False))
        for each in (before, stages.sampled(size.launches))
    )
    return now_s / before_s if before_s and now_s >= 0.8 * more_ranks * before_s else None


def _misuse(size: Evidence) -> str | None:
    """The remedy for a reader that is set up so that more workers or cores would not help."""
    point, loader, host = size.point, size.built.loader, size.point.host
    in_all = loader.workers * size.ranks_on_node
    if loader.kind == "none":
        return (
            "Read the next batch in the background, or with a DataLoader and num_workers. Logging "
            "or saving between an update and the next forward pass counts here too."
        )
    if _reads_for_all(size):
        return (
            f"Rank 0 alone reads, for all {point.devices} ranks, so reading does not scale. Give "
            "each rank a DataLoader over its own shards (with Accelerate or Trainer, "
            "dispatch_batches=False)."
        )
    if growth := _stream_cost_growth(size):
        return (
            f"A sample costs {growth:.1f} times what it does on "
            f"{humanize.count(size.baseline.devices, 'device')}, as when every rank reads the "
            "whole stream and keeps its share. Split the files or shards among the ranks before "
            "reading them. If they are split already, the ranks share a limit, such as storage."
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
        cure = "Set OMP_NUM_THREADS=1 and call cv2.setNumThreads(0)."
        is_set = size.request.job.kind == "script" and size.plan.threads == 1
        if is_set or size.machines[0].environ.get("OMP_NUM_THREADS") == "1":
            cure = "Limit the pools of the reader's libraries, as with cv2.setNumThreads(0)."
        return (
            f"Each worker runs {threads:.0f} threads, {threads * in_all:.0f} in all on "
            f"{size.cores:g} cores. {cure}"
        )
    return None


def _reader_advice(size: Evidence, wanted_fps: float, stage: ReaderStage | None) -> str:
    if misuse := _misuse(size):
        return misuse
    if stage and stage.name == HAND_OVER:
        return "Have the collate function return a few tensors, not arrays or many small objects."
    point, now = size.point, size.built.loader.workers
    most, ceiling = _most_workers(size), point.reader_ceiling_fps
    cheaper = _cheaper(size, stage)
    cores = humanize.count(size.cores, "core")
    readings = (r for launch in size.launches for r in launch.ranks[0].all(Reading))
    busy = stats.mean(reading.cpu_busy for reading in readings)
    others = (point.host.other_load_cores or 0) / size.cores
    # With no reading of the reader alone, the cores may be busy with the model.
    is_full = size.cores_saturated and most < 4 * max(1, now)
    if busy is not None:
        is_full = busy - others >= SATURATED
    if is_full and not now and ceiling and not size.cores_saturated:
        return (
            f"To read during the step, for up to {humanize.number(min(ceiling, wanted_fps))} FPS, "
            f"{size.advice.change('workers', 1)} (now 0). The reader keeps all {cores} busy by "
            f"then. {sentence(cheaper, 'add cores')}"
        )
    if is_full or most <= now:
        return (
            f"The reader computes, and of {cores} none is spare, so more workers will not help. "
            + sentence(cheaper, "add cores")
        )
    search = f"`scalebench reader` with --gpus {size.ranks_on_node} searches for the best setting."
    first = size.baseline.reader_ceiling_fps
    if ceiling and first and ceiling / point.devices < _SLOWER * first / size.baseline.devices:
        return (
            "Each reader slows as readers are added while cores stay idle, so they share a limit, "
            f"most likely storage. Copy the data to a local disk or pack it into shards. {search}"
        )
    needed = math.ceil(max(1, now) * HEADROOM * wanted_fps / (ceiling or point.fps or wanted_fps))
    # No more than `scalebench reader` would try, as each worker also takes memory.
    sensible = min(max(16, int(4 * size.cores / size.ranks_on_node)), _MOST_WORKERS)
    workers = min(max(now + 1, min(needed, sensible)), most)
    more = f"{size.advice.change('workers', workers)} (now {now})"
    if workers < needed and workers == most:
        return f"{sentence(more)} With {cores} no more can run, so also {cheaper}. {search}"
    return f"{sentence(more, cheaper) if stage else sentence(more)} {search}"


def _cheaper(size: Evidence, stage: ReaderStage | None) -> str:
    if stage is None or stage.name in (DECODING, READING_AND_DECODING):
        return cheaper_samples(size.may_have_cards)
    if stage.name == READING:
        return "keep the data on a local disk, packed into large files"
    return f"make {stage.name} cheaper"


def _most_workers(size: Evidence) -> int:
    """Unless a worker is known to wait, it is taken to need a core."""
    each = stages.cores_per_worker(stages.sampled(size.launches))
    if each is None and size.own_cores is not None:
        each = size.own_cores / size.ranks_on_node / max(1, size.built.loader.workers)
    return stages.most_workers(size.cores, size.ranks_on_node, 1 if each is None else each)
