"""Decides which window each of a script's steps belongs to, and when it has been seen enough.

The script owns the loop, so the plan is a generator that is advanced at the end of every step.
"""

import math
import weakref
from collections.abc import Generator

import torch
import torch.distributed as dist
from msgspec.structs import replace

from scalebench.errors import UsageError
from scalebench.rank import cache, pacing
from scalebench.rank.clock import OTHER, SYNC, Facts, HostClock
from scalebench.rank.collectives import record_link
from scalebench.rank.device import Device
from scalebench.rank.group import reduced_on
from scalebench.rank.job import BareJob
from scalebench.rank.nested_tensors import size_bytes
from scalebench.rank.script import inspection
from scalebench.rank.script.batches import Hold
from scalebench.rank.script.hooks import before_forward
from scalebench.rank.script.observer import Observer, Update, trained_models
from scalebench.rank.wrap import localise_batch_norms
from scalebench.records import Alive, Expect, Finished, Started, Step, Window
from scalebench.settings import placeholders
from scalebench.text import humanize

Steps = Generator[Window, None, None]
# Ranks agree through a store, which is too slow to do at every step of the warm-up.
_AGREE_EVERY = 4
_DESCRIBE_AT = 3


class Measured(BaseException):
    """Unwinds the script, so that its `finally` blocks run. `except Exception` lets it pass."""


