import csv
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebench
from scalebench.analysis.measured_links import fitted_link
from scalebench.link_model import PRESETS, Network, allowance, at_speed, bus_factor
from scalebench.results import CommRow
from scalebench.sweep.link_choice import link_from, network_from
from tests.doubles.logs import nccl_test

PUBLISHED = Path(__file__).parents[3] / "shared" / "truth" / "links.csv"
BUCKET = 32 << 20
FLAGS = ("--emulate", "--between")


def busbw(link, devices, outlook=0, size=BUCKET):
    time_s = Network(link, per_node=16).seconds("all_reduce", size, devices, outlook)
    return size * bus_factor("all_reduce", devices) / time_s


def rows(time_s, counts=(2,), sizes=(4, 1 << 16, 1 << 20, 1 << 24)):
    nothing = {"algbw_gb_s": 0, "busbw_gb_s": 0, "wrong": 0}
    return [
        CommRow(collective="all_reduce", devices=n, size_bytes=s, time_s=time_s(n, s), **nothing)
        for n in counts
        for s in sizes
    ]


@given(
    st.sampled_from(list(PRESETS.values())),
    st.sampled_from(["all_reduce", "all_gather", "broadcast", "all_to_all"]),
    st.integers(0, 1 << 32),
    st.integers(2, 4096),
    st.integers(1, 16),
)
def test_a_time_lies_in_its_range_and_grows_with_the_size(
    link, collective, size, devices, per_node
):
    network = Network(link, per_node=per_node)
    slow, middle, fast = (network.seconds(collective, size, devices, o) for o in (-1, 0, 1))
    assert 0 < fast <= middle <= slow
    assert network.seconds(collective, 2 * size + 1, devices) > middle
    assert network.seconds(collective, size, 1) == 0


def test_a_speed_is_a_ring_of_duplex_links():
    network = network_from("8 Gbit", None, 8, FLAGS)
    for devices in (2, 8, 64):
        ring_s = 2 * (devices - 1) / devices / 0.95
        assert network.seconds("all_reduce", 1e9, devices) == pytest.approx(ring_s, rel=1e-3)
        assert network.seconds("all_gather", 1e9, devices) == pytest.approx(ring_s / 2, rel=1e-3)
        assert not network.is_guess(devices)


def test_the_range_of_pcie_hosts_shows():
    slow, fast = (busbw(PRESETS["pcie4"], 8, outlook) for outlook in (-1, 1))
    assert fast / slow == pytest.approx(16, rel=0.05)


def test_a_third_card_is_beyond_the_bridge():
    bridged = PRESETS["pcie-bridged-a100"]
    assert busbw(bridged, 2) > 5 * busbw(bridged, 3)


def test_the_link_between_nodes_is_a_guess_until_it_is_given():
    guessed, given = (network_from("NVSwitch_H100", link, 8, FLAGS) for link in (None, "10Gbit"))
    assert [guessed.is_guess(8), guessed.is_guess(9), given.is_guess(9)] == [False, True, False]
    assert given.seconds("all_reduce", BUCKET, 8) == guessed.seconds("all_reduce", BUCKET, 8)
    alone = Network(at_speed("", 1.25e9)).seconds("all_reduce", BUCKET, 16)
    assert given.seconds("all_reduce", BUCKET, 16) == pytest.approx(alone)


@given(st.floats(1e-6, 1e-2), st.floats(1e6, 1e11))
def test_a_fit_gives_back_the_link_that_was_timed(latency_s, bandwidth):
    sizes = (4, 1 << 16, 1 << 20, 1 << 30)
    timed = rows(lambda n, size: latency_s + size / bandwidth, sizes=sizes)
    network = Network(fitted_link("timed", timed, spans=False, is_ring=True))
    expected_s = latency_s + BUCKET / bandwidth
    assert network.seconds("all_reduce", BUCKET, 2) == pytest.approx(expected_s, rel=0.01)


def test_a_medium_that_ranks_share_gets_slower_beyond_what_was_timed():
    timed = rows(lambda n, size: 1e-9 + size * 2 * (n - 1) / 1e9, counts=(2, 4))
    assert busbw(fitted_link("bus", timed, False, True), 8) == pytest.approx(1e9 / 8, rel=0.01)


def test_nccl_tests_give_one_link_as_a_file_and_as_a_run(tmp_path):
    (output := tmp_path / "all_reduce.txt").write_text(nccl_test())
    report = scalebench.import_files([output], out=tmp_path / "run")
    direct, stored = (link_from(str(given), "--emulate") for given in (output, report.folder))
    assert direct.curves == stored.curves
    largest = report.rows[-1]
    fitted = busbw(direct, largest.devices, size=largest.size_bytes)
    assert fitted == pytest.approx(1e9 * largest.busbw_gb_s, rel=0.15)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("some notes", "neither a run"),
        (nccl_test(wrong=3), "wrong results"),
        (nccl_test("all_gather"), "no all-reduce"),
    ],
)
def test_a_file_that_shows_no_link_is_refused(tmp_path, text, cause):
    (path := tmp_path / "output.txt").write_text(text)
    with pytest.raises(scalebench.UsageError, match=cause):
        link_from(str(path), "--emulate")


@pytest.mark.parametrize(("given", "cause"), [("nvlnk", "not a preset"), ("100", "cannot be 100")])
def test_a_mistyped_link_is_refused(given, cause):
    with pytest.raises(scalebench.UsageError, match=cause):
        link_from(given, "--emulate")


def test_the_allowance_is_nothing_on_one_device_and_levels_off():
    assert allowance(1).high == 0
    assert allowance(8).low < allowance(8).share < allowance(8).high
    assert allowance(4096) == allowance(16)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published curves are not here")
def test_presets_follow_the_published_curves_at_the_size_of_buckets():
    hosts = {"pcie-l40s": "pcie4", "pcie-4090-p2p": "pcie4", "pcie-rtxpro6000": "pcie5"}
    with PUBLISHED.open() as file:
        large = [row for row in csv.DictReader(file) if int(row["size_bytes"]) >= 16 << 20]
    for row in large:
        at, published = (
            (int(row["devices"]), int(row["size_bytes"])),
            float(row["busbw_gb_s"]) * 1e9,
        )
        if link := PRESETS.get(row["link"]):
            assert abs(math.log(busbw(link, at[0], 0, at[1]) / published)) < 0.25, row
        elif link := PRESETS.get(hosts.get(row["link"])):
            slow, fast = (busbw(link, at[0], outlook, at[1]) for outlook in (-1, 1))
            assert slow / 1.1 < published < fast * 1.1, row
