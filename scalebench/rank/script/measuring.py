"""Measures a script. The script owns the loop, so the end of each step advances the schedule."""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.distributed as dist
from msgspec.structs import replace
from torch.utils.data import DataLoader

from scalebench.errors import UsageError
from scalebench.rank import cache, host_waits, overrides, pacing, places, profiling, torch_internals
from scalebench.rank.clock import OTHER, SYNC, Clock, Facts, HostClock
from scalebench.rank.collectives import record_link
from scalebench.rank.counting.evidence import check_can_stand_for_all, settled
from scalebench.rank.counting.settling import Stated
from scalebench.rank.device import Device
from scalebench.rank.emulation.readers import OtherReaders
from scalebench.rank.feed import Batch
from scalebench.rank.group import reduced_on
from scalebench.rank.nested_tensors import size_bytes
from scalebench.rank.runtime import Rank
from scalebench.rank.schedule import Schedule
from scalebench.rank.script import hoards, inspection
from scalebench.rank.script.batches import Stream
from scalebench.rank.script.controls import ControllingObserver, StopScript
from scalebench.rank.script.observer import Update
from scalebench.rank.specs import Spec
from scalebench.rank.stages.timing import StageTimer
from scalebench.rank.target.metric import PrintedScores
from scalebench.rank.whole_graphs import WholeGraphs
from scalebench.rank.wrap import LocalBatchNorms
from scalebench.records import INPUT_STEPS, Finished, Inputs, Kept, Started, Window
from scalebench.text import humanize


def _read_on(stream: Stream) -> Iterator[Any]:
    """From the script's own workers where it can, as they may have changed since they started."""
    loader = stream.loader
    if stream.threaded:
        # Another thread may be in the midst of the script's iterator.
        loader = copy.copy(loader)
        torch_internals.forget_workers(loader)
    else:
        running = stream.iterator()
        yield from () if running is None else running
    # A subclass's own iteration may have effects on the script.
    is_empty = False
    while not is_empty:
        is_empty = True
        for batch in DataLoader.__iter__(loader):
            is_empty = False
            yield batch


