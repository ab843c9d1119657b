"""--cuda-graphs in the real training step, with torch's graph manager replaced by a double."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor import cudagraph_trees, cudagraph_utils
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager, ExecutionState

from scalebench import ScalebenchError, UsageError, Workload
from scalebench.rank.device import Device
from scalebench.rank.feed import Batch
from scalebench.rank.trainer import Trainer
from scalebench.rank.wrap import Replica
from scalebench.settings.plan import Plan
from scalebench.sweep.requests import make_request
from tests.devices.test_choices import plan_for


class Manager:
    """As torch's: a shape is run plainly, recorded in a later generation, and then replayed."""

    get_curr_generation = staticmethod(CUDAGraphTreeManager.get_curr_generation)

    def __init__(self):
        self.generations = {}
        self.current_gen, self.path_state = -1, ExecutionState.NONE

    def run(self, model, inputs):
        self.current_gen = self.get_curr_generation()
        seen = self.generations.setdefault(len(inputs), set())
        seen.add(self.current_gen)
        states = {1: ExecutionState.WARMUP, 2: ExecutionState.RECORDING}
        self.path_state = states.get(len(seen), ExecutionState.EXECUTION)
        return model(inputs)


@pytest.fixture
def train(monkeypatch):
    manager = Manager()
    monkeypatch.setattr(cudagraph_trees, "get_manager", lambda index, create: manager)
    monkeypatch.setitem(counters["inductor"], "cudagraph_skips", 0)
    monkeypatch.setattr(cudagraph_trees.MarkStepBox, "mark_step_counter", 0)
    real_compile = torch.compile

    def run(warmup=2, sizes=(4,) * 5, call=Manager.run, grad_accum=1):
        def compile(model, **how):
            # The real one checks the options, and compiles nothing until it is called.
            real_compile(model, **how)
            assert how["fullgraph"] and how["options"]["triton.cudagraphs"]
            return lambda inputs: call(manager, model, inputs)

        monkeypatch.setattr(torch, "compile", compile)
        request = make_request("tiny", cuda_graphs=True, grad_accum=grad_accum)
        rank = SimpleNamespace(device=Device(), group=None, request=request, plan=Plan())
        workload = Workload(torch.nn.Linear(1, 1), None, lambda model, batch: model(batch).sum())
        clock = rank.device.clock(lambda step: None)
        trainer = Trainer(workload, Replica(workload.model, rank), rank, clock)
        for number, size in enumerate(sizes):
            source = itertools.repeat(Batch(torch.ones(size, 1), size, 0))
            trainer.step("warmup" if number < warmup else "real", source)
        return clock.recorded, manager

    return run


def test_accumulated_batches_share_a_generation(train):
    steps, manager = train(grad_accum=3)
    assert steps == len(manager.generations[4]) == 5


@pytest.mark.parametrize("given", [{"warmup": 1}, {"sizes": (4, 4, 4, 3)}])
def test_a_step_that_is_still_being_captured_is_not_measured(train, given):
    with pytest.raises(ScalebenchError, match="still capturing"):
        train(**given)


def test_a_graph_that_torch_skips_fails_with_torchs_reason(train):
    def skips_a_part(manager, model, inputs):
        cudagraph_utils.log_cudagraph_skip_and_bump_counter("skipping cudagraphs due to\n cpu")
        return manager.run(model, inputs)

    with pytest.raises(ScalebenchError, match="skipping cudagraphs due to cpu"):
        train(call=skips_a_part)


def test_a_silent_return_to_eager_fails(train):
    def gives_up(manager, model, inputs):
        return manager.run(model, inputs) if len(inputs) == 4 else model(inputs)

    with pytest.raises(ScalebenchError, match="ran no graph"):
        train(sizes=(4, 4, 4, 3), call=gives_up)


def test_it_is_refused_where_it_cannot_work(cli):
    assert plan_for(cuda_graphs=True).device == "cuda"
    assert make_request("tiny", cuda_graphs=True).compile
    with pytest.raises(UsageError, match="--strategy fsdp"):
        make_request("tiny", cuda_graphs=True, strategy="fsdp")
    outcome = cli("run", "tiny", "--device", "cpu", "--cuda-graphs")
    assert outcome.code == 2 and "--cuda-graphs needs a CUDA device" in outcome.said
