"""A hand-written training loop for torchrun, with nothing of scalebench in it. Prints JSON.

--tuned makes the choices that scalebench makes; without it the loop is a plain torchvision one.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torchvision
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import ProfilerActivity, profile

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="resnet50", help="a torchvision name, or linear")
parser.add_argument("--device", default="cpu")
parser.add_argument("--precision", default="fp32")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--size", type=int, default=64)
parser.add_argument("--warmup", type=int, default=5)
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--sleep-ms", type=float, default=0)
parser.add_argument("--tuned", action="store_true")
parser.add_argument("--profile", action="store_true", help="also time phases by torch.profiler")
args = parser.parse_args()

torch.set_num_threads(1)
ranks, on_cpu = int(os.environ["WORLD_SIZE"]), args.device == "cpu"
module = torch.get_device_module(args.device)
device = torch.device("cpu") if on_cpu else torch.device(args.device, int(os.environ["LOCAL_RANK"]))
module.set_device(device)
dist.init_process_group(dist.get_default_backend_for_device(args.device))
torch.backends.cudnn.benchmark = args.tuned

model: Any
if args.model == "linear":
    model, inputs = torch.nn.Linear(8, 8), torch.randn(args.batch, 8)
else:
    model = torchvision.models.get_model(args.model)
    inputs = torch.randn(args.batch, 3, args.size, args.size)
    if args.tuned:
        model = model.to(memory_format=torch.channels_last)
        inputs = torch.randint(256, inputs.shape, dtype=torch.uint8)
labels = torch.randint(8, (args.batch,))
if not on_cpu:
    inputs, labels = inputs.pin_memory(), labels.pin_memory()
model.to(device)
optimizer = torch.optim.SGD(
    model.parameters(), 1e-4, momentum=0.9, weight_decay=1e-4, fused=args.tuned or None
)
if ranks > 1:
    model = DistributedDataParallel(model, gradient_as_bucket_view=args.tuned)
half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(args.precision)
scaler = torch.amp.GradScaler(args.device) if args.precision == "fp16" else None


def forward() -> torch.Tensor:
    x, y = inputs, labels
    if not on_cpu:
        x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
    if x.dtype == torch.uint8:
        x = x.float().sub_(114).div_(58)
    if args.sleep_ms:
        time.sleep(args.sleep_ms / 1000)
    if half is None:
        return cross_entropy(model(x), y)
    with torch.autocast(args.device, half):
        return cross_entropy(model(x), y)


def backward(loss: torch.Tensor) -> None:
    (scaler.scale(loss) if scaler else loss).backward()


def update() -> None:
    if scaler:
        scaler.step(optimizer)
        scaler.update()
    else:
        optimizer.step()
    optimizer.zero_grad()


def profiled(phase: Callable[[], Any]) -> tuple[Any, float]:
    """The phase's result, and the seconds that its kernels took."""
    activity = getattr(ProfilerActivity, args.device.upper())
    with profile(activities=[activity]) as profiler:
        result = phase()
        module.synchronize()
    field = "self_cpu_time_total" if on_cpu else "self_device_time_total"
    kernels = [event for event in profiler.key_averages() if "Memcpy HtoD" not in event.key]
    return result, sum(getattr(event, field) for event in kernels) / 1e6


for step in range(args.warmup + args.steps):
    if step == args.warmup:
        module.synchronize()
        began_s = time.monotonic()
    backward(forward())
    update()
module.synchronize()
step_s = (time.monotonic() - began_s) / args.steps
result = {"step_s": step_s, "fps": args.batch * ranks / step_s}
if args.profile:
    loss, result["forward"] = profiled(forward)
    _, result["backward"] = profiled(lambda: backward(loss))
    _, result["optimizer"] = profiled(update)
if dist.get_rank() == 0:
    print(json.dumps(result))
dist.barrier()
dist.destroy_process_group()
