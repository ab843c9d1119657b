"""Checks the accelerator path on real hardware, in a few minutes.

python benchmarks/gpu_check.py                 on the first accelerator
python benchmarks/gpu_check.py --device cpu    rehearses this script; proves nothing of a GPU
"""

import argparse

from harness import Targets, bare_loop, scratch

import scalebench
from scalebench.probes.machine import hardware_without_torch
from scalebench.results import Point, Report


def sweep(agent: scalebench.Agent | None, target: str, **settings: object) -> Report:
    with scratch() as out:
        report = scalebench.run(target, repeats=1, threads=1, out=out, agent=agent, **settings)
        for point in report.points:
            if point.failure:
                print(point.failure, *(log.read_text() for log in out.glob("trials/*/rank-0.log")))
    return report


def against_bare_loop(targets: Targets, report: Report) -> None:
    plan, point = report.plan, report.points[0]
    flags = [f"--device={plan.device}", f"--precision={plan.precision}"]
    flags += [f"--batch={point.batch_per_device}", f"--size={plan.options['image_size']}"]
    flags += [f"--steps={point.steps}", f"--warmup={point.warmup_steps}"]
    tuned, plain = bare_loop(1, *flags, "--tuned", "--profile")[1], bare_loop(1, *flags)[1]
    ratio = point.fps / tuned["fps"]
    figure = f"{ratio:.3f} ({point.fps:.1f} against {tuned['fps']:.1f})"
    # scalebench overlaps the copy to the device and the bare loop does not.
    allowed = 0.97 <= ratio <= 1.03 + (plan.device != "cpu") * 0.07
    targets.check("FPS over the same loop written by hand", figure, allowed)
    ratio = point.fps / plain["fps"]
    targets.check("FPS over a plain torchvision loop", f"{ratio:.3f}", ratio >= 1)
    for phase in ("forward", "backward", "optimizer"):
        ours_s, kernels_s = point.phases_s[phase], tuned[phase]
        figure = f"{1000 * ours_s:.2f} ms against {1000 * kernels_s:.2f} ms of kernels"
        close = abs(ours_s - kernels_s) <= 0.05 * point.step_s
        targets.check(f"{phase} against torch.profiler, within 5% of the step", figure, close)


def telemetry(targets: Targets, point: Point, nvidia: bool) -> None:
    gpu = point.ranks[0].gpu
    for name, low, high in (
        ("util_pct", 80, 100),
        ("memory_bytes", point.peak_memory_bytes, point.ranks[0].card.memory_bytes * 1.1),
        ("power_w", 20, 2000),
        ("temperature_c", 15, 110),
        ("clock_mhz", 200, 4000),
    ):
        value = getattr(gpu, name)
        targets.check(f"the card's {name}", str(value), value is not None and low <= value <= high)
    if nvidia:
        targets.check("NVML throttle reasons", str(gpu.throttled), gpu.throttled is not None)
    print(f"TFLOP/s {point.tflops_per_device}, MFU {point.mfu}, J/sample {point.joules_per_sample}")


def without_torch(targets: Targets, report: Report) -> None:
    """A card that cannot be told apart has no UUID; one that has must have torch's."""
    ours = [card.uuid for card in hardware_without_torch(report.plan.device).cards]
    torchs = [card.uuid for card in report.hardware.cards]
    same = len(ours) == len(torchs) and all(ours[n] in (None, u) for n, u in enumerate(torchs))
    targets.check("cards listed without torch", f"{ours} against {torchs}", same)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    targets = Targets()
    # Named, so that a fallback to spawn cannot hide a poisoned fork.
    with scalebench.Agent(("torchvision",), "forkserver") as agent:
        report = sweep(agent, "resnet50", gpus=1, device=device)
        targets.check("a rank from the forkserver trains", report.status, report.status == "ok")
        cards = report.hardware.cards
        print(report.hardware.versions, report.machine.driver, [card.name for card in cards])
        if not cards and device != "cpu":
            raise SystemExit("There is no accelerator here.")
        if report.status == "ok":
            against_bare_loop(targets, report)
            if cards:
                telemetry(targets, report.points[0], "cuda" in report.hardware.versions)
                without_torch(targets, report)

        shared = {"device_ids": [0, 0], "backend": "gloo"} if len(cards) == 1 else {}
        two = sweep(agent, "resnet18", gpus=[1, 2], device=device, **shared)
        point = two.points[1]
        figure = f"linearity {point.linearity}, lost {point.lost}, {point.transports}"
        targets.check(f"two ranks on {two.plan.backend}", figure, two.status == "ok")

        settings = {"data": "synthetic-jpeg", "workers": 1, "steps": 10, "warmup": 4}
        point = sweep(agent, "resnet18", gpus=1, device=device, **settings).points[0]
        if cards and point.fps:
            waited = point.phases_s["data"] / point.step_s
            figure = f"data phase {waited:.0%}, by cached batches {point.reader_share:.0%}"
            close = abs(waited - point.reader_share) <= 0.1
            targets.check("a starved device's wait", figure, close)
    targets.exit()


if __name__ == "__main__":
    main()
