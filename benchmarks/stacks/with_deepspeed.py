"""DeepSpeed's ZeRO, which accumulates two batches: with_deepspeed.py --stage 1|2|3."""

import argparse

import deepspeed
import torch
from common import BATCH, Net, batches, print_update

parser = argparse.ArgumentParser()
parser.add_argument("--stage", type=int, required=True)
parser.add_argument("--local_rank", type=int)
stage = parser.parse_args().stage

# Without this, DeepSpeed compiles a shared-memory all-reduce for CPUs, which takes minutes.
deepspeed.comm.torch.build_shm_op = lambda: None
deepspeed.init_distributed("gloo")
model = Net()
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters()),
    config={
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {
            "stage": stage,
            # The default buckets take gigabytes.
            "reduce_bucket_size": 10_000,
            "allgather_bucket_size": 10_000,
            "stage3_param_persistence_threshold": 0,
        },
    },
)
samples = 0
for batch in batches():
    engine.backward(engine(**batch)["loss"])
    samples += len(batch["x"])
    updates = engine.global_steps
    engine.step()
    if engine.global_steps > updates:
        print_update(samples)
        samples = 0
