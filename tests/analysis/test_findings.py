import numpy as np
import pytest

from scalebench.analysis.findings.rules import RULES
from scalebench.records import GpuSample, HostSample, Neighbours, Reading
from tests.doubles.runs import built, ladder, launch, report_of
from tests.support import ROOT, finding

ONE = launch(1, ladder(0.1))
CARDS = {"card": "NVIDIA A100-SXM4-40GB", "uuids": ["a", "b"]}


def ids(report):
    return [found.id for found in report.findings]


def host(busy=1.0, own=None, steal=0.0, threads=3, cores=64):
    return [
        HostSample(
            at_s=at_s,
            cpu_busy_s=busy * at_s,
            cpu_own_s=(busy if own is None else own) * at_s,
            cpu_steal_s=steal * at_s,
            memory_bytes=1,
            disk_read_bytes=None,
            workers=4,
            worker_threads=4 * threads,
            worker_cores=cores,
        )
        for at_s in np.arange(0.1, 4, 0.2)
    ]


def gpu(uuid, at_s, util=90, clock=1400, throttle=(), watts=200):
    return GpuSample(
        at_s=at_s,
        uuid=uuid,
        util_pct=util,
        memory_bytes=None,
        power_w=1,
        energy_j=1e6 + watts * at_s,
        temperature_c=70,
        clock_mhz=clock,
        throttle=throttle,
    )


def reading(fps, busy):
    rest = {"read_bytes_per_sample": None, "disk_bytes_per_sample": None}
    return Reading(workers=2, prefetch=2, threads=1, samples=fps, wall_s=1, cpu_busy=busy, **rest)


def test_findings_are_ranked_by_cost():
    report = report_of(ONE, launch(4, ladder(0.4, 0.34, 0.2, 0.2)))
    assert ids(report) == ["communication-bound", "contention", "reader-bound"]


def test_a_cause_inside_its_own_noise_is_not_blamed():
    def report(*cached_s):
        return report_of(
            *(launch(1, ladder(0.1), repeat=repeat) for repeat in range(3)),
            *(launch(2, ladder(s, s, 0.1), repeat=repeat) for repeat, s in enumerate(cached_s)),
        )

    assert ids(report(0.1, 0.1, 0.16)) == ["unexplained"]
    assert finding(report(0.108, 0.109, 0.108), "communication-bound").confirmed
    assert ids(report_of(ONE, launch(2, ladder(0.108, 0.108, 0.1)))) == []


def test_drift_between_windows_is_not_blamed_on_a_reader_that_nobody_waited_for():
    assert ids(report_of(launch(1, {"real": 0.13, "cached": 0.1}))) == []


def test_unequal_work_is_a_straggler_with_no_rank():
    windows = {**ladder(0.2), "free": lambda rank, step: 0.2 if step % 4 == rank else 0.1}
    found = finding(report_of(launch(1, ladder(0.125)), launch(4, windows)), "straggler")
    assert found.rank is None and "equal work" in found.action


def test_advice_knows_which_flags_are_on():
    def advice(model=None, **flags):
        windows = {**ladder(0.2, 0.2, 0.1)}
        two = launch(2, windows, built=model or built())
        return finding(report_of(ONE, two, **flags), "communication-bound").action

    assert "--grad-compression" in advice() and "--grad-accum 2" in advice()
    assert "--grad-compression" not in advice(grad_compression="fp16")
    assert "--grad-accum 8" in advice(grad_accum=4)
    assert "--no-broadcast-buffers" in advice(built(buffer_bytes=9))
    assert "broadcast" not in advice(built(buffer_bytes=9), broadcast_buffers=False)
    assert "SyncBatchNorm" in advice(built(sync_bn=True), sync_bn=True)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"records": [reading(40, 0.1)]}, "Use --workers 5 (now 2)"),
        ({"records": [reading(40, 0.95)]}, "more workers will not help"),
        ({"records": [reading(40, 0.95)], "telemetry": host(20, own=2)}, "Use --workers"),
        ({"telemetry": host(cores=1)}, "pinned to one core"),
        ({"telemetry": host(busy=64, threads=64)}, "OMP_NUM_THREADS=1"),
        ({"built": built(2, loader={"kind": "ready"})}, "DataLoader(..., num_workers=5)"),
    ],
)
def test_the_readers_remedy_follows_the_evidence(more, said):
    starved = launch(2, ladder(0.2, 0.1), **{"built": built(2), **more})
    assert said in finding(report_of(ONE, starved), "reader-bound").action


def test_a_slow_copy_is_not_answered_with_more_workers():
    windows = {"real": {"forward": 0.1, "transfer": 0.05}, "cached": 0.1}
    found = finding(
        report_of(launch(1, windows, built=built(loader={"kind": "ready"}))), "reader-bound"
    )
    assert found.phase == "transfer" and "pin_memory=True" in found.action


