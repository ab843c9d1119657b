"""FSDP2: every rank has its own samples and a shard of the weights."""

import torch
import torch.distributed as dist
from common import Net, batches, print_update
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = Net()
for module in (model.layers[0], model.layers[-1], model):
    fully_shard(module)
optimizer = torch.optim.AdamW(model.parameters())
for batch in batches():
    model(**batch)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()
    print_update(len(batch["x"]))