class Director:
    token: torch.Tensor

    def __init__(self, job: BareJob) -> None:
        self.job, self.request, self.group = job, job.request, job.group
        self.observer = Observer(HostClock(self._record), self._on_step, self._alive)
        self.device = Device()
        self.cache: cache.Cache | None = None
        self.explains = self.request.explain or job.trial.task == "reference"
        self.observer.keeps_batches = self.explains
        self.counts: dict[Window, int] = {}
        self.step_s: list[float] = []
        self.recorded = self.wanted = 0
        self.free_is_void = False
        self.peak_bytes: int | None = None
        self._steps = self._plan()
        self.window: Window | None = next(self._steps)

    def _record(self, step: Step) -> None:
        self.recorded += 1
        if not self.counts.keys() - {"warmup"} or self.request.epochs:
            self.step_s.append(step.wall_s)
        self.job.out.write(step)

    def _alive(self) -> None:
        self.job.out.write(Alive())

    def _on_step(self, update: Update) -> None:
        observer, first = self.observer, not self.counts
        if self.window is None:
            raise Measured
        if first:
            self._meet_script()
        if not update.samples and not self.uses_loader:
            update.passes = 1 if update.adversarial else max(1, update.backwards)
            if self.request.global_batch_size or self.request.grad_accum > 1:
                update.passes = self.request.grad_accum
            update.samples = self._stated_batch() * update.passes
        epoch = max(1, observer.ledger.epoch)
        if self.window == "real" and epoch > (self.request.epochs or epoch):
            self.window = "between"
        if self.window == "lockstep":
            observer.enter(SYNC)
            dist.all_reduce(self.token)
            observer.enter(OTHER)
        observer.end_step(Facts(self.window, epoch, update.samples, 0, update.host_wait_s), update)
        self.counts[self.window] = self.counts.get(self.window, 0) + 1
        if self.cache and self.window == "real" and update.batches:
            self.cache.offer(update.batches)
        self.last = update
        if first:
            self._watch_from_here()
        elif self.window in ("warmup", "real"):
            self.gradients.step_ended()
        if sum(self.counts.values()) in (1, _DESCRIBE_AT):
            # Again, as a first step need not be a typical one.
            self.built = inspection.describe(observer, update)
            self.collectives_now = None if first else self.group.collectives()
        self.window = next(self._steps, None)
        if self.window is None:
            raise Measured

    def _meet_script(self) -> None:
        self.device = inspection.device_in_use(self.job, self.observer.lead())
        self.job.out.write(Started(self.device.card()))
        # With some frameworks one rank reads for all, so any rank's loader settles it.
        stream = self.observer.ledger.training
        self.uses_loader = bool(self.group.most(bool(stream and self.observer.ledger.counted)))

    def _watch_from_here(self) -> None:
        observer = self.observer
        for model in trained_models(observer.lead()):
            model.register_forward_pre_hook(before_forward)
            observer.models.append(weakref.ref(model))
        self.gradients = inspection.GradientWatch(observer)
        self.collectives_at_start = self.group.collectives()
        observer.on_accelerator = self.device.where.type != "cpu"
        # The first step was timed on the host, as the device was not known until its end.
        self.group.gather(0)
        observer.clock = self.device.clock(self._record)

    def _stated_batch(self) -> int:
        request = self.request
        is_given = request.batch_size or request.global_batch_size
        if is_given or placeholders.names_batch(request.job.words):
            return self.job.launch.batch_size
        raise UsageError(
            "The script trains on no DataLoader whose batches can be counted.",
            "State its batch with --batch-size or --global-batch-size.",
        )

    def _plan(self) -> Steps:
        if self.request.epochs:
            yield from self._epochs()
        else:
            yield from self._warm_up()
            yield from self._real_window()
        self.observer.clock.restart()
        self.peak_bytes = self.device.peak_memory_bytes()
        if self.explains:
            yield from self._controlled_windows()

    def _warm_up(self) -> Steps:
        given = self.request.warmup
        # The first step shows the device and the loader, and holds the lazy set-up.
        yield "warmup"
        stream = self.observer.ledger.training
        workers = stream.loader.num_workers if stream else 0
        queued = workers * stream.loader.prefetch_factor if stream and workers else 0
        self.workers = int(self.group.most(workers))
        to_empty = int(self.group.most(math.ceil(queued / max(1, self.last.passes))))
        settling = to_empty + max(1, self.workers)
        if given is not None and settling >= given:
            to_empty, settling = 0, min(1, max(given - 1, 0))
        done = 1
        while not (self._is_warm(done) if given is None else done >= given - settling):
            yield "warmup"
            done += 1
        self.wanted = self._choose_steps()
        self.job.out.write(Expect(settling + self.wanted))
        if to_empty and stream and workers:
            self.observer.hold = Hold(stream)
        for _ in range(settling):
            yield "warmup"

    def _is_warm(self, done: int) -> bool:
        if done % _AGREE_EVERY != _DESCRIBE_AT:
            return False
        self.observer.clock.restart()
        over = self.group.least(pacing.warmup_is_over(self.step_s, self.job.left_s))
        self.observer.clock.restart()
        return bool(over)

    def _choose_steps(self) -> int:
        self.observer.clock.restart()
        recent = self.step_s[1:][-max(3, self.workers) :] or self.step_s
        step_s = self.group.most(sum(recent) / len(recent))
        steps = self.job.choose_steps(step_s, 4 if self.explains else 1, self.workers)
        if self.explains:
            step_bytes = size_bytes([batch.content for batch in self.last.batches])
            kept = self.group.least(cache.capacity(step_bytes, Device().free_memory_bytes()))
            self.cache = cache.Cache(min(steps, int(kept)), self.job.launch_seed, self.workers > 0)
            cache.reserve_pinned(self.last.batches, min(steps, int(kept)))
        self.observer.clock.restart()
        return steps

    def _real_window(self) -> Steps:
        for _ in range(self.wanted):
            yield "real"

    def _epochs(self) -> Steps:
        warmup = self.request.warmup or 0
        yield "warmup" if warmup else "real"
        if not self.uses_loader:
            raise UsageError("With no DataLoader, epochs cannot be seen.", "Use --steps.")
        stream = self.observer.ledger.training
        self.workers = int(self.group.most(stream.loader.num_workers if stream else 0))
        self._choose_steps()
        # The first step of the epoch after the last is the sign that the last has ended.
        while "between" not in self.counts:
            yield "warmup" if self.counts.get("warmup", 0) < warmup else "real"
        self.wanted = min(self.counts.get("real", 1), self._choose_controlled_steps())

    def _choose_controlled_steps(self) -> int:
        step_s = self.group.most(sum(self.step_s[1:]) / max(1, len(self.step_s) - 1))
        return self.job.choose_steps(step_s, 3, 0) if self.explains else 0

    def _controlled_windows(self) -> Steps:
        observer = self.observer
        observer.keeps_batches = False
        self.job.out.write(Expect(3 * self.wanted))
        yield from self._window("cached")
        if self.job.trial.devices == 1:
            return
        if dist.is_initialized():
            # The hooks must not take these for the script's own collectives.
            observer.active = False
            record_link(self.job, self.built.gradient_bytes, self.device)
            observer.active = True
        if not observer.wrappers:
            self.job.note("Only DDP's gradient sync can be withheld, and this script uses none.")
            return
        observer.local_gradients = True
        for wrapper in observer.wrappers:
            localise_batch_norms(wrapper)
        self.token = torch.zeros(1, device=reduced_on(dist.get_backend(), self.device.where))
        yield "between"
        before = self.group.collectives() or 0
        yield from self._window("lockstep")
        # The lockstep window has one collective in each step, and the script's own may add to it.
        if self.group.most((self.group.collectives() or 0) - before) >= 2 * self.wanted:
            self.job.note("The script runs collectives of its own, so its ranks cannot run free.")
            return
        before = self.group.collectives() or 0
        yield from self._window("free")
        self.free_is_void = (self.group.collectives() or 0) > before
        recorded = observer.clock.recorded + observer.clock.unrecorded
        for _ in self.group.keep_busy(lambda: observer.clock.recorded >= recorded):
            yield "between"

    def _window(self, window: Window) -> Steps:
        self.group.gather(0)
        self.observer.clock.restart()
        self._rewind()
        yield "between"
        self._rewind()
        for _ in range(self.wanted):
            yield window

    def _rewind(self) -> None:
        if self.cache and not self.cache.is_empty:
            self.observer.replay = self.cache.replay()

    def finish(self) -> Finished:
        """Once the script has been stopped, or has ended by itself."""
        if not self.counts:
            raise UsageError(*inspection.NO_STEP)
        self.observer.clock.restart()
        needless = ("needless-find-unused",) * self.gradients.close()
        self.job.out.write(replace(self.built, habits=(*self.built.habits, *needless)))
        silent = self.collectives_now == self.collectives_at_start is not None
        if silent and self.job.trial.devices > 1:
            self.job.note("The ranks exchanged nothing: this is not data-parallel training.")
        return Finished(
            steps=self.recorded,
            peak_memory_bytes=self.peak_bytes or self.device.peak_memory_bytes(),
            transports=self.group.transports(),
            free_is_void=self.free_is_void,
            late_warmup=self._ended_early() if self.window else 0,
        )

    def _ended_early(self) -> int:
        """How many of the warm-up's steps must stand in for a window that never came."""
        warm, real = self.counts.get("warmup", 0), self.counts.get("real", 0)
        if self.window not in ("warmup", "real"):
            self.job.note("The script ended before its controlled windows did; let it run longer.")
        elif real and not self.request.epochs:
            self.job.note(f"The script ended after {humanize.count(real, 'measured step')}.")
        elif real and self.observer.ledger.epoch < (self.request.epochs or 0):
            self.job.note(
                f"The script ended after {humanize.count(self.observer.ledger.epoch, 'epoch')}."
            )
        if real:
            return 0
        if warm <= pacing.FEWEST_WARMUP or self.request.warmup is not None:
            message = f"The script ended after {humanize.count(warm, 'step')}, within its warm-up."
            raise UsageError(message, "Have it train for longer, or lower --warmup.")
        self.job.note("The script ended within its warm-up, so the later half of that is measured.")
        return min(warm - pacing.FEWEST_WARMUP, (warm + 1) // 2)
