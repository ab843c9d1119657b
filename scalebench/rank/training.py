"""Trains a workload in our own loop, through the windows that the schedule gives."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager

from msgspec.structs import replace

from scalebench.rank import cache, fingerprint, host_waits, overrides, own_costs, pacing, profiling
from scalebench.rank.built_at import hook_building
from scalebench.rank.checks import describe_workload
from scalebench.rank.clock import Clock, HostClock
from scalebench.rank.collectives import record_link
from scalebench.rank.counting.settling import Stated
from scalebench.rank.counting.workloads import WorkloadCount
from scalebench.rank.emulation.readers import FeedAmongOthers
from scalebench.rank.epochs import whole_epochs
from scalebench.rank.feed import POOL_BATCHES, Batch, Feed
from scalebench.rank.flops import flops_per_sample
from scalebench.rank.loaders import make_loader
from scalebench.rank.nested_tensors import size_bytes, tensors
from scalebench.rank.reader import ReaderTimer
from scalebench.rank.runtime import JoinedRank
from scalebench.rank.schedule import Schedule
from scalebench.rank.specs import Spec
from scalebench.rank.stages.timing import StageTimer
from scalebench.rank.target.rates import with_scaled_rate
from scalebench.rank.target.validation import Validation
from scalebench.rank.trained import parameters_of
from scalebench.rank.trainer import Trainer
from scalebench.rank.verify.generators import digest
from scalebench.rank.whole_graphs import WholeGraphs
from scalebench.rank.wrap import LocalBatchNorms, wrap
from scalebench.records import INPUT_STEPS, Finished, FirstBatch, Inputs, Kept, Window

_READER_S = 0.5


def train(rank: JoinedRank) -> Finished:
    return WorkloadDriver(rank).run()


class WorkloadDriver:
    owns_loop = True
    steps_to_empty_queue = 0
    clock: Clock

    def __init__(self, rank: JoinedRank) -> None:
        self.rank, self.request, self.group = rank, rank.request, rank.group
        own_costs.hook_compiling()
        own_costs.hook_collectives_in_loss(lambda: self.clock)
        hook_building()
        self.stages = StageTimer(rank)
        self.workload = workload = rank.build_workload()
        self.schedule: Schedule = Schedule(rank, self)
        self.is_reference = rank.trial.task == "reference"
        parallel = rank.trial.devices > 1
        # FSDP always gathers its weights, so only a plain copy can run without collectives,
        # and only a one-device baseline shows that such a copy fits.
        self.is_sharded = parallel and self.request.strategy == "fsdp"
        needs_copy = self.is_sharded and self.schedule.controlled and 1 in rank.plan.sizes
        self.plain_copy = copy.deepcopy(workload.model) if needs_copy else None
        self.clock = rank.device.clock(rank.out.write)
        if isinstance(self.clock, HostClock) and self.clock.synchronize:
            rank.note("This device's events give no times, so each phase waits for the device.")
        self.loader = make_loader(workload, rank)
        feed = FeedAmongOthers if rank.emulator and not workload.pool else Feed
        self.feed = feed(self.loader, workload, rank)
        workload = with_scaled_rate(workload, rank, self.feed.batches_per_epoch())
        replica = wrap(workload.model, workload, rank, parallel)
        self.trainer = self.local_trainer = Trainer(workload, replica, rank, self.clock)
        self.built = describe_workload(
            workload, replica.plain, self.feed, rank, self.trainer.optimizer
        )
        rank.out.write(self.built)
        self.workers = int(self.group.most(self.built.loader.workers))
        self.reader = ReaderTimer(self.feed, self.clock, self.built.loader)
        self.sources: Iterator[Iterator[Batch]] = itertools.repeat(self.feed)
        if goal := self.schedule.goal:
            self.validation = Validation(workload, replica.plain, rank, self.clock, goal)
            epochs = whole_epochs(self.feed, rank, self.clock, goal.max_epochs)
            self.sources = self.validation.between(epochs)
        elif self.request.epochs and not self.is_reference:
            epochs = whole_epochs(self.feed, rank, self.clock, self.request.epochs)
            self.sources = itertools.chain.from_iterable(epochs)
        self.cache = cache.Cache(1, rank.launch_seed, self.workers > 0)
        self.batch_norms: LocalBatchNorms | None = None
        self.graphs = WholeGraphs()
        self.taken: Counter[Window] = Counter()
        self.last: list[Batch] = []
        self.peak_bytes: int | None = None
        self.count: WorkloadCount | None = None
        if self.feed.guesses:
            asked = Stated(
                rank.launch.batch_size, self.request.grad_accum, rank.trial.devices, False
            )
            self.count = WorkloadCount(asked, self.feed.batch_size)

    def run(self) -> Finished:
        rank = self.rank
        self.clock.restart()
        for spec in self.schedule:
            if spec.name == "reader":
                self._read(spec)
            else:
                self._train(spec)
        self._record_count()
        record_link(rank, self.built.gradient_bytes, rank.device)
        flops = None
        if rank.trial.devices == rank.plan.sizes[0] and not self.is_reference:
            flops = flops_per_sample(self.local_trainer, self.last[0])
        self.clock.restart()
        finished = Finished(
            steps=self.clock.recorded,
            peak_memory_bytes=self.peak_bytes,
            flops_per_sample=flops,
            free_is_void=self.schedule.free_is_void,
            transports=self.group.transports(),
        )
        if profiling.is_wanted(rank):
            self.sources = itertools.repeat(self.feed)
            for spec in profiling.specs(rank, self, finished):
                self._train(spec)
            self.feed.close()
        return replace(finished, steps=self.clock.recorded)

    def _train(self, spec: Spec) -> None:
        spec = self.graphs.enter(spec)
        is_local = spec.sync != "gradients"
        trainer = self.local_trainer if is_local else self.trainer
        if self.batch_norms:
            self.batch_norms.switch(is_local)
        sources = self.sources
        if spec.batches == "cache":
            sources = itertools.repeat(self.cache.replay(spec.first))
        # This loop is part of every measured step, so whatever can be is settled before it.
        name, sync, round, keep = spec.name, spec.sync, spec.round, spec.keep
        keep_batches = self.cache.set_aside if name == "warmup" else self.cache.offer
        to_describe = INPUT_STEPS - self.taken["warmup"] - self.taken["real"]
        if name not in ("warmup", "real"):
            to_describe = 0
        taken, emulator = 0, self.rank.emulator
        for source in itertools.islice(sources, spec.steps):
            self.last = trainer.step(name, source, sync, round)
            taken += 1
            if emulator:
                emulator.step_ended()
            if self.count:
                self.count.step_ended(self.clock.recorded + self.clock.unrecorded - 1, self.last)
            if keep:
                keep_batches(self.last)
            if taken <= to_describe:
                self.rank.out.write(Inputs(fingerprint.inputs_of(self.last[0].content)))
            if self.trainer.first_loss is not None:
                self._after_first_step()
        self.taken[name] += taken
        if name == "real" and self.count and self.schedule.controlled and not self.schedule.goal:
            # Now too, so that the figure stands if a later window fails.
            self._record_count()
            self.clock.restart()

    def has_reached_target(self, is_last: bool) -> bool:
        if is_last:
            self.validation.run()
            self._record_count()
        return self.validation.has_reached

    def _read(self, spec: Spec) -> None:
        put = self.rank.device.put
        for _ in range(spec.steps or 0):
            batches = [self.reader.pull("between") for _ in range(self.request.grad_accum)]
            self.cache.offer([b._replace(content=put(b.content), placed=True) for b in batches])

    def _record_count(self) -> None:
        if self.count and self.taken.total():
            self.rank.out.write(self.count.record(has_own_unit=self.workload.count is not None))

    def _after_first_step(self) -> None:
        trainer, inputs = self.trainer, fingerprint.inputs_of(self.last[0].content)
        parameters = list(trainer.replica.plain.parameters())
        self.rank.out.write(
            fingerprint.take(parameters, inputs, trainer.first_loss, trainer.optimizer)
        )
        if self.schedule.goal and self.built.loader.kind == "ready":
            self.rank.out.write(FirstBatch(digest(tensors(self.last[0].content))))
        trainer.first_loss = None
        self.stages.first_step_ended(self.loader)
        overrides.adjust_process(self.rank)
        self.clock.restart()

    def watching_waits(self) -> AbstractContextManager[None]:
        return host_waits.watching(self.rank, self.clock)

    def empty_queue(self) -> float:
        return self.group.most(self.reader.drain()) * self.request.grad_accum

    def size_cache(self, steps: int) -> None:
        device = self.rank.device
        if self.built.loader.kind == "pool":
            steps = min(steps, POOL_BATCHES)
        step_bytes = size_bytes([batch.content for batch in self.last])
        kept = self.cache.resize(steps, step_bytes, device.free_memory_bytes(), self.group)
        # An accelerator's first step holds cuDNN's autotuning, which training does not need.
        if self.rank.plan.device == "cpu" or self.taken.total() > 1:
            self.peak_bytes = device.peak_memory_bytes()
        device.reserve(kept * step_bytes)

    def end_reading(self) -> None:
        rank = self.rank
        if rank.device.where.type == "cpu":
            rank.out.write(Kept(self.cache.size_bytes()))
        if lead := self.clock.lead():
            rank.out.write(lead)
        if peak_bytes := rank.device.peak_memory_bytes():
            # The batches kept for replay are scalebench's, not the job's.
            self.peak_bytes = max(self.peak_bytes or 0, peak_bytes - self.cache.size_bytes())
        if self.schedule.controlled and not self.is_reference and self.built.loader.kind != "pool":
            reading = self.reader.measure(self.group, min(_READER_S, rank.left_s / 10))
            if self.count is None or self.count.bears_out_guesses:
                rank.out.write(reading)
        if self.built.loader.kind != "pool" and (seconds := self.stages.worth_s(self.clock)):
            self.stages.measure(self.loader, self.feed, seconds, rank.device)
        self.feed.close()
        if rank.emulator:
            rank.out.write(rank.emulator.record())
        self.clock.restart()

    def prepare_local_gradients(self) -> bool:
        if self.is_sharded:
            if self.plain_copy is None:
                return False
            replica = wrap(self.plain_copy, self.workload, self.rank, parallel=False)
            trainer = Trainer(self.workload, replica, self.rank, self.clock)
            own = {id(parameter) for parameter in replica.plain.parameters()}
            if not all(id(parameter) in own for parameter in parameters_of(trainer.optimizer)):
                self.rank.note("The optimizer ignores its argument, so no plain copy can train.")
                return False
            for _ in range(pacing.FEWEST_WARMUP):
                trainer.step("between", self.cache.replay())
            self.local_trainer = trainer
            if self.count:
                self.count.forwards.search()
        self.batch_norms = LocalBatchNorms([self.local_trainer.replica.plain])
        return True
