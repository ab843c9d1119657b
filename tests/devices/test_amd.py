import json
import sys

import pytest

from scalebench.launch.telemetry import Telemetry
from scalebench.probes import amd, cards, machine
from scalebench.records import Card
from scalebench.sweep.doctor_cards import check_cards, check_telemetry
from tests.doubles import amdsmi

# What torch printed for a real MI300X, and the same for the double's other serial.
HEALTHY, DIE = "65303434-3830-3136-3839-323537666234", "30303030-3030-3030-3030-303030616263"


@pytest.fixture(autouse=True)
def only_amd(monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", amdsmi)
    monkeypatch.setattr(cards, "VENDORS", (amd,))
    forget()
    yield
    forget()


def forget():
    amd._start.cache_clear()
    amd._by_uuid.cache_clear()


def listed():
    return [card.uuid for card in machine.hardware_without_torch("auto").cards]


@pytest.mark.parametrize("old", [False, True])
def test_cards_are_sampled_by_torchs_uuid_and_a_missing_reading_is_null(tmp_path, monkeypatch, old):
    if old:
        monkeypatch.delattr(amdsmi, "amdsmi_get_gpu_enumeration_info")
    telemetry = Telemetry(tmp_path, [HEALTHY, DIE, "gone"])
    telemetry.sample_if_due({})
    telemetry.close()
    lines = (tmp_path / "node-0.jsonl").read_text().splitlines()
    neighbours, healthy, die, _ = map(json.loads, lines)
    assert neighbours == {"type": "neighbours", "uuid": DIE, "processes": 1}
    assert healthy | {"at_s": 0} == {
        "type": "gpusample",
        "at_s": 0,
        "uuid": HEALTHY,
        "util_pct": 93,
        "memory_bytes": 3 << 30,
        "power_w": 610,
        "energy_j": None,
        "temperature_c": 71,
        "clock_mhz": 2100,
        "throttle": None,
    }
    assert die["util_pct"] is die["power_w"] is die["temperature_c"] is die["clock_mhz"] is None


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, [DIE, HEALTHY]),
        ({"CUDA": "1"}, [HEALTHY]),
        ({"CUDA": "1", "HIP": "0"}, [DIE]),
        ({"ROCR": "1,0", "HIP": "1"}, [DIE]),
        ({"ROCR": "GPU-e044801689257fb4"}, [HEALTHY]),
        ({"HIP": ""}, []),
    ],
)
def test_cards_are_listed_as_hip_would_number_them(monkeypatch, environ, expected):
    for name, value in environ.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert listed() == expected


def test_cards_in_an_unknown_order_are_counted_but_not_named(monkeypatch):
    monkeypatch.delattr(amdsmi, "amdsmi_get_gpu_enumeration_info")
    assert listed() == [None, None]


@pytest.mark.parametrize("serials", [[7, 7], [0, 2**64 - 1]])
def test_cards_without_a_serial_of_their_own_are_not_read(monkeypatch, serials):
    monkeypatch.setattr(amdsmi, "SERIALS", serials)
    assert listed() == [None, None] and not amd._by_uuid()


def test_doctor_and_the_run_record_know_amd_cards():
    hardware, vendor = machine.hardware_without_torch("rocm"), cards.vendor()
    assert hardware.cards[1] == Card(1, "AMD Instinct MI300X", HEALTHY, 192 << 30)
    assert machine.describe().driver == "6.14.14"
    assert machine.accelerator_present() == "a GPU (AMD Instinct MI300X)"
    checks = {c.name: c for c in (*check_cards(vendor, vendor.slots()), *check_telemetry(hardware))}
    assert "GPU 1" in checks["other users"].message and "amd-smi" in checks["other users"].fix
    assert "GPU 1 at x4 of x16" in checks["link width"].message
    assert checks["peer access"].status == "warning" and "topology" not in checks
    assert "power_w" in checks["telemetry"].message


def test_a_package_without_its_library_gives_no_readings_and_prints_nothing(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "amdsmi.py").write_text("print('Unable to find')\nraise KeyError('libamd_smi.so')")
    monkeypatch.delitem(sys.modules, "amdsmi")
    monkeypatch.syspath_prepend(tmp_path)
    assert cards.source_of(HEALTHY) is cards.vendor() is cards.driver_version() is None
    (check,) = check_cards(None, [])
    assert "libamd_smi.so" in check.message and not capsys.readouterr().out
