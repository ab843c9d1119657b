"""The real training step and clock, on a simulated device whose answers are known."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from scalebench import Workload
from scalebench.rank.clock import EventClock, HostClock
from scalebench.rank.device import Accelerator
from scalebench.rank.feed import Batch
from scalebench.rank.trainer import Trainer
from scalebench.rank.wrap import Replica
from scalebench.records import PHASES
from scalebench.settings.job import Job
from scalebench.settings.plan import Plan
from scalebench.settings.request import Request
from tests.doubles.device import SimulatedDevice

STEPS = 40


def train(read_ms=0, copy_ms=0, reduce_ms=None, log_ms=0, launch_ms=0):
    """A step is 10 ms of forward, 20 of backward and 2 of optimizer on the device."""
    sim, steps = SimulatedDevice(), []

    def kernel(ms):
        sim.host_works(launch_ms)
        sim.launch(ms)

    class OnHost(torch.Tensor):
        def to(self, device, non_blocking):
            assert non_blocking
            sim.launch(copy_ms)
            return SimpleNamespace(record_stream=lambda stream: None)

    class Optimizer(torch.optim.SGD):
        def step(self):
            kernel(2)

    def on_gradient(_):
        kernel(20)
        if reduce_ms is not None:
            # As DDP does: its callback makes the stream, not the host, wait for the reductions.
            torch.autograd.Variable._execution_engine.queue_callback(lambda: sim.launch(reduce_ms))

    def loss(model, batch):
        kernel(10)
        output = model(torch.ones(1))
        output.register_hook(on_gradient)
        return output.sum()

    def batches():
        while True:
            sim.host_works(read_ms)
            yield Batch(torch.ones(1).as_subclass(OnHost), 8, 0, 1)

    device = Accelerator(torch.device("meta"), sim)
    job = SimpleNamespace(
        device=device, group=None, request=Request(job=Job("built-in", "")), plan=Plan()
    )
    workload = Workload(torch.nn.Linear(1, 1), None, loss, lambda p: Optimizer(p, lr=0))
    replica = Replica(workload.model, job)
    replica.shares_gradients = reduce_ms is not None
    trainer = Trainer(workload, replica, job, device.clock(steps.append))
    source, before = batches(), sim.synchronisations
    for _ in range(STEPS):
        trainer.step("real", source)
        sim.host_works(log_ms)
    assert sim.synchronisations == before
    unread = trainer.clock.unrecorded
    trainer.clock.restart()
    assert len(steps) == STEPS and all(step.loss is not None for step in steps)
    ms = {phase: round(1000 * getattr(steps[-1], f"{phase}_s"), 6) for phase in PHASES}
    return SimpleNamespace(
        ms={p: t for p, t in ms.items() if t}, unread=unread, sim=sim, steps=steps
    )


WORK = {"forward": 10, "backward": 20, "optimizer": 2}


def test_a_host_that_runs_ahead_hides_its_wait_for_data_and_the_copy():
    run = train(read_ms=15, copy_ms=5, log_ms=3)
    assert run.ms == WORK
    assert run.unread > 10


def test_a_starved_device_is_charged_only_the_time_it_stood_idle():
    assert train(read_ms=50).ms == {**WORK, "data": 18}


def test_a_copy_that_nothing_overlaps_is_transfer():
    assert train(read_ms=50, copy_ms=5).ms == {**WORK, "data": 13, "transfer": 5}


def test_slow_logging_is_other_and_not_data():
    assert train(log_ms=45).ms == {**WORK, "other": 13}


def test_the_wait_for_reductions_is_sync_and_not_backward():
    assert train(reduce_ms=7).ms == {**WORK, "sync": 7}


def test_steps_tile_the_time_however_slowly_kernels_are_launched():
    run = train(launch_ms=14, read_ms=1)
    assert 1000 * sum(step.wall_s for step in run.steps) == pytest.approx(run.sim.host_ms)
    for earlier, later in itertools.pairwise(run.steps):
        assert later.end_s - earlier.end_s == pytest.approx(later.wall_s, abs=1e-6)


def test_events_are_used_again_once_they_have_been_read():
    assert train(read_ms=50).sim.events_made < 30


def test_a_device_whose_events_cannot_time_is_waited_for_instead():
    sim = SimulatedDevice()
    device = Accelerator(torch.device("meta", 3), sim)
    assert isinstance(device.clock(print), EventClock)
    sim.Event = lambda enable_timing: SimulatedDevice.Event(sim, enable_timing=False)
    clock = device.clock(print)
    assert isinstance(clock, HostClock) and clock.synchronize
    assert (device.card().uuid, device.peak_memory_bytes()) == ("0000-3", None)
