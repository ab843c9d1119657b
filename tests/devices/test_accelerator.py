"""Where a real accelerator's torch behaves unlike the CPU's."""

import dataclasses
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode

from scalebench import Workload
from scalebench.analysis.peaks import peak_tflops
from scalebench.rank import cache, discover, flops
from scalebench.rank.clock import FORWARD, Facts
from scalebench.rank.device import Accelerator, describe_card
from scalebench.rank.feed import Batch
from scalebench.rank.nested_tensors import pinned
from scalebench.rank.script import inspection
from scalebench.rank.trainer import Trainer
from scalebench.rank.wrap import Replica
from scalebench.settings.job import Job
from scalebench.settings.plan import Plan, Trial
from scalebench.settings.request import Request
from scalebench.sweep.requests import make_request
from tests.doubles.device import SimulatedCards


def test_a_scripts_card_is_measured_though_the_script_never_made_it_current(monkeypatch):
    module, steps = SimulatedCards(2), []
    module.peaks = [0, 9000]
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    job = Mock(plan=Plan(device="cuda", device_ids=(0, 1)), trial=Trial("train", 1))
    job.group = Mock(size=1, gather=lambda own: [[own]])
    optimizer = Mock(param_groups=[{"params": [Mock(device=torch.device("cuda:1"))]}])
    device = inspection.device_in_use(job, optimizer)
    assert module.peaks == [0, 0]

    clock = device.clock(steps.append)
    module.cards[1].launch(10)
    module.peaks[1] = 500
    clock.mark(FORWARD)
    clock.end_step(Facts("real", 1, 1, 0, 0.0), None)
    clock.restart()
    assert (steps[0].forward_s, device.peak_memory_bytes()) == (0.01, 500)
    assert module.cards[0].synchronisations == 0


def test_the_peak_leaves_out_the_first_steps_autotuning():
    module, needs = SimulatedCards(1), iter([9000, 500, 400])

    def loss(model, batch):
        module.peaks[0] = max(module.peaks[0], next(needs))
        return model(batch).sum()

    device = Accelerator(torch.device("meta", 0), module)
    job = SimpleNamespace(
        device=device, group=None, request=Request(job=Job("built-in", "")), plan=Plan()
    )
    workload = Workload(torch.nn.Linear(1, 1), None, loss, lambda p: Mock())
    trainer = Trainer(workload, Replica(workload.model, job), job, device.clock(Mock()))
    peaks = []
    for _ in range(3):
        trainer.step("warmup", iter([Batch(torch.ones(1), 1, 0, placed=True)]))
        peaks.append(device.peak_memory_bytes())
    assert peaks == [9000, 500, 500]


def test_a_card_that_refuses_to_tell_its_free_memory_has_none_to_tell():
    module = SimulatedCards(1)
    device = Accelerator(torch.device("meta", 0), module)
    assert device.free_memory_bytes() is None
    module.mem_get_info = Mock(side_effect=RuntimeError)
    assert device.free_memory_bytes() is None


def test_a_uuid_that_cards_share_names_none_of_them():
    module = SimulatedCards(3)
    module.get_device_properties = lambda index: SimpleNamespace(uuid="aab"[index])
    assert [describe_card(module, index).uuid for index in range(3)] == [None, None, "b"]


@pytest.mark.parametrize(("hip", "library"), [(None, "cudnn"), ("7.0", "miopen")])
def test_discovery_believes_the_runtime_and_outlives_a_wrong_cudnn(monkeypatch, hip, library):
    module = SimulatedCards(8)
    module.is_bf16_supported = lambda including_emulation=True: including_emulation
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", lambda: setattr(module, "cards", module.cards[:1]))
    monkeypatch.setattr(torch.backends.cudnn, "version", Mock(side_effect=RuntimeError))
    monkeypatch.setattr(dist, "is_nccl_available", lambda: False)
    monkeypatch.setattr(discover, "_try_kernel", lambda *_: None)
    hardware = discover.discover(make_request("tiny", device="cuda", backend="gloo"))
    assert (len(hardware.cards), hardware.versions[library]) == (1, "incompatible")
    assert not hardware.bf16 and not discover._has_bf16("xpu")


def test_only_dense_host_tensors_are_pinned(monkeypatch):
    def pin_memory(tensor):
        assert tensor.is_cpu and not tensor.is_sparse
        return torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor) + 1

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    Pair = dataclasses.make_dataclass("Pair", ["expanded", "others"])
    others = [torch.zeros(2, device="meta"), torch.zeros(2).to_sparse()]
    result = pinned(Pair(torch.zeros(1).expand(3), others))
    assert result.expanded.tolist() == [1, 1, 1]
    assert all(after is before for after, before in zip(result.others, others, strict=True))


def test_pinned_blocks_are_got_beforehand_for_the_batches_to_be_kept(monkeypatch):
    images, labels, empty = torch.zeros(5), torch.zeros(2), Mock()
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: tensor is images)
    monkeypatch.setattr(torch, "empty", empty)
    cache.reserve_pinned([Batch([images, labels], 1, 0)], 3)
    assert [call.args for call in empty.call_args_list] == [(20,)] * 3


def test_fused_recurrent_kernels_count_as_their_matrix_products():
    model, batch = torch.nn.LSTM(4, 8, num_layers=2, bidirectional=True), torch.zeros(5, 3, 4)
    forward = 2 * 5 * 3 * sum(p.numel() for p in model.parameters() if p.dim() == 2)
    trainer = Mock(loss=lambda model, batch: model(batch), replica=Mock(plain=model))
    assert flops.flops_per_sample(trainer, Batch(batch, 3, 0)) == forward

    weights = [p.detach().to("meta") for p in model.parameters()]
    state = torch.zeros(4, 3, 8, device="meta")
    with FlopCounterMode(display=False, custom_mapping=flops._FORMULAS) as counter:
        torch.ops.aten._cudnn_rnn(
            batch.to("meta"), weights, 4, None, state, state, 2, 8, 0, 2, False, 0, False, True, [],
            None,
        )  # fmt: skip
    assert counter.get_total_flops() == forward


@pytest.mark.parametrize("name", ["GRID A100-4C", "NVIDIA L40S-12Q", "NVIDIA A100 MIG 1g.5gb"])
def test_a_share_of_a_card_has_no_peak(name):
    assert peak_tflops(name, "bf16") is None
    assert peak_tflops("NVIDIA A100-SXM4-80GB", "bf16") == 312
