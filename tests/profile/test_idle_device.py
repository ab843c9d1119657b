"""Why a card idles, from the real training step and clock on a simulated device."""

import itertools
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from scalebench import Workload
from scalebench.analysis.profiles import kind_of
from scalebench.rank import clock as clocks
from scalebench.rank import host_waits
from scalebench.rank.device import Accelerator
from scalebench.rank.feed import Batch
from scalebench.rank.profiling import read_trace
from scalebench.rank.trace_totals import totals
from scalebench.rank.trainer import Trainer
from scalebench.rank.wrap import Replica
from scalebench.records import HostLead
from scalebench.settings.job import Job
from scalebench.settings.plan import Plan
from scalebench.store.steps import step_array
from scalebench.sweep.requests import make_request
from tests.doubles.kineto import ALL_REDUCE, GEMM, TracedDevice
from tests.doubles.runs import launch, report_of
from tests.support import finding


@pytest.fixture
def card(monkeypatch):
    """It stands in for torch.cuda, and for the host's clock."""
    card = TracedDevice()
    card.mode = 0
    monkeypatch.setattr(clocks, "time", SimpleNamespace(monotonic=lambda: card.host_ms / 1000))
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: card.mode)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda to: setattr(card, "mode", to))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: card.wait("cudaDeviceSynchronize"))
    return card


def item(card):
    card.wait()
    if card.mode:
        warnings.warn("called a synchronizing CUDA operation (Triggered internally)", stacklevel=1)


def measure(card, profile, host_ms=0.01, read_ms=0, log_ms=0, wait=None, slowed=1, **request):
    """A step is 20 kernels of 1 ms, each of which takes the host `host_ms` to issue."""
    records, steps, pace = [], [], SimpleNamespace(host_ms=host_ms)

    def kernels(count):
        for _ in range(count):
            card.kernel(1, pace.host_ms)

    def loss(model, batch):
        kernels(8)
        output = model(batch)
        output.register_hook(lambda _: kernels(12))
        return output.sum()

    def batches():
        while True:
            card.host_works(read_ms)
            yield Batch(torch.ones(1), 8, 0, 1, placed=True)

    device = Accelerator(torch.device("meta"), card)
    rank = SimpleNamespace(device=device, group=None, request=make_request("tiny"))
    rank.plan, rank.out = Plan(device="cuda"), SimpleNamespace(write=records.append)
    workload = Workload(torch.nn.Linear(1, 1), None, loss)
    clock, source = device.clock(steps.append), batches()
    trainer = Trainer(workload, Replica(workload.model, rank), rank, clock)

    def step(window="profiled"):
        trainer.step(window, source)
        if wait:
            wait(card)
        card.host_works(log_ms)

    with host_waits.watching(rank, clock):
        for _ in range(3):
            step("warmup")
    assert card.mode == 0
    for _ in range(12):
        step("real")
    clock.restart()
    records.append(clock.lead())
    if profile:
        pace.host_ms *= slowed
        records.append(totals(card.trace(step, 10), 10, on_cpu=False))
    data = launch(1, {"real": 1}, records=records)
    data.ranks[0] = replace(data.ranks[0], steps=step_array(steps[3:15]))
    return report_of(data, device="cuda", profile=profile, **request)


def idle_findings(report):
    return [each.id for each in report.findings if each.id in ("launch-bound", "host-sync")]


@pytest.mark.parametrize("profile", [False, True])
@pytest.mark.parametrize(
    ("job", "found"),
    [
        ({}, []),
        ({"host_ms": 2}, ["launch-bound"]),
        ({"host_ms": 2, "wait": item}, ["launch-bound"]),
        ({"wait": item, "log_ms": 10}, ["host-sync"]),
        ({"wait": item}, []),
        ({"log_ms": 10}, []),
        ({"log_ms": 40}, []),
        ({"read_ms": 60}, []),
        ({"host_ms": 0.7, "slowed": 3}, []),
    ],
    ids=lambda given: ",".join(given) or "none",
)
def test_the_cause_is_named_with_and_without_a_profile(card, profile, job, found):
    assert idle_findings(measure(card, profile, **job)) == found


def test_the_profilers_own_cost_is_not_charged_to_the_job(card):
    report = measure(card, True, host_ms=2, slowed=2)
    profile, found = report.points[0].profile, finding(report, "launch-bound")
    assert profile.step_s == pytest.approx(0.080, rel=0.01)
    assert profile.busy_share == pytest.approx(0.5, abs=0.01)
    assert found.cost == pytest.approx(0.5, abs=0.03) and "--cuda-graphs" in found.action
    (kind,) = profile.kernels
    assert (kind.kind, kind.calls, list(kind.costliest)) == ("matrix product", 20, [GEMM])


