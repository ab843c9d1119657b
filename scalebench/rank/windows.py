"""A training launch: warm-up, the real window, and the windows that each take a cause away."""

import copy
import time

from scalebench.errors import UsageError
from scalebench.rank import cache, pacing
from scalebench.rank.checks import describe_workload
from scalebench.rank.clock import HostClock
from scalebench.rank.collectives import record_link
from scalebench.rank.epochs import whole_epochs
from scalebench.rank.feed import POOL_BATCHES, Batch, Feed, make_loader
from scalebench.rank.flops import flops_per_sample
from scalebench.rank.job import Job
from scalebench.rank.nested_tensors import size_bytes
from scalebench.rank.reader import Puller
from scalebench.rank.script.inspection import parameters_of
from scalebench.rank.trainer import Ranks, Trainer
from scalebench.rank.wrap import localise_batch_norms, wrap
from scalebench.records import Expect, Finished, Window

_READER_S = 0.5


def train(job: Job) -> Finished:
    return _Measurement(job).run()


class _Measurement:
    def __init__(self, job: Job) -> None:
        self.job, self.request, self.group = job, job.request, job.group
        self.workload = workload = job.build_workload()
        self.parallel = job.trial.devices > 1
        self.is_reference = job.trial.task == "reference"
        self.controlled: list[Window] = []
        if self.request.explain or self.is_reference:
            self.controlled = ["cached", "lockstep", "free"] if self.parallel else ["cached"]
        self.spare_model = None
        if self.parallel and self.request.strategy == "fsdp" and self.controlled:
            # FSDP always gathers its weights, so only a plain copy can run without collectives,
            # and only a one-device baseline shows that such a copy fits.
            if 1 in job.plan.sizes:
                self.spare_model = copy.deepcopy(workload.model)
            else:
                self.controlled = ["cached"]
        self.clock = job.device.clock(job.out.write)
        if isinstance(self.clock, HostClock) and self.clock.synchronize:
            job.note("This device's events give no times, so each phase waits for the device.")
        self.feed = Feed(make_loader(workload, job), workload, job)
        replica = wrap(workload.model, workload, job, self.parallel)
        self.trainer = Trainer(workload, replica, job, self.clock)
        optimizer = self.trainer.optimizer
        self.built = describe_workload(workload, replica.plain, self.feed, job, optimizer)
        job.out.write(self.built)
        self.loader = self.built.loader
        self.puller = Puller(self.feed, self.clock, self.loader)
        self.last: list[Batch] = []
        self.free_is_void = False

    def run(self) -> Finished:
        job = self.job
        self.group.gather(0)
        self.clock.restart()
        if self.is_reference:
            steps = self._gather_without_training(self._warm_up())
        else:
            steps = self._epochs() if self.request.epochs else self._real_window(self._warm_up())
        self.clock.restart()
        peak_bytes = job.device.peak_memory_bytes()
        if peak_bytes:
            # The batches kept for replay are scalebench's, not the job's.
            peak_bytes = max(self.peak_before_bytes, peak_bytes - self.cache.size_bytes())
        if self.controlled and not self.is_reference and self.loader.kind != "pool":
            job.out.write(self.puller.measure(self.group, min(_READER_S, job.left_s / 10)))
        self.feed.close()
        if self.controlled:
            self._controlled_windows(steps)
        record_link(job, self.built.gradient_bytes, job.device)
        flops = None
        if job.trial.devices == job.plan.sizes[0] and not self.is_reference:
            flops = flops_per_sample(self.trainer, self.last[0])
            self.clock.restart()
        return Finished(
            steps=self.clock.recorded,
            peak_memory_bytes=peak_bytes,
            flops_per_sample=flops,
            free_is_void=self.free_is_void,
            transports=self.group.transports(),
        )

    def _warm_up(self) -> float:
        """Returns the slowest rank's time for a step. Ends where the steps to settle begin."""
        given = self.request.warmup
        step_s: list[float] = []
        while given is None or len(step_s) < given - self._settling_steps():
            self.last = self.trainer.step("warmup", self.feed)
            self.clock.restart()
            assert self.clock.last
            walls, lefts = self.group.gather(self.clock.last.wall_s, self.job.left_s)
            step_s.append(max(walls))
            if given is None and pacing.warmup_is_over(step_s, min(lefts)):
                if not pacing.is_steady(step_s):
                    self.job.note("The time budget cut the warm-up short.")
                break
        recent = step_s[1:][-3:] or step_s or [0.0]
        return sum(recent) / len(recent)

    def _settling_steps(self) -> int:
        """The last of the warm-up: they put the workers and the device's queue in their stride."""
        steps = max(1, self.loader.workers)
        given = self.request.warmup
        # Two steps go before them where they can, since the first says nothing of the pace.
        return steps if given is None else max(0, min(steps, given - 1 - (given > 2)))

    def _new_cache(self, steps: int) -> cache.Cache:
        step_bytes = size_bytes([batch.content for batch in self.last])
        fits = cache.capacity(step_bytes, self.job.device.free_memory_bytes())
        kept = min(steps, fits, POOL_BATCHES if self.loader.kind == "pool" else steps)
        kept = int(self.group.least(kept)) if self.controlled else 0
        # An accelerator's first step holds cuDNN's autotuning, which training does not need.
        is_typical = (
            self.job.plan.device == "cpu" or self.clock.recorded + self.clock.unrecorded > 1
        )
        self.peak_before_bytes = (self.job.device.peak_memory_bytes() or 0) * is_typical
        self.job.device.reserve(kept * step_bytes)
        return cache.Cache(kept, self.job.launch_seed, self.loader.workers > 0)

    def _real_window(self, step_s: float) -> int:
        settling = self._settling_steps()
        if settling and self.loader.workers:
            # Set-up has let the prefetch queue fill, which would flatter a slow reader.
            batch_s = self.group.most(self.puller.drain())
            step_s = max(step_s, batch_s * self.request.grad_accum)
        steps = self.job.choose_steps(step_s, 1 + len(self.controlled), self.loader.workers)
        if self.last:
            self.cache = self._new_cache(steps)
        self.job.out.write(Expect(settling + steps * (1 + len(self.controlled))))
        self.clock.restart()
        for _ in range(settling):
            self.trainer.step("warmup", self.feed)
        for _ in range(steps):
            # With no warm-up, a batch's size is not known until now.
            first, self.last = not self.last, self.trainer.step("real", self.feed)
            if first:
                self.cache = self._new_cache(steps)
            self.cache.offer(self.last)
        return steps

    def _gather_without_training(self, step_s: float) -> int:
        steps = self.job.choose_steps(step_s, 1, 0)
        self.cache = self._new_cache(steps)
        for _ in range(steps):
            batches = [self.puller.pull("between") for _ in range(self.request.grad_accum)]
            put = self.job.device.put
            self.cache.offer([b._replace(content=put(b.content), placed=True) for b in batches])
        return steps

    def _epochs(self) -> int:
        """Whole passes, from the first batch of the first."""
        warmup = self.request.warmup or 0
        began_s = time.monotonic()
        done = 0
        for done, source in enumerate(whole_epochs(self.feed, self.job, self.clock), 1):
            self.last = self.trainer.step("real" if done > warmup else "warmup", source)
            if done == 1:
                self.cache = self._new_cache(pacing.MAX_STEPS)
            if done > warmup:
                self.cache.offer(self.last)
        if done <= warmup:
            message = f"The epochs held {done} steps, and none was left to measure."
            raise UsageError(message, "Use more data, a smaller batch or less --warmup.")
        self.clock.restart()
        step_s = self.group.most((time.monotonic() - began_s) / done)
        return min(done - warmup, self.job.choose_steps(step_s, max(1, len(self.controlled)), 0))

    def _controlled_windows(self, steps: int) -> None:
        self.job.out.write(Expect(steps * len(self.controlled)))
        self._window("cached", "synchronised", steps)
        if "lockstep" not in self.controlled:
            return
        if self.spare_model is not None:
            plain = wrap(self.spare_model, self.workload, self.job, parallel=False)
            self.trainer = Trainer(self.workload, plain, self.job, self.clock)
            held = parameters_of(self.trainer.optimizer)
            if not {id(p) for p in held} <= {id(p) for p in plain.plain.parameters()}:
                self.job.note("The optimizer ignores its argument, so no plain copy can train.")
                return
            for _ in range(pacing.FEWEST_WARMUP):
                self.trainer.step("between", self.cache.replay())
        localise_batch_norms(self.trainer.replica.plain)
        extra = self._window("lockstep", "lockstep", steps) - steps
        if self.group.most(extra) > 0:
            self.job.note("The workload runs collectives of its own, so its ranks cannot run free.")
            return
        self.free_is_void = self._window("free", "free", steps) > 0

    def _window(self, window: Window, ranks: Ranks, steps: int) -> int:
        """Returns how many collectives the measured steps issued."""
        self.group.gather(0)
        self.clock.restart()
        # One step settles the change: the first unsynchronised forward still broadcasts buffers.
        self.trainer.step("between", self.cache.replay(), ranks)
        before = self.group.collectives() or 0
        source = self.cache.replay()
        for _ in range(steps):
            self.trainer.step(window, source, ranks)
        issued = (self.group.collectives() or 0) - before
        if ranks == "free":
            # A rank that rested would give the slower ones its cores, memory bus and power.
            recorded = self.clock.recorded + self.clock.unrecorded
            for _ in self.group.keep_busy(lambda: self.clock.recorded >= recorded):
                self.trainer.step("between", source, ranks)
        self.clock.restart()
        return issued
