"""A workload that tells, through --set log=DIR, what the tuning flags did to its training."""

import json
from pathlib import Path

import torch
from torch import nn

from scalebench import Workload

# Exact in float32, and neither in float16 nor in bfloat16; so is its half.
GRADIENT = 1 + 2**-9 + 2**-12


class Model(nn.Module):
    def __init__(self, rank):
        super().__init__()
        self.rank = rank
        self.weights = nn.ParameterList(torch.zeros(1000) for _ in range(4))
        self.register_buffer("writer", torch.zeros(()))

    def forward(self, _):
        self.last_writer = int(self.writer)
        self.writer.fill_(self.rank)
        return GRADIENT * sum(weight.sum() for weight in self.weights)


def workload(ctx):
    model = Model(ctx.rank)

    def tell(*_):
        # Gradients are views of their buckets.
        buckets = {weight.grad.untyped_storage().data_ptr() for weight in model.weights}
        seen = {
            "buckets": len(buckets),
            "gradient": model.weights[0].grad[0].item(),
            "buffer_from": model.last_writer,
            "deterministic": torch.are_deterministic_algorithms_enabled(),
        }
        Path(ctx.options["log"], f"rank{ctx.rank}.json").write_text(json.dumps(seen))

    def optimizer(parameters):
        made = torch.optim.SGD(parameters, 0.0)
        made.register_step_pre_hook(tell)
        return made

    return Workload(model, torch.ones(400, 1), lambda model, batch: model(batch), optimizer)
