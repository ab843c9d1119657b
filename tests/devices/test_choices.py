"""What is chosen, and what is refused, on hardware that the tests do not have."""

from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace

from scalebench import UsageError
from scalebench.launch import agent_main
from scalebench.probes import host, machine
from scalebench.rank import discover
from scalebench.rank.script import inspection
from scalebench.records import Card, Hardware
from scalebench.settings import environment
from scalebench.settings.plan import Plan, Trial
from scalebench.sweep.defaults import choose
from scalebench.sweep.requests import make_request
from scalebench.text.nccl_lines import transports_in
from tests.doubles.device import SimulatedDevice


def plan_for(cards=8, bf16=True, cores=64, **settings):
    hardware = Hardware("cuda", "nccl", tuple(map(Card, range(cards))), bf16, {})
    host = replace(machine.describe(), cores=cores)
    return choose(make_request("resnet50", **settings), hardware, host, "run")


def test_an_accelerator_gets_the_full_model_in_mixed_precision():
    plan = plan_for(cards=6)
    assert (plan.sizes, plan.precision, plan.notes) == ((1, 2, 4, 6), "bf16", ())
    assert (plan.batch_sizes[6], plan.options["image_size"]) == (128, "224")
    assert (plan.workers, plan.threads) == (9, 1)
    assert plan_for(bf16=False).precision == "fp16"
    assert plan_for(device_ids="7,5").sizes == (1, 2)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cards": 4, "gpus": "1,4,8"}, "only 4 can be seen"),
        ({"device_ids": "7,8"}, "no cuda device 8"),
        ({"bf16": False, "precision": "bf16"}, "--precision fp16"),
        ({"cards": 6, "global_batch_size": 64}, "among 6 devices"),
    ],
)
def test_what_the_hardware_cannot_do_is_refused(settings, said):
    with pytest.raises(UsageError, match=said):
        plan_for(**settings)


@pytest.mark.parametrize(("kind", "backend"), [("npu", "hccl"), ("gcu", "eccl")])
def test_a_plug_in_gets_its_own_backend(monkeypatch, kind, backend):
    module = SimulatedDevice()
    module.is_available, module.device_count = lambda: True, lambda: 2
    monkeypatch.setattr(torch, kind, module, raising=False)
    monkeypatch.setattr(torch, "get_device_module", lambda _: module)
    monkeypatch.setattr(discover, "_try_kernel", lambda *_: None)
    monkeypatch.setattr(dist, "get_default_backend_for_device", Mock(side_effect=ValueError))
    monkeypatch.setattr(dist, "is_backend_available", lambda name: True)
    hardware = discover.discover(make_request("tiny", device=kind))
    assert (hardware.device, hardware.backend, len(hardware.cards)) == (kind, backend, 2)
    assert discover.discover(make_request("tiny", device=kind, backend="gloo")).backend == "gloo"


@pytest.mark.parametrize("initialised", [False, True])
def test_a_build_that_starts_its_device_on_import_is_not_forked(monkeypatch, initialised):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: initialised)
    assert agent_main.import_initialises_device() is initialised


def test_a_card_is_noticed_without_its_driver_unless_it_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setattr(machine.cards, "vendor", lambda: None)
    assert machine.accelerator_present(tmp_path) is None
    slot = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    slot.mkdir(parents=True)
    (slot / "vendor").write_text("0x10de\n")
    (slot / "class").write_text("0x030200\n")
    assert "NVIDIA" in machine.accelerator_present(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.accelerator_present(tmp_path) is None


@pytest.mark.parametrize(("text", "cores"), [("250000 100000\n", 2.5), ("max 100000\n", None)])
def test_a_cgroup_quota_limits_the_cores(tmp_path, text, cores):
    (tmp_path / "cpu.max").write_text(text)
    assert host.quota_cores(tmp_path) == cores


def test_only_channels_tell_nccls_transport():
    log = (
        "h:1:1 [0] NCCL INFO Using network Socket\n"
        "h:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n"
        "h:1:2 [0] NCCL INFO Channel 01 : 0[0] -> 2[2] via SHM/direct/direct\n"
    )
    assert transports_in(log) == ("P2P", "SHM")
    assert transports_in("Channel 00/0 : 1[1] -> 0[0] [receive] via NET/Socket/0") == (
        "NET/Socket",
    )


@pytest.mark.parametrize(
    ("device", "inherited", "expected"),
    [
        ("cuda", {}, {"CUDA_VISIBLE_DEVICES": "2,0"}),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "4, 5,GPU-f"}, {"CUDA_VISIBLE_DEVICES": "GPU-f,4"}),
        ("cuda", {"HIP_VISIBLE_DEVICES": "4,5,6"}, {"HIP_VISIBLE_DEVICES": "6,4"}),
        (
            "cuda",
            {"ROCR_VISIBLE_DEVICES": "4,5,6", "CUDA_VISIBLE_DEVICES": "0,2,1"},
            {"CUDA_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "1,0"},
        ),
        (
            "cuda",
            {"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "4,5,6"},
            {"CUDA_VISIBLE_DEVICES": "6,4"},
        ),
        (
            "cpu",
            {"HIP_VISIBLE_DEVICES": "4"},
            {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""},
        ),
        ("npu", {}, {"ASCEND_RT_VISIBLE_DEVICES": "0,2"}),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "9,10,11"}, {"ASCEND_RT_VISIBLE_DEVICES": "9,11"}),
        ("cpu", {}, {"CUDA_VISIBLE_DEVICES": ""}),
    ],
)
def test_a_script_sees_only_the_chosen_devices(device, inherited, expected):
    assert environment.showing_only(device, (2, 0, 0), inherited) == expected


@pytest.mark.parametrize(
    ("where", "said"), [("cuda:0", "2 ranks use 1 device"), ("cpu", "trains on cpu")]
)
def test_a_script_on_the_wrong_devices_is_refused(monkeypatch, where, said):
    monkeypatch.setattr(torch, "get_device_module", lambda _: SimulatedDevice())
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    job = Mock(plan=Plan(device="cuda", device_ids=(0, 1)), trial=Trial("train", 2))
    job.group.size = 2
    job.group.gather = lambda own: [[own, own]]
    optimizer = Mock(param_groups=[{"params": [Mock(device=torch.device(where))]}])
    with pytest.raises(UsageError, match=said):
        inspection.device_in_use(job, optimizer)
