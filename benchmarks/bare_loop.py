"""A hand-written training loop for torchrun. It prints JSON.

--tuned makes the choices that scalebench makes, and leaves its batch on the device. Without it the
loop is a plain torchvision one.
"""

import argparse
import json
import os
import time
from typing import Any

import torch
import torch.distributed as dist
import torchvision
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="resnet50", help="a torchvision name, gpt2 or linear")
parser.add_argument("--device", default="cpu")
parser.add_argument("--precision", default="fp32")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--size", type=int, default=64, help="pixels or tokens")
parser.add_argument("--layers", type=int, default=12)
parser.add_argument("--warmup", type=int, default=5)
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--sleep-ms", type=float, default=0)
parser.add_argument("--tuned", action="store_true")
parser.add_argument("--compile", action="store_true")
args = parser.parse_args()

torch.set_num_threads(1)
ranks, on_cpu = int(os.environ["WORLD_SIZE"]), args.device == "cpu"
module = torch.get_device_module(args.device)
device = torch.device("cpu") if on_cpu else torch.device(args.device, int(os.environ["LOCAL_RANK"]))
module.set_device(device)
dist.init_process_group(dist.get_default_backend_for_device(args.device))
torch.backends.cudnn.benchmark = args.tuned
torch.backends.cuda.matmul.allow_tf32 = args.tuned and args.precision != "fp32"

model: Any
if args.model == "linear":
    model, inputs = torch.nn.Linear(8, 8), torch.randn(args.batch, 8)
elif args.model == "gpt2":
    # The network alone, since the loops are compared on the same model.
    from scalebench.workloads.gpt2 import Gpt2

    model, inputs = Gpt2(50257, args.layers), torch.randint(50257, (args.batch, args.size + 1))
else:
    model = torchvision.models.get_model(args.model)
    inputs = torch.randn(args.batch, 3, args.size, args.size)
    if args.tuned:
        model = model.to(memory_format=torch.channels_last)
        inputs = torch.randint(256, inputs.shape, dtype=torch.uint8)
labels = torch.randint(8, (args.batch,))
if args.tuned:
    inputs, labels = inputs.to(device), labels.to(device)
elif not on_cpu:
    inputs, labels = inputs.pin_memory(), labels.pin_memory()
model.to(device)
optimizer: torch.optim.Optimizer
if args.model == "gpt2":
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=args.tuned or None)
else:
    optimizer = torch.optim.SGD(
        model.parameters(), 1e-4, momentum=0.9, weight_decay=1e-4, fused=args.tuned or None
    )
if args.compile:
    model = torch.compile(model)
if ranks > 1:
    model = DistributedDataParallel(model, gradient_as_bucket_view=args.tuned)
half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(args.precision)
scaler = torch.amp.GradScaler(args.device) if args.precision == "fp16" else None


def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    if args.model == "gpt2":
        return cross_entropy(model(x[:, :-1]).flatten(0, 1), x[:, 1:].flatten())
    return cross_entropy(model(x), y)


def forward() -> torch.Tensor:
    x, y = inputs, labels
    if not on_cpu:
        x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
    if x.dtype == torch.uint8:
        x = x.sub(114.0).div_(58)
    if args.sleep_ms:
        time.sleep(args.sleep_ms / 1000)
    if half is None:
        return loss_of(x, y)
    with torch.autocast(args.device, half):
        return loss_of(x, y)


def backward(loss: torch.Tensor) -> None:
    (scaler.scale(loss) if scaler else loss).backward()


def update() -> None:
    if scaler:
        scaler.step(optimizer)
        scaler.update()
    else:
        optimizer.step()
    optimizer.zero_grad()


for step in range(args.warmup + args.steps):
    if step == args.warmup:
        module.synchronize()
        began_s = time.monotonic()
    backward(forward())
    update()
module.synchronize()
step_s = (time.monotonic() - began_s) / args.steps
result = {"step_s": step_s, "fps": args.batch * ranks / step_s}
if dist.get_rank() == 0:
    print(json.dumps(result))
dist.barrier()
dist.destroy_process_group()
