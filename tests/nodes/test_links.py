import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench import UsageError
from scalebench.analysis.comm import summarise_links
from scalebench.analysis.summary import summarise
from scalebench.rank.links import rounds_of_pairs
from scalebench.records import Exchanged
from scalebench.settings import parsing
from scalebench.settings.plan import Plan
from tests.doubles.runs import built, ladder, launch, report_of, run_of
from tests.support import finding


def test_the_command_checks_every_collective_and_its_run_reopens(cli):
    done = cli(
        "comm",
        "--gpus",
        "1,3",
        "--device",
        "cpu",
        "--max-bytes",
        "4K",
        "--steps",
        2,
        "--out",
        "run",
    )
    assert done.code == 0 and "all_to_all, 3 devices" in done.said and "between pairs" in done.said
    assert max(map(len, done.out.splitlines())) <= 80
    rows = cli("report", "run", "--json").json["rows"]
    factors = {row["collective"]: row["busbw_gb_s"] / row["algbw_gb_s"] for row in rows}
    others = dict.fromkeys(("all_gather", "reduce_scatter", "all_to_all"), 2 / 3)
    assert factors == pytest.approx({"all_reduce": 4 / 3, "broadcast": 1, **others})
    assert {row["wrong"] for row in rows} == {0}
    assert cli("compare", "run", "run").code == cli("predict", "run").code == 2


def test_a_link_that_corrupts_data_fails_the_run(cli, tmp_path):
    (tmp_path / "corrupt.py").write_text(
        "import torch.distributed as d\nsum_ = d.all_reduce\n"
        "d.all_reduce = lambda t: (sum_(t), t[-1:].add_(1))\n"
    )
    flags = ["--gpus", 2, "--collectives", "AllReduce", "--max-bytes", 64, "--plugin", "corrupt"]
    done = cli("comm", *flags, "--device", "cpu", "--json")
    assert (done.code, done.json["rows"][0]["wrong"]) == (1, 2)


@pytest.mark.parametrize("flags", ["--gpus 1", "--collectives gather", "--max-bytes big"])
def test_mistakes(cli, flags):
    assert cli("comm", "--device", "cpu", *flags.split()).code == 2


@pytest.mark.parametrize(
    ("slow", "rank"), [([(0, 2)], None), ([(0, 3), (1, 3), (2, 3)], 3), ([], None)]
)
def test_the_matrix_exposes_a_bad_link(slow, rank):
    data = launch(4, {}, task="comm")
    for pair in itertools.combinations(range(4), 2):
        time_s = 0.01 if pair in slow else 0.001
        data.ranks[0].records.append(
            Exchanged(collective="pair", size_bytes=1 << 22, time_s=time_s, pair=pair)
        )
    run = run_of(data, device="cuda", collectives=("all_reduce",))
    found = finding(summarise_links(run), "slow-link")
    assert (found and found.rank) == rank and bool(found) == bool(slow)
    assert not summarise_links(run_of(data, device="cpu", collectives=("all_reduce",))).findings


@given(st.integers(1, 8), st.integers(2, 80))
def test_pairs_reach_every_rank_and_those_of_a_round_share_no_node(per_node, devices):
    plan = Plan(per_node=per_node)
    rounds = rounds_of_pairs(plan, devices)
    assert {rank for pairs in rounds for pair in pairs for rank in pair} == set(range(devices))
    for pairs in rounds:
        nodes = [node for pair in pairs for node in set(map(plan.node_of, pair))]
        assert len(nodes) == len(set(nodes))


@pytest.mark.parametrize(
    ("alone_s", "latency_s", "size", "said"),
    [
        (0.1, 0.0001, 10**7, "The link is slow"),
        (0.1, 0.0001, 10**9, "too light for the link:"),
        (0.1, 0.09, 10**3, "latency"),
        (0.1, 0.01, 10**4, "cannot show the link's speed"),
        (0.001, 0.0001, 10**7, "not the cause"),
    ],
)
def test_a_finding_tells_a_slow_link_from_a_light_model(alone_s, latency_s, size, said):
    timed = [
        Exchanged(collective="all_reduce", size_bytes=size_bytes, time_s=time_s)
        for size_bytes, time_s in ((4, latency_s), (size, alone_s))
    ]
    two = launch(2, ladder(0.2, lockstep=0.1), records=timed, built=built(gradient_bytes=size))
    report = report_of(launch(1, ladder(0.1)), two, device="cuda")
    assert said in finding(report, "communication-bound").message


@pytest.mark.parametrize(
    ("card", "devices", "busbw_gb_s", "said"),
    [
        ("NVIDIA H100 80GB HBM3", 8, 360, "which is sound"),
        ("NVIDIA H100 80GB HBM3", 8, 40, "The link is slow"),
        ("NVIDIA H100 80GB HBM3", 2, 120, "against the cards' topology"),
        ("NVIDIA H800", 8, 150, "which is sound"),
        ("NVIDIA A100-SXM4-80GB", 4, 20, "The link is slow"),
        ("NVIDIA A100 80GB PCIe", 4, 20, "which is sound"),
        ("NVIDIA L40S", 8, 2, "which is sound"),
        ("NVIDIA L40S", 2, 2, "The link is slow"),
        ("AMD Instinct MI300X", 8, 40, "against the link's rated speed"),
    ],
)
def test_a_link_is_judged_by_its_kind(card, devices, busbw_gb_s, said):
    size = 64 << 20
    alone_s = size * 2 * (devices - 1) / devices / busbw_gb_s / 1e9
    timed = [
        Exchanged(collective="all_reduce", size_bytes=size_bytes, time_s=time_s)
        for size_bytes, time_s in ((4, 1e-5), (size, alone_s))
    ]
    more = {"card": card, "uuids": range(devices), "built": built(gradient_bytes=size)}
    many = launch(devices, ladder(2 * alone_s, lockstep=alone_s), records=timed, **more)
    run = run_of(launch(1, ladder(alone_s)), many, device="cuda")
    assert said in finding(summarise(run), "communication-bound").message
    assert bool(finding(summarise_links(run_of(many)), "slow-link")) == ("slow" in said)


@pytest.mark.parametrize(
    ("card", "devices", "bad", "is_accused"),
    [
        (None, 4, None, False),
        ("NVIDIA H100 NVL", 3, None, False),
        ("NVIDIA H100 80GB HBM3", 3, None, True),
        ("NVIDIA H100 NVL", 4, (0, 3), True),
    ],
)
def test_cards_bridged_in_pairs_are_sound(card, devices, bad, is_accused):
    data = launch(devices, {}, task="comm", card=card, uuids=range(devices))
    for pair in itertools.combinations(range(devices), 2):
        gb_s = 200 if pair[0] // 2 == pair[1] // 2 else 3 if pair == bad else 22
        exchanged = Exchanged(collective="pair", size_bytes=10**8, time_s=0.1 / gb_s, pair=pair)
        data.ranks[0].records.append(exchanged)
    run = run_of(data, device="cuda", collectives=("all_reduce",))
    found = finding(summarise_links(run), "slow-link")
    assert bool(found) == is_accused and (not bad or "1 pair of 6" in found.message)


def test_speeds_need_their_unit():
    speeds = ("100Gbit", "100 Gb/s", "100Gbps", "12.5GB/s", "100000Mbit/s")
    assert {parsing.bytes_per_s(speed, "--link-speed") for speed in speeds} == {12.5e9}
    with pytest.raises(UsageError):
        parsing.bytes_per_s("100", "--link-speed")
