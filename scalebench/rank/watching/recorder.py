"""Follows a watched process from the import of torch to its exit, with the recording hooks alone.

It adds no collective, draws no random number, and waits for no other process. After an error of
its own it stops recording, and the job goes on.
"""

import multiprocessing.util
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import get_worker_info

from scalebench.rank import places, torch_internals
from scalebench.rank.clock import OTHER, EventClock, Facts, HostClock
from scalebench.rank.device import Accelerator, Device
from scalebench.rank.faults import describe_fault
from scalebench.rank.patching import contain_errors, contained, patch
from scalebench.rank.script import hooks, inspection
from scalebench.rank.script.observer import Observer, Update
from scalebench.rank.watching.writer import Writer
from scalebench.records import INPUT_STEPS, Finished, Hardware, Inputs, Note
from scalebench.records.watching import Shown

_MOST_UNWRITTEN = 200_000
_EXIT_WAIT_S = 5.0
_LAST_EVENTS_S = 0.02
_RANK_VARIABLES = (("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))


def _rank_and_size() -> tuple[int, int]:
    if dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    for rank, size in _RANK_VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


class Recorder:
    def __init__(self, watcher: str) -> None:
        self._writer = writer = Writer(Path(watcher), self._give_up)
        self.observer = Observer(HostClock(writer.steps.append), self._on_step, self._on_alive)
        self.observer.tallies = writer.tallies
        self._device = Device()
        self._is_off = self._is_searching = False
        self._shows_at = 1
        contain_errors(self._give_up)
        hooks.install_idle_hooks(self.observer)
        patch("__init__", torch.optim.Optimizer, switch=self.observer)(self._on_optimizer)
        patch("capture_begin", torch.cuda.CUDAGraph)(partial(self._on_capture, True))
        patch("capture_end", torch.cuda.CUDAGraph)(partial(self._on_capture, False))
        os.register_at_fork(after_in_child=self._on_fork)

    def hook_saving(self, home: Any, *names: str) -> None:
        hooks.hook_saving(self.observer, [home], *names)

    def _give_up(self, error: Exception) -> None:
        if not self._is_off:
            self._is_off, self.observer.active = True, False
            self._writer.records.append(Note(f"Recording stopped early, after {error!r}."))
            self._writer.stop()

    def _on_fork(self) -> None:
        """A child of a process that has not trained may be a rank."""
        self._is_off |= self.observer.steps > 0
        self.observer.active = not self._is_off

    def _on_optimizer(self, call: Any, /, *args: Any, **kwargs: Any) -> None:
        """Launchers and other programs import torch too, and their modules are left alone."""
        call(*args, **kwargs)
        if get_worker_info() is not None:
            self.observer.active = False
        elif not self._is_searching:
            self._is_searching = True
            hooks.follow_training(self.observer)

    def _on_capture(self, begins: bool, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """An event or a copy of ours would become part of the graph, or spoil its capture."""
        self.observer.active = False
        try:
            return call(*args, **kwargs)
        finally:
            self.observer.active = not (begins or self._is_off)

    def _on_alive(self) -> None:
        self._writer.alive_s = time.monotonic()

    def _on_step(self, update: Update) -> None:
        observer = self.observer
        if update.loss is not None and not (update.loss.is_cpu or observer.on_accelerator):
            # To read it would make the host wait for the device.
            update.loss = None
        epoch = observer.counter.epoch or 1
        observer.end_step(Facts("real", epoch, 0, 0, update.host_wait_s), update)
        if observer.steps <= INPUT_STEPS or observer.steps == self._shows_at:
            self._inspect(update)
        if len(self._writer.steps) > _MOST_UNWRITTEN:
            raise TimeoutError("the run's disk has long taken no data")

    def _inspect(self, update: Update) -> None:
        observer, write = self.observer, self._writer.records.append
        if observer.steps == 1:
            self._begin(update)
        if observer.steps in (1, inspection.DESCRIBE_AT):
            write(inspection.describe(observer, update))
        if update.inputs:
            write(Inputs(update.inputs))
        if observer.steps == self._shows_at:
            now, before = torch_internals.collectives_issued(), self._collectives_at_start
            issued = None if now is None or before is None else now - before
            seen = inspection.layout_evidence(observer, issued)
            observer.is_split = len(seen.mesh_peers) > 1
            write(Shown(observer.steps, seen))
            # Weights that are averaged only now and then show late that they are shared.
            if observer.steps < INPUT_STEPS or not seen.is_wrapped:
                self._shows_at *= 2
        if observer.steps == 1:
            self._start_writer()
            # All this belongs to the start-up.
            observer.clock.restart()

    def _begin(self, update: Update) -> None:
        observer = self.observer
        if not observer.is_in_own_thread():
            raise RuntimeError(f"a step in {threading.current_thread().name}, which is not timed")
        observer.adopt_models()
        self._writer.records.append(inspection.fingerprint_of(observer, update))
        self._collectives_at_start = torch_internals.collectives_issued()
        observer.traffic.forget_set_up()
        places.take()
        where = inspection.place_of(observer.lead())
        if where.type != "cpu":
            self._device = Accelerator(where, torch.get_device_module(where.type))
            clock = self._device.clock(self._writer.steps.append)
            if isinstance(clock, EventClock):
                observer.clock, observer.on_accelerator = clock, True
            else:
                self._writer.records.append(Note("The phases are the host's, not the device's."))

    def _start_writer(self) -> None:
        (rank, devices), card = _rank_and_size(), self._device.card()
        backend = str(dist.get_backend()) if dist.is_initialized() else ""
        versions = {"torch": str(torch.__version__)}
        self._writer.start(
            rank=rank,
            devices=devices,
            node=int(os.environ.get("GROUP_RANK", 0)),
            threads=torch.get_num_threads(),
            card=card,
            hardware=Hardware(self._device.where.type, backend, (), False, versions),
        )
        # Unlike atexit, this also runs in a process that multiprocessing has forked.
        multiprocessing.util.Finalize(None, contained(self._finish), exitpriority=0)

    def _finish(self) -> None:
        observer, writer = self.observer, self._writer
        try:
            if observer.active:
                # Evaluation and saving may follow the last step.
                observer.enter(OTHER)
                observer.active = False
                observer.clock.end_step(Facts("between", 0, 0, 0, 0.0), None)
                if observer.clock.unrecorded:
                    # Not by synchronising, which never returns after a failed collective.
                    time.sleep(_LAST_EVENTS_S)
                    observer.clock.harvest()
                if isinstance(error := getattr(sys, "last_value", None), Exception):
                    writer.records.append(describe_fault(error, time.monotonic()))
                peak_bytes = self._device.peak_memory_bytes()
                writer.records.append(Finished(steps=observer.steps, peak_memory_bytes=peak_bytes))
        finally:
            writer.stop(_EXIT_WAIT_S)
