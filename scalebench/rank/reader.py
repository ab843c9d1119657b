"""The data pipeline with no model behind it: its ceiling, and the search for its best setting."""

import math
import time
from typing import Any

from torch.utils.data import DataLoader

from scalebench.probes import host
from scalebench.rank.checks import describe_workload
from scalebench.rank.clock import DATA, Clock, Facts
from scalebench.rank.device import Device
from scalebench.rank.feed import Batch, Feed
from scalebench.rank.group import Group
from scalebench.rank.loaders import make_loader, with_workers
from scalebench.rank.runtime import JoinedRank, Rank
from scalebench.rank.stages.timing import StageTimer
from scalebench.records import READER_GAIN, Finished, Loader, Reading, Window
from scalebench.workload import Workload

_READING_S = 1.5
_STAGES_S = 1.5
_RECORD_EVERY_S = 0.1
_MAX_WORKERS_IN_ALL = 256


class ReaderTimer:
    """Takes batches and throws them away. It leaves records, so the watchdog sees progress."""

    def __init__(self, feed: Feed, clock: Clock, loader: Loader) -> None:
        self._feed = feed
        self._clock = clock
        self._loader = loader
        self._round = max(1, loader.workers)
        self._pulled = self._recorded = 0
        self._recorded_s = 0.0

    def pull(self, window: Window) -> Batch:
        batch = next(self._feed)
        self._pulled += batch.samples
        now_s = time.monotonic()
        # A fast reader would otherwise write megabytes of records, and be slowed by them.
        if now_s - self._recorded_s > _RECORD_EVERY_S:
            self._clock.mark(DATA)
            samples = self._pulled - self._recorded
            self._clock.end_step(Facts(window, batch.epoch, samples, 0, 0.0), None)
            self._recorded, self._recorded_s = self._pulled, now_s
        return batch

    def _pull_round(self, window: Window) -> int:
        """Workers deliver in bursts, so only whole rounds of them time truly."""
        return sum(self.pull(window).samples for _ in range(self._round))

    def drain(self) -> float:
        """Empties the prefetch queue, and returns the seconds per batch of the round after."""
        for _ in range(self._loader.prefetch):
            self._pull_round("between")
        began_s = time.monotonic()
        self._pull_round("between")
        return (time.monotonic() - began_s) / self._round

    def measure(self, group: Group, seconds: float, threads: int = 1) -> Reading:
        """All ranks at once, each reading on until the last has its figure."""
        group.gather(0)
        self._clock.restart()
        self._pull_round("between")
        # Counted outside the timed part, since the queue fills while the processes are walked.
        runnable_before_s, counted_from_s = host.runnable_seconds(), time.monotonic()
        bytes_before, pulled_before = host.bytes_read(), self._pulled
        self.drain()
        # A rank that began before the others had drained would have the disk to itself.
        for _ in group.until_all_arrive():
            self._pull_round("between")
        began_s, busy_before_s = time.monotonic(), host.cpu_seconds()[0]
        samples = rounds = 0
        while rounds < 2 or time.monotonic() - began_s < seconds:
            samples += self._pull_round("reader")
            rounds += 1
        wall_s, busy_s = time.monotonic() - began_s, _less(host.cpu_seconds()[0], busy_before_s)
        for _ in group.until_all_arrive():
            self._pull_round("between")
        read, disk = (_less(a, b) for a, b in zip(host.bytes_read(), bytes_before, strict=True))
        pulled = self._pulled - pulled_before
        runnable_s = _less(host.runnable_seconds(), runnable_before_s)
        available_s = (time.monotonic() - counted_from_s) * host.usable_cores()
        return Reading(
            workers=self._loader.workers,
            prefetch=self._loader.prefetch,
            threads=threads,
            samples=samples,
            wall_s=wall_s,
            cpu_busy=None if busy_s is None else min(1.0, busy_s / wall_s / host.usable_cores()),
            read_bytes_per_sample=None if read is None else read / pulled,
            disk_bytes_per_sample=None if disk is None else disk / pulled,
            cpu_demand=None if runnable_s is None else runnable_s / available_s,
        )


def _less(after: Any, before: Any) -> Any:
    return None if after is None or before is None else max(after - before, 0)


def search(rank: JoinedRank) -> Finished:
    workload = rank.build_workload()
    loader = make_loader(workload, rank)
    rank.out.write(describe_workload(workload, workload.model, Feed(loader, workload, rank), rank))
    return search_settings(rank, loader, workload, rank.device.clock(rank.out.write), rank.device)


def search_settings(
    rank: Rank, loader: DataLoader[Any], workload: Workload, clock: Clock, device: Device
) -> Finished:
    """Doubles the workers while that helps, tries more prefetch and threads, then samples."""
    seconds = min(_READING_S, rank.left_s / 30)
    rates: dict[int, float] = {}
    if loader.batch_sampler is None:
        rank.note("This loader batches in its own way, so samples were counted from shapes.")

    def read(workers: int, prefetch: int, threads: int = 1) -> float:
        feed = Feed(with_workers(loader, workers, prefetch, threads), workload, rank)
        # Another shuffle each time, or later settings would read what earlier ones had cached.
        feed.epoch = clock.recorded
        reading = ReaderTimer(feed, clock, feed.describe()).measure(rank.group, seconds, threads)
        feed.close()
        rank.out.write(reading)
        return sum(rank.group.gather(reading.samples / reading.wall_s)[0])

    def in_time() -> bool:
        return rank.group.least(rank.left_s) > 0

    cores = host.usable_cores() / rank.trial.devices
    most = max(2, min(max(16, math.ceil(4 * cores)), _MAX_WORKERS_IN_ALL // rank.trial.devices))
    prefetch = loader.prefetch_factor or rank.request.prefetch
    rates[loader.num_workers] = read(loader.num_workers, prefetch)
    workers, flat = 1, 0
    # Two flat doublings, since one can be noise.
    while workers <= most and flat < 2 and (workers <= 2 or in_time()):
        if workers not in rates:
            rates[workers] = read(workers, prefetch)
        fewer = [rate for count, rate in rates.items() if 0 < count < workers]
        flat = flat + 1 if fewer and rates[workers] < READER_GAIN * max(fewer) else 0
        workers *= 2
    best = min(n for n, rate in rates.items() if rate * READER_GAIN >= max(rates.values())) or 1
    if in_time():
        read(best, 2 * prefetch)
        read(best, prefetch, threads=2)
    # With no more workers than cores, as they would evict each other's caches.
    sampled = with_workers(loader, min(loader.num_workers, max(1, int(cores))), prefetch, 1)
    stages, feed = StageTimer(rank), Feed(sampled, workload, rank)
    feed.epoch = clock.recorded
    stages.measure(loader, feed, _STAGES_S, device)
    feed.close()
    return Finished(steps=clock.recorded)
