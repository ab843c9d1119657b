"""What only an accelerator can show. `benchmarks/gpu_check.py` runs these, several at a time.

With REHEARSE_ON_CPU=1 they run on CPU ranks, which tries their logic and proves nothing of a card.
"""

import json
import math
import os
from pathlib import Path

import pytest

import scalebench
from scalebench.probes import machine
from scalebench.settings.environment import VISIBILITY
from scalebench.store.reading import read_run
from scalebench.workloads.catalog import BUILTINS
from tests.support import FAULTY, ROOT

ON_CPU = bool(os.environ.get("REHEARSE_ON_CPU"))
DEVICE = "cpu" if ON_CPU else "auto"
VISIBLE = {name: os.environ[name] for name in VISIBILITY if name in os.environ}
SCRIPT = str(ROOT / "tests" / "gpu" / "any_device.py")
HUNGRY = ROOT / "tests" / "gpu" / "hungry.py"
SPLIT_GRAPH = ROOT / "tests" / "fixtures" / "scripts" / "split_graph.py"
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not (ON_CPU or machine.accelerator_present()), reason="there is no accelerator"
    ),
]


@pytest.fixture(autouse=True)
def clean_surroundings(clean_surroundings, monkeypatch):
    """Puts back the variables that say which cards these tests may use."""
    for name, value in VISIBLE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def hardware(agent, tmp_path_factory):
    short = {"gpus": 1, "steps": 2, "warmup": 1, "repeats": 1, "explain": False}
    out = tmp_path_factory.mktemp("first") / "run"
    try:
        return scalebench.run("tiny", device=DEVICE, out=out, agent=agent, **short).hardware
    except scalebench.UsageError as error:
        if "torch cannot use it" not in error.message:
            raise
        pytest.skip(error.message)


@pytest.fixture
def two(hardware):
    """The settings for two ranks. A single card is shared, which NCCL refuses and gloo allows."""
    return {"device_ids": [0, 0], "backend": "gloo"} if len(hardware.cards) == 1 else {}


@pytest.fixture
def two_cards(hardware):
    if len(hardware.cards) == 1:
        pytest.skip("it needs two cards")


@pytest.fixture
def cuda(hardware):
    if hardware.device != "cuda":
        pytest.skip("it needs CUDA")


@pytest.fixture
def attempt(sweep, hardware):
    """The batch is small, so that several tests fit on one card."""
    usual = {"device": DEVICE, "gpus": 1, "batch_size": 2, "warmup": 4, "explain": False}
    return lambda target, **given: sweep(target, **usual | given)


@pytest.fixture
def train(attempt):
    def run(target, **given):
        report = attempt(target, **given)
        for point in report.points:
            failure = point.failure or point.controlled_failure
            assert failure is None, failure.message
            assert sum(point.phases_s.values()) == pytest.approx(point.step_s)
            assert min(point.phases_s[name] for name in ("forward", "backward", "optimizer")) > 0
            assert ON_CPU or all(rank.card for rank in point.ranks)
        return report

    return run


def losses(report):
    (data,) = read_run(Path(report.folder)).trials.values()
    return data.window("real")["loss"].ravel().tolist()


@pytest.mark.parametrize("name", BUILTINS)
def test_model(train, name):
    report = train(name)
    assert all(map(math.isfinite, losses(report)))
    assert report.points[0].peak_memory_bytes > report.workload.gradient_bytes
    assert report.points[0].tflops_per_device > 0


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
def test_precision(train, hardware, precision):
    if {"tf32": hardware.device != "cuda", "bf16": not hardware.bf16}.get(precision):
        pytest.skip(f"this device has no {precision}")
    report = train("tiny", precision=precision)
    assert report.work.precision == precision.replace("tf32", "fp32")
    assert all(map(math.isfinite, losses(report)))


def test_workers_and_pinned_copies(train):
    report = train("tiny", data="synthetic-jpeg", workers=2, explain=True)
    assert report.workload.loader.pinned != ON_CPU and report.points[0].reader_ceiling_fps > 0


