"""The real pynvml on a stub library. It loads once per process, so each test starts its own."""

import json
import os
import shutil
import subprocess
import sys

import msgspec
import pytest
import torch

from scalebench.probes import machine, nvidia
from scalebench.records import Card, Hardware
from tests.support import ROOT, Program

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the stub would hide a real GPU")


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("nvml")
    source = ROOT / "tests" / "doubles" / "nvml.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True
    )
    return {"LD_LIBRARY_PATH": str(folder)}


def test_cards_are_sampled_by_uuid_and_a_missing_reading_is_null(stub, tmp_path):
    script = (
        "import pathlib, sys\nfrom scalebench.launch.telemetry import Telemetry\n"
        "Telemetry(pathlib.Path(sys.argv[1]), ['bbbb', 'aaaa', 'gone']).sample_if_due({})"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], env=os.environ | stub, check=True)
    neighbours, hot, healthy, host = map(json.loads, (tmp_path / "node-0.jsonl").open())
    assert neighbours == {"type": "neighbours", "uuid": "bbbb", "processes": 1}
    assert healthy | {"at_s": 0} == {
        "type": "gpusample",
        "at_s": 0,
        "uuid": "aaaa",
        "util_pct": 87,
        "memory_bytes": 2 << 30,
        "power_w": 250.5,
        "energy_j": 5e6,
        "temperature_c": 60,
        "clock_mhz": 1400,
        "throttle": [],
    }
    assert hot["util_pct"] is hot["energy_j"] is None
    assert hot["memory_bytes"] == 3 << 30
    assert (hot["temperature_c"], hot["throttle"]) == (91, ["hardware thermal"])
    assert host["memory_bytes"] > 0


def test_cards_are_listed_without_torch_as_cuda_would_number_them(stub):
    shown, mixed = "CUDA_VISIBLE_DEVICES", {"STUB_MIXED": "1"}
    cases = [
        ({}, ["abbb", "aaaa"]),
        ({shown: "1"}, ["aaaa"]),
        ({shown: "1, 0"}, ["aaaa", "abbb"]),
        ({shown: "0,7,1"}, ["abbb"]),
        ({shown: "0,0"}, []),
        ({shown: ""}, []),
        ({shown: "-1"}, []),
        ({shown: "GPU-aa,GPU-ab"}, ["aaaa", "abbb"]),
        ({shown: "GPU-a"}, []),
        ({shown: "MIG-bbbb,MIG-gone"}, ["abbb"]),
        (mixed, [None, None]),
        ({**mixed, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["abbb", "aaaa"]),
        ({**mixed, shown: "GPU-ab"}, ["abbb"]),
        ({"STUB_MIG": "1", shown: "0"}, [None]),
    ]
    script = (
        "import json, os, sys, msgspec\nfrom unittest.mock import patch\n"
        "from scalebench.probes.machine import hardware_without_torch\n"
        "for environ in json.loads(sys.argv[1]):\n"
        "    with patch.dict(os.environ, environ):\n"
        "        print(msgspec.json.encode(hardware_without_torch('auto')).decode())\n"
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, json.dumps([environ for environ, _ in cases])]
    lines = subprocess.check_output(command, env=os.environ | stub, cwd=ROOT).splitlines()
    found = [msgspec.json.decode(line, type=Hardware) for line in lines]
    assert [[card.uuid for card in each.cards] for each in found] == [uuids for _, uuids in cases]
    assert [each.device for each in found] == ["cuda" if uuids else "cpu" for _, uuids in cases]
    assert found[1] == Hardware("cuda", "", (Card(0, "Stub", "aaaa", 16 << 30),), False, {})


@pytest.mark.parametrize(
    ("device", "environ", "kind", "count"),
    [
        ("auto", {"CUDA_VISIBLE_DEVICES": "0,1"}, "cpu", 0),
        ("cpu", {"CUDA_VISIBLE_DEVICES": "0,1"}, "cpu", 0),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "4,5,-1,6"}, "cuda", 2),
        ("rocm", {"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "2"}, "cuda", 1),
        ("npu", {"ASCEND_RT_VISIBLE_DEVICES": "4,5,6"}, "npu", 3),
        ("gcu", {}, "gcu", 0),
        ("tpu", {}, "tpu", 0),
    ],
)
def test_with_no_probe_the_variable_gives_the_count(monkeypatch, device, environ, kind, count):
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    hardware = machine.hardware_without_torch(device)
    assert (hardware.device, hardware.cards) == (kind, tuple(map(Card, range(count))))


def test_with_no_driver_there_are_no_readings():
    assert nvidia.start_error() and nvidia.sample("aaaa") is None and nvidia.slots() == []


def test_a_gpu_that_torch_cannot_use_is_an_error_not_a_cpu_run(stub, tmp_path):
    program = Program("run", "tiny", cwd=tmp_path, env=stub)
    assert program.finish() == 2
    assert "has a GPU (Stub), but torch cannot use it" in program.said
    assert ("driver runs up to 11.4" if torch.version.cuda else "CPU only") in program.said
    assert not list(tmp_path.iterdir())


def test_doctor_reads_the_cards_even_when_torch_is_broken(stub, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudnn.so.9 is missing')")
    env = {"PYTHONPATH": str(tmp_path), "NCCL_P2P_DISABLE": "1", "CUDA_VISIBLE_DEVICE": "0", **stub}
    program = Program("doctor", "--json", cwd=tmp_path, env=env)
    assert program.finish() == 1
    checks = json.loads(program.out)["checks"]
    said = {(c["name"], c["status"]): c["message"] for c in checks}
    assert "libcudnn.so.9 is missing" in said["torch", "failed"]
    assert "GPU 1" in said["other users", "warning"]
    assert "GPU 1 at x4 of x16" in said["link width", "warning"]
    assert "0-1" in said["peer access", "warning"] and "sockets" in said["topology", "ok"]
    assert [c["name"] for c in checks].count("settings") == 2
    assert all(c["fix"] for c in checks if c["status"] in ("warning", "failed"))

    run = Program("run", "tiny", cwd=tmp_path, env=env)
    assert run.finish() == 2 and "libcudnn.so.9 is missing" in run.said
    assert "Traceback" not in run.said and not (tmp_path / "runs").exists()


def test_doctor_passes_a_working_machine(cli):
    done = cli("doctor")
    assert done.code == 0 and "two cpu ranks on gloo was right" in done.said
    assert max(map(len, done.out.splitlines())) <= 80
