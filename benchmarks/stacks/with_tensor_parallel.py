"""DTensor's tensor parallelism: all ranks train on the same samples."""

import torch
import torch.distributed as dist
from common import Net, batches, print_update
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

dist.init_process_group("gloo")
model = Net()
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
parallelize_module(model.layers, mesh, {"0": ColwiseParallel(), "3": RowwiseParallel()})
optimizer = torch.optim.AdamW(model.parameters())
for batch in batches(shared=True):
    model(**batch)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()
    print_update(len(batch["x"]), shared=True)