class ScriptDriver:
    owns_loop = False
    token: torch.Tensor

    def __init__(self, rank: Rank) -> None:
        self.rank, self.request, self.group = rank, rank.request, rank.group
        self.observer = ControllingObserver(HostClock(rank.out.write), self._on_step, rank.alive)
        self.device, self.stages = Device(), StageTimer(rank)
        self.workers = self.steps_to_empty_queue = self.steps = 0
        self.cache = cache.Cache(1, rank.launch_seed, from_workers=True)
        self.batch_norms: LocalBatchNorms | None = None
        self.graphs = WholeGraphs()
        self.taken: Counter[Window] = Counter()
        self.last: list[Batch] = []
        self.peak_bytes: int | None = None
        self.is_over = self.is_described = False
        self.before_profile: Finished | None = None
        self.schedule = Schedule(rank, self)
        goal = self.schedule.goal
        self.scores = PrintedScores(rank, goal) if goal else None
        self.most_epochs = goal.max_epochs if goal else self.request.epochs
        self._specs = iter(self.schedule)
        self._begin(next(self._specs))

    @property
    def clock(self) -> Clock:
        return self.observer.clock

    def _begin(self, spec: Spec) -> None:
        spec = self.graphs.enter(spec)
        self.spec, self.steps_left = spec, spec.steps or math.inf
        observer, is_cached = self.observer, spec.batches == "cache"
        observer.keeps_batches = bool(self.schedule.controlled) and not is_cached
        can_replay = is_cached and not self.cache.is_empty
        observer.replay = self.cache.replay(spec.first) if can_replay else None
        if self.batch_norms:
            self.batch_norms.switch(spec.sync != "gradients")
            observer.keep_gradients_local(spec.sync != "gradients")

    def _on_step(self, update: Update) -> None:
        if self.is_over:
            raise StopScript
        observer, spec = self.observer, self.spec
        if self.scores:
            self.scores.read(self.steps)
        self.steps += 1
        self.steps_left -= 1
        if self.steps == 1:
            self._meet_script()
        name, epoch = spec.name, max(1, observer.counter.epoch)
        if self.most_epochs and epoch > self.most_epochs and name in ("warmup", "real"):
            # The first step of the epoch after the last is the sign that the last has ended.
            name, self.steps_left = "between", 0
        if spec.sync == "steps":
            observer.enter(SYNC)
            dist.all_reduce(self.token)
            observer.enter(OTHER)
        facts = Facts(name, epoch, update.samples, 0, update.host_wait_s, spec.round)
        observer.end_step(facts, update)
        self.taken[name] += 1
        if self.rank.emulator:
            self.rank.emulator.step_ended()
        if update.inputs and self.steps <= INPUT_STEPS and spec.name in ("warmup", "real"):
            self.rank.out.write(Inputs(update.inputs))
        self.last, observer.batches = observer.batches, []
        if spec.keep and name == spec.name and self.last:
            self.cache.offer(self.last)
        if self.steps == 1:
            self._after_first_step(update)
        elif spec.batches == "reader":
            self.gradients.step_ended()
        if self.steps == inspection.DESCRIBE_AT:
            self.built = inspection.describe(observer, update)
        if not self.steps_left:
            self._advance()

    def _advance(self) -> None:
        if spec := next(self._specs, None):
            self._begin(spec)
            return
        self.is_over = True
        if self.before_profile:
            raise StopScript
        if self.schedule.controlled and dist.is_initialized():
            # The hooks must not take these for the script's own collectives.
            self.observer.active = False
            record_link(self.rank, self.built.gradient_bytes, self.device)
            self.observer.active = True
        if not profiling.is_wanted(self.rank):
            raise StopScript
        self.before_profile, self.is_over = self.finish(), False
        self._specs = profiling.specs(self.rank, self, self.before_profile)
        self._advance()

    def _meet_script(self) -> None:
        counter = self.observer.counter
        self.device = inspection.device_in_use(self.rank, self.observer.lead())
        self.rank.out.write(Started(self.device.card()))
        # With some frameworks one rank reads for all, so any rank's loader settles it.
        uses_loader = self.group.most(counter.training is not None)
        if self.request.epochs and not uses_loader:
            raise UsageError("With no DataLoader, epochs cannot be seen.", "Use --steps.")
        if self.request.max_epochs and not uses_loader:
            self.rank.note("With no DataLoader, epochs cannot be seen: --max-epochs has no effect.")

    def _after_first_step(self, update: Update) -> None:
        observer = self.observer
        observer.adopt_models()
        stream = observer.counter.training
        self.stages.first_step_ended(stream.loader if stream else None)
        self.gradients = inspection.GradientWatch(observer)
        self.built = inspection.describe(observer, update)
        self.rank.out.write(inspection.fingerprint_of(observer, update))
        self.collectives_at_start = self.group.collectives()
        observer.traffic.forget_set_up()
        # Now, in case the script ends early and takes its process group with it.
        self.seen = inspection.layout_evidence(observer, self.collectives_at_start)
        observer.is_split = len(self.seen.mesh_peers) > 1
        loader = self.built.loader
        queued_steps = math.ceil(loader.workers * loader.prefetch / self.built.passes)
        self.workers, self.steps_to_empty_queue = map(
            max, self.group.gather(loader.workers, queued_steps)
        )
        self.cache.from_workers = self.workers > 0
        if self.rank.emulator:
            check_can_stand_for_all(self.seen, self.rank.trial.devices)
            if stream := observer.counter.training:
                observer.other_readers = OtherReaders(self.rank, stream.loader, self.built.passes)
        observer.on_accelerator = self.device.where.type != "cpu"
        overrides.adjust_process(self.rank)
        # The first step was timed on the host, as the device was not known until its end.
        observer.clock = self.device.clock(self.rank.out.write).following(observer.clock)

    def watching_waits(self) -> AbstractContextManager[None]:
        return host_waits.watching(self.rank, self.clock)

    def empty_queue(self) -> float:
        self.observer.pause_prefetching()
        return 0.0

    def size_cache(self, steps: int) -> None:
        step_bytes = size_bytes([batch.content for batch in self.last])
        # A script's batches are kept on the host, so the host's memory is what counts.
        kept = self.cache.resize(steps, step_bytes, Device().free_memory_bytes(), self.group)
        cache.reserve_pinned(self.last, kept)

    def has_reached_target(self, is_last: bool) -> bool:
        return bool(self.scores and self.scores.agree(is_last))

    def end_reading(self) -> None:
        self.peak_bytes = self.device.peak_memory_bytes()
        now, before = self.group.collectives(), self.collectives_at_start
        issued = None if now is None or before is None else now - before
        self.seen = inspection.layout_evidence(self.observer, issued)
        self.rank.out.write(Kept(self.cache.size_bytes()))
        if hoard := hoards.largest(self.steps):
            self.rank.out.write(hoard)
        # Now, so that the figure stands if a controlled window fails.
        self._describe()
        self.clock.restart()

    def _describe(self) -> None:
        if self.gradients.close():
            self.built = replace(self.built, habits=(*self.built.habits, "needless-find-unused"))
        self.rank.out.write(self.built)
        if others := self.observer.other_readers:
            self.observer.other_readers = None
            others.close()
        if self.rank.emulator:
            self.rank.out.write(self.rank.emulator.record())
        if lead := self.clock.lead():
            self.rank.out.write(lead)
        self.is_described = True
        self._count()
        self._time_stages()

    def _time_stages(self) -> None:
        observer, stream = self.observer, self.observer.counter.training
        if seconds := self.stages.worth_s(self.clock):
            was_active, observer.active = observer.active, False
            loader, batches = (stream.loader, _read_on(stream)) if stream else (None, iter(()))
            self.stages.measure(loader, batches, seconds, self.device)
            observer.active = was_active

    def _count(self) -> None:
        stated = Stated.of(self.request, self.rank.launch.batch_size, self.rank.trial.devices)
        self.rank.out.write(settled(self.rank, self.observer.tallies, stated, self.seen))

    def prepare_local_gradients(self) -> bool:
        if not self.observer.wrappers:
            self.rank.note("Only DDP's gradient sync can be withheld, and no DDP was seen.")
            return False
        self.batch_norms = LocalBatchNorms(self.observer.wrappers)
        self.token = torch.zeros(1, device=reduced_on(dist.get_backend(), self.device.where))
        return True

    def finish(self) -> Finished:
        """Once the script has been stopped, or has ended by itself."""
        if not self.taken:
            raise UsageError(*inspection.NO_STEP)
        self.clock.restart()
        if self.before_profile:
            return replace(self.before_profile, steps=self.clock.recorded)
        if self.scores and not self.scores.is_over:
            self.scores.read(self.steps)
            self.scores.agree(is_last=True)
        if not self.is_described:
            for place in places.take():
                self.rank.out.write(place)
            self._describe()
        elif self.schedule.controlled:
            self._count()
        return Finished(
            steps=self.clock.recorded,
            peak_memory_bytes=self.peak_bytes or self.device.peak_memory_bytes(),
            transports=self.group.transports(),
            free_is_void=self.schedule.free_is_void,
            late_warmup=0 if self.is_over else self._ended_early(),
        )

    def _ended_early(self) -> int:
        """How many of the warm-up's steps must stand in for a window that never came."""
        warm, real, note = self.taken["warmup"], self.taken["real"], self.rank.note
        epochs = self.observer.counter.epoch
        if self.spec.batches == "cache":
            note("The script ended before its controlled windows did; let it run longer.")
        elif real and not self.most_epochs:
            note(f"The script ended after {humanize.count(real, 'measured step')}.")
        elif real and epochs < (self.request.epochs or 0):
            note(f"The script ended after {humanize.count(epochs, 'epoch')}.")
        if real:
            return 0
        if warm <= pacing.FEWEST_WARMUP or self.request.warmup is not None:
            message = f"The script ended after {humanize.count(warm, 'step')}, within its warm-up."
            raise UsageError(message, "Have it train for longer, or lower --warmup.")
        note("The script ended within its warm-up, so the later half of that is measured.")
        return min(warm - pacing.FEWEST_WARMUP, (warm + 1) // 2)
