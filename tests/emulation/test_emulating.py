"""--emulate on a real rank. Each launch serves several assertions."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import pytest

import scalebench
from scalebench import UsageError

JOB = str(Path(__file__).with_name("job.py"))
PLANTED = Path(__file__).parents[2] / "benchmarks" / "planted.py"


def ids_at(report, devices):
    return [finding.id for finding in report.findings if finding.devices == devices]


@pytest.fixture
def script(sweep, tmp_path):
    def run(mode, **given):
        line = ["python", JOB, mode, str(tmp_path / "read.log")]
        settings = {"gpus": "8", "emulate": "20Mbit", "nproc_per_node": 4, "write_in_place": True}
        return sweep(line, **settings | given)

    return run


def test_a_script_gets_sound_results_and_a_node_of_readers_on_their_own_shards(script, tmp_path):
    report = script("ddp", gpus="1,8", explain=True, emulate_between="40Mbit")
    one, eight = report.points
    assert (report.status, one.emulated, eight.emulated) == ("ok", False, True)
    assert (eight.global_batch, eight.layout.data) == (16, 8)
    assert eight.fps == pytest.approx(16 / eight.step_s)
    # A megabit is 125,000 bytes, and an all-reduce among 8 sends the gradients 1.75 times.
    assert eight.step_s > 1.75 * report.workload.gradient_bytes / (20 * 125_000)
    assert max(eight.lost, key=eight.lost.get) == "communication"
    assert not {"duplicate-samples", "contention"} & set(ids_at(report, 8))
    read = defaultdict(set)
    for line in (tmp_path / "read.log").read_text().splitlines():
        ranks, rank, index = map(int, line.split())
        if ranks == 8:
            read[rank].add(index)
    assert sorted(read) == [0, 1, 2, 3]
    assert len(set().union(*read.values())) == sum(map(len, read.values()))
    # The others draw 2 samples in each of the 5 steps but the first, which shows the loader.
    # The real rank reads on by itself if its stages are timed.
    assert {len(read[rank]) for rank in (1, 2, 3)} == {2 * 4}
    assert len(read[0]) >= 2 * 5
    assert any("cores and disk are assumed" in note for note in report.notes)


def test_a_script_under_fsdp_gathers_and_scatters_over_the_link(script):
    (point,) = script("fsdp", emulate="100Mbit").points
    assert (point.status, point.wrapper, point.global_batch) == ("ok", "FSDP", 16)
    assert point.phases_s["sync"] > 2 * 0.875 * 260_000 / (100 * 125_000) / 2


def test_a_script_that_sends_from_rank_to_rank_is_refused(script):
    (point,) = script("sends").points
    assert point.emulated
    assert "one rank cannot stand for the others" in point.failure.message


def test_ranks_that_would_train_apart_get_no_fps(script):
    report = script("apart")
    assert report.points[0].fps is None
    assert "not-data-parallel" in ids_at(report, 8)


def test_a_reader_that_cannot_run_is_named_and_costs_no_figure(script):
    report = script("fragile", emulate="nvswitch-h100")
    assert report.points[0].fps
    assert any("OSError: no such shard" in note for note in report.notes)
    assert not any("cores and disk are assumed" in note for note in report.notes)


@pytest.mark.quiet
def test_the_other_ranks_readers_saturate_a_shared_disk(sweep):
    options = {"step": "10", "disk": "15"}
    report = sweep(PLANTED, gpus="1,8", emulate="nvswitch-h100", data=JOB, options=options)
    eight = report.points[1]
    assert eight.step_s > 8 * 0.015
    assert max(eight.lost, key=eight.lost.get) == "reader"
    assert eight.reader_ceiling_fps < 32 / 0.015 * 1.1


def test_emulated_sizes_are_marked_everywhere_and_pass_no_gate(sweep, cli, tmp_path):
    report = sweep("tiny", gpus="1,1024", emulate="pcie4", strategy="fsdp", price="$3.60")
    one, many = report.to_dict()["points"]
    assert (one["emulated"], many["emulated"], many["global_batch"]) == (False, True, 8192)
    low, high = many["fps_interval"]
    assert low < many["fps"] < high
    assert many["cost_per_million"] == pytest.approx(1024 * 1000 / many["fps"])
    assert any("--emulate-between" in note for note in report.notes)

    folder = report.folder
    gated = cli("report", folder, "--min-linearity", "0.0001", "--json")
    assert gated.json["gate"]["verdict"] == "inconclusive"
    assert gated.code
    assert "1,024 (emulated)" in cli("report", folder).said
    assert "1,024 (emulated)" in cli("report", folder, "--markdown").said
    sizes = csv.DictReader(cli("report", folder, "--csv-sizes").out.splitlines())
    assert [row["emulated"] for row in sizes] == ["false", "true"]
    steps = csv.DictReader(cli("report", folder, "--csv").out.splitlines())
    assert {(s["devices"], s["window"]) for s in steps} == {
        ("1", "real"),
        ("1024", "emulated-real"),
    }
    cli("report", folder, "--html", "page.html", "--trace", "trace.json", "--tensorboard", "board")
    assert "hollow marks are emulated" in (tmp_path / "page.html").read_text()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "1,024 emulated devices, launch 1" in [e.get("args", {}).get("name") for e in events]
    curves = {path.name for path in (tmp_path / "board").glob("*/*")}
    assert curves == {"n1", "n1024_emulated", "scaling", "scaling_emulated"}

    compared = scalebench.compare(folder, folder, max_regression="99%")
    entry = compared.sizes[-1].runs[1]
    assert (entry.emulated, entry.is_sound, entry.verdict) == (True, False, "inconclusive")
    assert {place.devices for place in compared.by_speed} == {1}
    assert "(emulated)" in cli("compare", folder, folder).said

    predicted = scalebench.predict(folder, gpus="1024")
    assert [each.devices for each in predicted.measured] == [1]
    assert predicted.points[0].predicted
    assert "only emulated" in predicted.notes[0]
    assert many["fps_spread"] is None


@pytest.mark.parametrize(
    ("target", "given", "said"),
    [
        ("tiny", {"emulate_between": "10Gbit"}, "needs --emulate"),
        (
            "tiny",
            {"emulate": "pcie4", "nnodes": 2, "master_addr": "127.0.0.1", "node_rank": 0},
            "across nodes",
        ),
        (["true"], {"emulate": "pcie4", "from_log": True}, "does not work with --from-log"),
        ("tiny", {"emulate": "nvswich"}, "nvswitch-h100"),
        ("tiny", {"gpus": "1,128"}, "scalebench run tiny --gpus 1,128 .*--emulate nvswitch-h100"),
    ],
)
def test_what_cannot_be_emulated_is_refused(sweep, target, given, said):
    with pytest.raises(UsageError, match=said):
        sweep(target, **given)