def over_time(timing, steps=60, workers=0):
    return report_of(launch(2, {"real": timing}, steps=steps, built=built(workers)), explain=False)


def test_a_slowdown_within_an_epoch_has_its_step_phase_and_rank():
    def timing(rank, step):
        late = 0.05 * (step >= 25)
        return {"forward": 0.1, "backward" if rank else "sync": late}

    found = finding(over_time(timing), "slowdown")
    assert (found.phase, found.rank) == ("backward", 1) and "From step 26" in found.message


@pytest.mark.parametrize("seed", range(20))
def test_noise_and_one_bad_patch_are_no_slowdown_and_no_period(seed):
    times = 0.1 * np.random.default_rng(seed).lognormal(0, 0.15, 60)
    times[30:35] *= 2
    assert ids(over_time(lambda rank, step: times[step])) == []


def test_a_slow_readers_bursts_are_neither_stalls_nor_restarts():
    def timing(rank, step):
        return {"forward": 0.05, "data": 0.3 * (step % 4 == 0), "epoch": 1 + step // 20}

    assert ids(over_time(timing, workers=4)) == ["reader-bound"]


def test_a_checkpoint_is_blamed_on_its_rank_though_others_wait_in_forward():
    def timing(rank, step):
        pause = 0.5 * (step % 10 == 7)
        return {"forward": 0.1 + pause} if rank else {"forward": 0.1, "other": pause}

    found = finding(over_time(timing), "periodic-stall")
    assert (found.rank, found.phase) == (0, "other") and "every 10 steps" in found.message


def test_garbage_collection_on_changing_ranks_names_none():
    def timing(rank, step):
        pause = 0.3 * (step % 14 == 7 * rank)
        return {"forward": 0.1 + pause, "gc": pause, "sync": 0.3 * (step % 7 == 0) - pause}

    found = finding(over_time(timing), "gc-pauses")
    assert found.rank is None and "garbage" in found.message


def test_telemetry_is_matched_by_uuid_and_cut_to_the_measured_window():
    windows = {"warmup": 0.1, "real": 0.1, "cached": 0.1}
    samples = [gpu("b", at_s, 50, watts=100) for at_s in (1.3, 2.3)] + [
        gpu("a", 1.3),
        gpu("a", 2.3),
    ]
    samples += [gpu("a", 0.5, util=0), gpu("a", 3.0, util=0), gpu("other", 2, util=0)]
    flops = {"flops_per_sample": 1.95e12}
    two = launch(2, windows, telemetry=samples, finished=flops, **CARDS)
    point = report_of(two, precision="bf16").points[0]
    assert [rank.gpu.util_pct for rank in point.ranks] == [90, 50] and point.gpu_util_pct == 70
    assert point.joules_per_sample == pytest.approx(300 / 160)
    assert (point.tflops_per_device, point.mfu) == pytest.approx((156, 0.5))
    assert point.ranks[0].gpu.memory_bytes is None


@pytest.mark.parametrize(
    ("clock", "reason", "expected"),
    [(900, "hardware thermal", 1), (1390, "power cap", None), (1100, "power cap", 1)],
)
def test_throttling_names_the_card(clock, reason, expected):
    samples = [gpu("a", 0.5), gpu("b", 0.5, clock=clock, throttle=(reason,))]
    found = finding(report_of(launch(2, ladder(0.1), telemetry=samples, **CARDS)), "throttling")
    assert (found and found.rank) == expected


@pytest.mark.parametrize(
    ("more", "cores", "expected"),
    [
        ({"telemetry": host(busy=1.9)}, 1, ["oversubscribed"]),
        ({"telemetry": host(busy=0.1)}, 1, []),
        ({**CARDS, "uuids": ["a", "a"]}, 8, ["oversubscribed"]),
        ({"telemetry": host(busy=3, own=1)}, 8, ["noisy-machine"]),
        ({"telemetry": host(steal=2)}, 8, ["noisy-machine"]),
        ({"telemetry": [Neighbours("a", 1)]}, 8, ["noisy-machine"]),
        ({"finished": {"transports": ("NET/Socket",)}}, 8, ["slow-transport"]),
        ({"finished": {"transports": ("SHM",)}}, 8, []),
    ],
)
def test_the_machine_is_blamed_only_on_evidence(more, cores, expected):
    assert ids(report_of(ONE, launch(2, ladder(0.1), **more), cores=cores)) == expected


def test_every_finding_is_in_the_docs():
    page = (ROOT / "docs" / "findings.md").read_text()
    assert len(RULES) > 10
    assert [rule.id for rule in RULES if f"| `{rule.id}` |" not in page] == []
