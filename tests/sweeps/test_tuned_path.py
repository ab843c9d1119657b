import json

import pytest

from scalebench.records import CONTROLLED, Fingerprint
from scalebench.store.reading import read_run
from tests.rank import tuned
from tests.support import FAULTY, PLANTED, SHAPES, finding, written

UNTUNED = {"buckets": 1, "gradient": tuned.GRADIENT, "buffer_from": 0, "deterministic": False}


@pytest.mark.parametrize(
    ("flags", "effects"),
    [
        ({}, {}),
        (
            {"grad_compression": "fp16", "broadcast_buffers": False},
            {"gradient": 1 + 2**-9, "buffer_from": 1},
        ),
        (
            {"grad_compression": "bf16", "deterministic": True},
            {"gradient": 1, "deterministic": True},
        ),
        ({"bucket_mb": 0.001}, {"buckets": 4}),
    ],
    ids=str,
)
def test_each_flag_takes_its_effect_and_no_other(sweep, tmp_path, flags, effects):
    options = {"log": tmp_path}
    report = sweep(tuned.__file__, gpus=2, explain=False, workers=0, options=options, **flags)
    assert report.status == "ok", report.points[-1].failure
    assert json.loads(written(report.folder, "rank1.json").read_text()) == UNTUNED | effects


@pytest.mark.parametrize(
    "flags",
    [
        {"precision": "fp16", "grad_compression": "fp16"},
        {"precision": "bf16", "grad_compression": "bf16", "bucket_mb": 0.001},
        {"deterministic": True, "broadcast_buffers": False, "grad_accum": 2},
        {"strategy": "fsdp", "grad_accum": 2},
    ],
    ids=str,
)
def test_every_window_does_the_same_work_under_each_flag(sweep, tmp_path, flags):
    report = sweep(f"{SHAPES}:batch_norm", batch_size=4, workers=0, **flags)
    assert report.status == "ok", report.points[-1].failure
    assert "unseparated" not in report.points[1].lost
    one, two = sorted(read_run(tmp_path / "run0").trials.values(), key=lambda d: d.trial.devices)
    for window in ("real", *CONTROLLED):
        assert two.window(window)["samples"].tolist() == [[4 * flags.get("grad_accum", 1)] * 3] * 2
    assert two.window("cached")["sync_s"].all() and not two.window("free")["sync_s"].any()
    (seen,) = one.ranks[0].all(Fingerprint)
    assert [rank.first(Fingerprint) for rank in two.ranks] == [seen, seen]
    assert (seen.parameters, seen.inputs) == (18, ("float32[4, 3]",))
    assert seen.precision == flags.get("precision", "fp32")


def test_a_compiled_model_runs_compiled(sweep, tmp_path):
    # A backend that needs no C++ compiler, and that says when it has been given a graph.
    (tmp_path / "compiled.py").write_text(
        "import functools, pathlib, torch\nfrom scalebench import Workload\n"
        "def workload(ctx):\n"
        "    def backend(graph, inputs):\n"
        "        pathlib.Path(ctx.options['log'], f'graph{ctx.world_size}').touch()\n"
        "        return graph\n"
        "    torch.compile = functools.partial(torch.compile, backend=backend)\n"
        "    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())\n"
        "    return Workload(model, torch.ones(999, 2), lambda m, b: m(b).sum())\n"
    )
    report = sweep(tmp_path / "compiled.py", compile=True, options={"log": tmp_path})
    assert report.status == "ok"
    assert written(report.folder, "graph1") and written(report.folder, "graph2")


@pytest.mark.quiet
def test_fsdp_still_finds_a_slow_rank(sweep):
    options = {"step": 100, "slow": 200, "slow_rank": 1}
    assert finding(sweep(PLANTED, strategy="fsdp", options=options), "straggler").rank == 1


def test_fsdp_with_no_plain_baseline_says_what_it_cannot_separate(sweep):
    small = {"options": {"layers": 1, "vocab_size": 64}, "steps": 1, "warmup": 1}
    report = sweep("gpt2", gpus="2,3", strategy="fsdp", **small)
    point = report.points[1]
    assert point.lost["unseparated"] + point.lost["reader"] == pytest.approx(1 - point.linearity)
    assert point.tokens_per_s == pytest.approx(32 * point.fps)


def test_unused_parameters_get_the_flag_that_allows_them(sweep):
    failure = sweep(f"{SHAPES}:unused", gpus=2).points[0].failure
    assert "--find-unused-parameters" in failure.action
    assert sweep(f"{SHAPES}:unused", gpus=2, find_unused_parameters=True).status == "ok"


def test_the_largest_batch_is_found_by_trying(sweep):
    report = sweep(FAULTY, gpus=1, batch_size="max", options={"fits": 11})
    assert (report.status, report.points[0].batch_per_device) == ("ok", 11)
    assert any("max chose 11" in note for note in report.notes)


def test_arithmetic_is_three_forward_passes(sweep):
    point = sweep(f"{SHAPES}:batch_norm", gpus=1, batch_size=4).points[0]
    assert point.tflops_per_device == pytest.approx(3 * 2 * 3 * 3 * point.fps / 1e12)
    assert point.mfu is point.joules_per_sample is None


def test_attention_on_the_cpu_is_counted(sweep):
    options = {"layers": 1, "vocab_size": 64, "seq_len": 128}
    point = sweep("gpt2", gpus=1, steps=1, explain=False, options=options).points[0]
    per_token = 2 * 12 * 768**2 + 2 * 768 * 64 + 4 * 128 * 768
    assert point.tflops_per_device * 1e12 / point.tokens_per_s == pytest.approx(3 * per_token)


def test_models_are_listed_with_their_sizes(cli):
    sizes = {model["name"]: model["parameters"] for model in cli("models", "--json").json["models"]}
    assert sizes["bert_base"] == 108_893_186 and sizes["mobilenet_v2"] == 3_504_872
    assert max(map(len, cli("models").out.splitlines())) <= 80