def test_a_full_launch_queue_in_a_long_step_is_a_lead():
    data = launch(1, {"real": 8.0}, records=[HostLead(0.04, 0.04)])
    assert idle_findings(report_of(data, device="cuda")) == []


def test_a_script_is_told_what_to_write(card):
    report = measure(card, False, host_ms=2, job=Job("script", "/train.py", ("train.py",)))
    action = finding(report, "launch-bound").action
    assert "reduce-overhead" in action and "--" not in action


@pytest.mark.parametrize("profile", [False, True])
@pytest.mark.parametrize(
    ("wait", "text"), [(item, "warnings.warn("), (lambda card: torch.cuda.synchronize(), "lambda")]
)
def test_host_sync_names_the_line_that_waits(card, profile, wait, text):
    found = finding(measure(card, profile, wait=wait, log_ms=10), "host-sync")
    assert found.where.startswith(f"{__file__}, line ") and text in found.where
    assert found.cost == pytest.approx(1 / 3, abs=0.03)


def test_a_line_that_waits_only_once_is_not_named(card):
    calls = itertools.count()
    report = measure(card, False, wait=lambda c: c.wait() if next(calls) else item(c), log_ms=10)
    assert idle_findings(report) == []


def test_a_copy_to_pageable_memory_is_a_wait(card):
    report = measure(card, True, wait=TracedDevice.read_pageable, log_ms=10)
    assert finding(report, "host-sync").cost == pytest.approx(1 / 3, abs=0.03)


def test_the_all_reduce_is_hidden_as_far_as_backward_runs_beside_it(card):
    compute, nccl = card.current_stream(), card.Stream()

    def step():
        for backward_ms in (10, 3):
            card.kernel(backward_ms)
            nccl.wait_stream(compute)
            with card.stream(nccl):
                card.kernel(6, name=ALL_REDUCE)
        compute.wait_stream(nccl)

    seen = totals(card.trace(step, 4), 4, on_cpu=False)
    report = report_of(launch(2, {"real": 0.022}, records=[seen]), device="cuda")
    profile = report.points[0].profile
    assert (profile.all_reduce_s, profile.hidden_share) == pytest.approx((0.012, 0.25), rel=1e-3)
    assert profile.busy_share == pytest.approx(13 / 22, rel=1e-3)
    assert idle_findings(report) == []


def test_a_trace_with_no_kernels_says_nothing_of_the_card(card):
    seen = totals(card.trace(lambda: card.host_works(5), 3), 3, on_cpu=False)
    report = report_of(launch(1, {"real": 0.005}, records=[seen]), device="cuda")
    assert (report.points[0].profile.busy_share, idle_findings(report)) == (None, [])
    assert any("none of the kernels" in note for note in report.notes)


def test_on_the_cpu_an_operator_that_waits_for_a_collective_hides_nothing(card):
    def step():
        now = card.host_ms
        card.span("cpu_op", "autograd::engine::evaluate_function: Hook", now, now + 10)
        card.span("cpu_op", "aten::linear", now, now + 4)
        card.span("cpu_op", "aten::addmm", now + 1, now + 4)
        card.span("cpu_op", "c10d::allreduce_", now + 4, now + 4.1)
        card.span("user_annotation", "gloo:all_reduce", now + 4, now + 10, tid=2)
        card.host_works(10.5)

    seen = totals(card.trace(step, 2), 2, on_cpu=True)
    own_ms = {kernel.name: round(500 * kernel.time_s) for kernel in seen.kernels}
    assert own_ms == {"aten::linear": 1, "aten::addmm": 3, "gloo:all_reduce": 6}
    assert (seen.busy_s, seen.hidden_s) == pytest.approx((0.008, 0), abs=1e-6)
    assert (seen.idle_s, seen.blocked_s) == (None, None)


def test_an_argument_with_no_value_does_not_spoil_a_trace(tmp_path):
    (path := tmp_path / "t.json").write_text('{"traceEvents": [{"args": {"Name": , "n": 1}}]}')
    assert read_trace(path) == {"traceEvents": [{"args": {"Name": None, "n": 1}}]}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sm80_xmma_fprop_implicit_gemm_indexed_tf32f32", "convolution"),
        ("void cudnn::bn_bw_1C11_kernel_new<float>", "normalization"),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", "matrix product"),
        ("Cijk_Alik_Bljk_SB_MT64x16x32", "matrix product"),
        ("void pytorch_flash::flash_fwd_kernel<>", "attention"),
        ("triton_poi_fused_convolution_relu_0", "compiled"),
        ("void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add>", "elementwise"),
        ("Memcpy HtoD (Pinned -> Device)", "copy"),
        (ALL_REDUCE, "communication"),
        ("my_kernel", "other"),
    ],
)
def test_kinds_of_kernel(name, kind):
    assert kind_of(name) == kind
