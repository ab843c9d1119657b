"""DDP on torchdata's StatefulDataLoader."""

import torch
import torch.distributed as dist
from common import Net, batches, print_update
from torchdata.stateful_dataloader import StatefulDataLoader

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(Net())
optimizer = torch.optim.AdamW(model.parameters())
for batch in batches(StatefulDataLoader):
    model(**batch)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()
    print_update(len(batch["x"]))
