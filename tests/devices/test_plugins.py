"""The documented telemetry plug-in, installed as its page says, and ones that are broken."""

import json
import re
import sys
import threading
from types import SimpleNamespace

import pytest

from scalebench.launch import telemetry
from scalebench.probes import machine, plugins
from scalebench.rank.device import describe_card
from scalebench.records import Card, Hardware
from scalebench.sweep.doctor_cards import check_telemetry
from tests.support import ROOT

PAGE = (ROOT / "docs" / "vendors.md").read_text()
(EXAMPLE,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
((GROUP, ENTRY),) = re.findall(r'```toml\n\[project.entry-points."(.*)"\]\n(.*)\n```', PAGE)


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name in ("a", "b"):
        (card := tmp_path / "cards" / name).mkdir(parents=True)
        (card / "busy").write_text("87\n")
        (card / "milliwatts").write_text("250500\n")
    monkeypatch.setenv("ACME_ROOT", str(tmp_path / "cards"))
    (info := tmp_path / "acme_telemetry-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme-telemetry\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{GROUP}]\n{ENTRY}\n".replace('"', ""))

    def write(source):
        (tmp_path / "acme_telemetry.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        plugins.installed.cache_clear()

    yield write
    sys.modules.pop("acme_telemetry", None)
    plugins.installed.cache_clear()
    telemetry._warn_once.cache_clear()


def launch(folder, uuids):
    folder.mkdir()
    sampler = telemetry.Telemetry(folder, uuids)
    sampler.sample_if_due({})
    sampler.close()
    return list(map(json.loads, (folder / "node-0.jsonl").read_text().splitlines()))


def test_the_example_lists_and_reads_its_cards(install, tmp_path):
    install(EXAMPLE)
    hardware = machine.hardware_without_torch("acme")
    assert hardware.cards == (Card(0, "Acme A1", "a"), Card(1, "Acme A1", "b"))
    sample, _ = launch(tmp_path / "trial", ["b", "gone"])
    assert (sample["uuid"], sample["util_pct"], sample["power_w"]) == ("b", 87, 250.5)
    assert sample["energy_j"] is sample["throttle"] is None
    (check,) = check_telemetry(hardware)
    assert (check.status, check.message) == ("ok", "The cards give power_w and util_pct.")


def test_a_card_that_torch_gives_no_uuid_takes_the_plug_ins(install):
    install(EXAMPLE)
    assert describe_card(SimpleNamespace(), 1, "acme").uuid == "b"
    assert describe_card(SimpleNamespace(), 1, "other").uuid is None


def test_doctor_says_which_cards_nothing_reads(install):
    install(EXAMPLE)
    (check,) = check_telemetry(Hardware("acme", "", (Card(0, uuid="a"), Card(1)), False, {}))
    assert check.status == "skipped" and "device 1" in check.message


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("import acme_driver", "No module named 'acme_driver'"),
        ("print('Goodbye'); raise SystemExit(3)", "SystemExit: 3"),
        ("Reader.cards = lambda _: [{'uuid': 'a'}] * 2", "the same uuid"),
        ("Reader.read = lambda *_: 1 / 0", "ZeroDivisionError"),
        ("Reader.read = lambda *_: {'power': 5}", "unknown field `power`"),
        ("Reader.read = lambda *_: {'power_w': 'N/A'}", "power_w"),
        ("Reader.read = lambda *_: {'power_w': float('nan')}", "power_w"),
        ("Reader.read = lambda *_: {'util_pct': 8700}", "util_pct"),
    ],
)
def test_a_broken_plug_in_costs_its_readings_and_is_named(
    install, tmp_path, caplog, capsys, fault, said
):
    install(EXAMPLE + fault)
    for trial in ("first", "second"):
        assert [record["type"] for record in launch(tmp_path / trial, ["a"])] == ["hostsample"]
    (warning,) = caplog.messages
    assert said in warning and "acme_telemetry:Reader" in warning

    plugins.installed.cache_clear()
    (check,) = check_telemetry(None)
    assert check.status == "warning" and said in check.message
    assert not capsys.readouterr().out


def test_a_plug_in_that_hangs_is_left_behind(install, monkeypatch):
    install(EXAMPLE)
    (plugin,), release = plugins.installed(), threading.Event()
    monkeypatch.setattr(plugin._reader, "read", lambda _: release.wait())
    monkeypatch.setattr(plugins, "LIMIT_S", 0.01)
    assert plugin.sample("a") is None and "no answer" in plugin.error
    release.set()