@pytest.mark.parametrize("how", ["compile", "cuda_graphs"])
def test_compiled_steps_train_as_eager_ones(train, request, how):
    if how == "cuda_graphs":
        request.getfixturevalue("cuda")
    eager, compiled = (losses(train("tiny", precision="fp32", **{how: on})) for on in (False, True))
    assert compiled == pytest.approx(eager, rel=0.02)


def test_cuda_graphs_accumulate_on_two_ranks(train, cuda, two):
    report = train("tiny", gpus="1,2", cuda_graphs=True, grad_accum=2, explain=True, **two)
    assert report.points[1].lost


def test_profile(train):
    profile = train("resnet18", profile=True).points[0].profile
    assert 0 < profile.busy_share <= 1
    assert "convolution" in [each.kind for each in profile.kernels]
    assert json.loads(Path(profile.traces[0]).read_text())["traceEvents"]


def test_script(train, hardware):
    point = train([SCRIPT, hardware.backend, "{batch}"], explain=True).points[0]
    assert (point.global_batch, point.wrapper) == (2, "DDP")


def test_script_on_two_ranks(train, hardware, two):
    words = [SCRIPT, two.get("backend", hardware.backend), "{batch}"]
    point = train(words, gpus="1,2", explain=True, **two).points[1]
    assert point.global_batch == 4 and "unseparated" not in point.lost


@pytest.mark.parametrize("kind", ["model", "script"])
def test_verify(agent, tmp_path, hardware, two, kind):
    target = "tiny" if kind == "model" else [SCRIPT, two.get("backend", hardware.backend), "8"]
    result = scalebench.verify(
        target, gpus=2, device=DEVICE, out=tmp_path / "run", agent=agent, **two
    )
    assert (result.failure, result.status) == (None, "ok")


def test_out_of_memory(attempt):
    failure = attempt(HUNGRY, batch_size=64).points[0].failure
    assert failure.kind == "out-of-memory" and "--batch-size 32" in failure.action


def test_largest_batch(train):
    assert train(HUNGRY, batch_size="max").points[0].batch_per_device == 5


def test_two_ranks(train, two):
    report = train("resnet18", gpus="1,2", explain=True, profile=True, **two)
    point = report.points[1]
    assert sum(point.lost.values()) == pytest.approx(1 - point.linearity)
    assert point.link.wrong == 0 and point.profile.all_reduce_s > 0
    assert bool(point.transports) == (report.plan.backend == "nccl")


def test_split_graph_on_two_ranks(train, two):
    point = train(SPLIT_GRAPH, gpus="1,2", bucket_mb=1, explain=True, **two).points[1]
    assert point.lost["communication"] > point.lost["contention"]


@pytest.mark.parametrize(
    "settings", [{"strategy": "fsdp"}, {"sync_bn": True}, {"grad_compression": "fp16"}], ids=str
)
def test_wrapper(train, two_cards, settings):
    if ON_CPU and "sync_bn" in settings:
        pytest.skip("torch has no SyncBatchNorm for CPU ranks")
    assert train("tiny", gpus="1,2", explain=True, **settings).points[1].lost


def test_comm(agent, tmp_path, two_cards):
    report = scalebench.comm(
        gpus=2, device=DEVICE, max_bytes="1M", out=tmp_path / "run", agent=agent
    )
    assert report.status == "ok" and {row.wrong for row in report.rows} == {0}


@pytest.mark.parametrize("place", ["loss", "backward"])
def test_a_hang_names_the_rank(attempt, two, place):
    options = {"fault": "hang", "rank": 1, "at": 6, "in": place}
    failure = attempt(FAULTY, gpus=2, stall_timeout=10, options=options, **two).points[0].failure
    assert (failure.kind, failure.rank) == ("hang", 1)


def test_nccl_gives_the_cause_of_its_error(attempt, hardware):
    if "nccl" not in hardware.versions:
        pytest.skip("it needs NVIDIA's NCCL")
    # The script asks for NCCL itself, on a card that its two ranks share.
    shared = {"device_ids": [0, 0], "backend": "gloo"}
    failure = attempt([SCRIPT, "nccl", "{batch}"], gpus=2, **shared).points[0].failure
    assert "Last error:" in failure.message and "GPU" in failure.message
